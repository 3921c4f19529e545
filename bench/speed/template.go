package main

import (
	"bytes"
	"fmt"
	"index/suffixarray"
	"sync"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/sample"
)

// place is what changes from one answer to the next: a block's number, and a hash.
type place struct {
	number uint64
	hash   common.Hash
}

func (p place) texts() [2][]byte {
	return [2][]byte{fmt.Appendf(nil, `"%#x"`, p.number), []byte(p.hash.Hex())}
}

// template is a result in which the place is overwritten, so that a large answer costs the server little.
type template struct {
	text    []byte
	offsets [2][]int
	copies  sync.Pool
}

func newTemplate(result any, at place) *template {
	t := &template{text: sample.JSON(result)}
	t.copies.New = func() any { return new(bytes.Clone(t.text)) }
	index := suffixarray.New(t.text)
	for i, text := range at.texts() {
		t.offsets[i] = index.Lookup(text, -1)
	}
	return t
}

// lease holds the copies of templates that one request uses.
type lease struct{ returns []func() }

func (l *lease) fill(t *template, at place) []byte {
	text := t.copies.Get().(*[]byte)
	l.returns = append(l.returns, func() { t.copies.Put(text) })
	for i, value := range at.texts() {
		for _, offset := range t.offsets[i] {
			copy((*text)[offset:], value)
		}
	}
	return *text
}

func (l *lease) end() {
	for _, giveBack := range l.returns {
		giveBack()
	}
}
