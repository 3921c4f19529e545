package verify

import (
	"bytes"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rlp"
)

// rootOf returns the root of the Merkle Patricia trie in which a header commits to a list.
// go-ethereum's package trie would do this too, and would link its database into every program.
func rootOf(length int, encode func(i int, w *bytes.Buffer)) common.Hash {
	if length == 0 {
		return types.EmptyRootHash
	}
	leaves := make([]leaf, length)
	for i := range leaves {
		leaves[i] = leaf{path: nibbles(rlp.AppendUint64(nil, uint64(i))), index: i}
	}
	slices.SortFunc(leaves, func(a, b leaf) int { return bytes.Compare(a.path, b.path) })
	t := &trie{encodeValue: encode, hasher: crypto.NewKeccakState()}
	return crypto.Keccak256Hash(t.node(leaves, 0))
}

// leaf is an element of the list. Its path is its index in RLP, so no path is the start of another.
type leaf struct {
	path  []byte
	index int
}

type trie struct {
	encodeValue func(i int, w *bytes.Buffer)
	hasher      crypto.KeccakState
	value       bytes.Buffer
	encoded     []byte // the latest node
}

// node encodes the node above the leaves, whose paths are sorted, and equal up to depth. The next call overwrites its result.
func (t *trie) node(leaves []leaf, depth int) []byte {
	w := rlp.NewEncoderBuffer(nil)
	list := w.List()
	first, last := leaves[0].path, leaves[len(leaves)-1].path
	shared := depth
	for shared < len(first) && first[shared] == last[shared] {
		shared++
	}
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
