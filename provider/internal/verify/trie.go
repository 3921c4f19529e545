package verify

import (
	"bytes"
	"runtime"
	"slices"
	"sync"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rlp"
)

// rootOf returns the root of the Merkle Patricia trie in which a header commits to a list.
// go-ethereum's package trie would do this too, and would link its database into every program.
// Encode must be safe for concurrent use.
func rootOf(length int, encode func(i int, w *bytes.Buffer)) common.Hash {
	if length == 0 {
		return types.EmptyRootHash
	}
	leaves := make([]leaf, length)
	for i := range leaves {
		leaves[i] = leaf{path: nibbles(rlp.AppendUint64(nil, uint64(i))), index: i}
	}
	slices.SortFunc(leaves, func(a, b leaf) int { return bytes.Compare(a.path, b.path) })
	if length == 1 {
		return crypto.Keccak256Hash(newTrie(encode).node(leaves, 0))
	}
	// Nearly all of the work is the hashing of leaves, so a long list shares that among the processors.
	const minShare = 64
	share := max(length/runtime.GOMAXPROCS(0)+1, minShare)
	var workers sync.WaitGroup
	for from := share; from < length; from += share {
		workers.Go(func() { newTrie(encode).hashLeaves(leaves, from, min(from+share, length)) })
	}
	t := newTrie(encode)
	t.hashLeaves(leaves, 0, min(share, length))
	workers.Wait()
	return crypto.Keccak256Hash(t.node(leaves, 0))
}

// leaf is an element of the list. Its path is its index in RLP, so no path is the start of another.
type leaf struct {
	path  []byte
	index int
	hash  common.Hash // of its node; zero if that is shorter than a hash
}

type trie struct {
	encodeValue func(i int, w *bytes.Buffer)
	hasher      crypto.KeccakState
	value       bytes.Buffer
	encoded     []byte // the latest node
}

func newTrie(encode func(i int, w *bytes.Buffer)) *trie {
	return &trie{encodeValue: encode, hasher: crypto.NewKeccakState()}
}

// hashLeaves sets the hashes of some leaves. Each hangs one level below where its path parts from its nearest neighbour's.
func (t *trie) hashLeaves(leaves []leaf, from, to int) {
	for i := from; i < to; i++ {
		depth := 0
		if i > 0 {
			depth = sharedLength(leaves[i].path, leaves[i-1].path)
		}
		if i+1 < len(leaves) {
			depth = max(depth, sharedLength(leaves[i].path, leaves[i+1].path))
		}
		if node := t.node(leaves[i:i+1], depth+1); len(node) >= common.HashLength {
			leaves[i].hash = crypto.HashData(t.hasher, node)
		}
	}
}

func sharedLength(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// node encodes the node above the leaves, whose paths are sorted, and equal up to depth. The next call overwrites its result.
func (t *trie) node(leaves []leaf, depth int) []byte {
	w := rlp.NewEncoderBuffer(nil)
	list := w.List()
	first := leaves[0].path
	shared := sharedLength(first, leaves[len(leaves)-1].path)
	switch {
	case len(leaves) == 1:
		t.value.Reset()
		t.encodeValue(leaves[0].index, &t.value)
		w.WriteBytes(hexPrefix(first[depth:], true))
		w.WriteBytes(t.value.Bytes())
	case shared > depth: // an extension
		w.WriteBytes(hexPrefix(first[depth:shared], false))
		t.writeChild(w, leaves, shared)
	default: // a branch
		for nibble := range byte(16) {
			count := 0
			for count < len(leaves) && leaves[count].path[depth] == nibble {
				count++
			}
			t.writeChild(w, leaves[:count], depth+1)
			leaves = leaves[count:]
		}
		w.WriteBytes(nil) // no path ends at a branch
	}
	w.ListEnd(list)
	t.encoded = w.AppendToBytes(t.encoded[:0])
	_ = w.Flush() // it has no writer, so this only frees its memory
	return t.encoded
}

// writeChild writes a child node: itself if it is shorter than a hash, and otherwise its hash.
func (t *trie) writeChild(w rlp.EncoderBuffer, leaves []leaf, depth int) {
	if len(leaves) == 0 {
		w.WriteBytes(nil)
		return
	}
	if len(leaves) == 1 && leaves[0].hash != (common.Hash{}) {
		w.WriteBytes(leaves[0].hash[:])
		return
	}
	child := t.node(leaves, depth)
	if len(child) < common.HashLength {
		_, _ = w.Write(child)
		return
	}
	hash := crypto.HashData(t.hasher, child)
	w.WriteBytes(hash[:])
}

func nibbles(key []byte) []byte {
	path := make([]byte, 0, 2*len(key))
	for _, b := range key {
		path = append(path, b>>4, b&0x0f)
	}
	return path
}

// hexPrefix packs a path into bytes, after a nibble that says whether it ends in a leaf, and whether its length is odd.
func hexPrefix(path []byte, isLeaf bool) []byte {
	packed := make([]byte, 1, len(path)/2+1)
	if isLeaf {
		packed[0] = 0x20
	}
	if len(path)%2 == 1 {
		packed[0] |= 0x10 | path[0]
		path = path[1:]
	}
	for pair := range slices.Chunk(path, 2) {
		packed = append(packed, pair[0]<<4|pair[1])
	}
	return packed
}
