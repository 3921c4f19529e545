package wire

import (
	"bytes"
	"errors"
	"sync/atomic"
)

const (
	untouched int32 = iota
	opened
	sealed
)

var errSealed = errors.New("the request was withdrawn")

// sealable is a request body that can prove it never left. The transport's
// first Read and the caller's seal race for one atomic state, so the answer
// holds even while the transport's goroutines are still running.
type sealable struct {
	state atomic.Int32
	data  bytes.Reader // not embedded: its WriteTo would get around Read
}

func newSealable(data []byte) *sealable {
	b := new(sealable)
	b.data.Reset(data)
	return b
}

func (b *sealable) Read(p []byte) (int, error) {
	if !b.open() {
		return 0, errSealed
	}
	return b.data.Read(p)
}

// open reports whether bytes may leave, in which case the body can no longer be sealed.
func (b *sealable) open() bool {
	b.state.CompareAndSwap(untouched, opened)
	return b.state.Load() == opened
}

func (b *sealable) Close() error { return nil }

// seal reports whether no byte has been read, in which case none ever will be.
func (b *sealable) seal() bool { return b.state.CompareAndSwap(untouched, sealed) }
