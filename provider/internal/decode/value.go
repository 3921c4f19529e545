package decode

import (
	"encoding/hex"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
)

// field is what a pointer would be, without the allocation.
type field[T any] struct {
	value T
	set   bool
}

// present notes whether raw is other than null, and returns that.
func (f *field[T]) present(raw []byte) bool {
	f.set = raw[0] != 'n'
	return f.set
}

// pointer returns a copy of the value, or nil.
func (f *field[T]) pointer() *T {
	if !f.set {
		return nil
	}
	return new(f.value)
}

// The hexadecimal types. Those of bytes are decoded here, as hexutil checks
// each digit in a branch that random data makes unpredictable.
type (
	hash     struct{ field[common.Hash] }
	address  struct{ field[common.Address] }
	bloom    struct{ field[types.Bloom] }
	data     struct{ field[[]byte] }
	quantity struct{ field[uint64] }
	amount   struct{ field[big.Int] }
)

const quotes = len(`"0x"`)

// fill decodes a string of exactly as many bytes as out has.
func fill(out, raw []byte) error {
	if len(raw) != 2*len(out)+quotes || string(raw[:3]) != `"0x` {
		return errRare
	}
	_, err := hex.Decode(out, raw[3:len(raw)-1])
	return err
}

func (h *hash) UnmarshalJSON(raw []byte) error {
	if !h.present(raw) {
		return nil
	}
	return fill(h.value[:], raw)
}

func (a *address) UnmarshalJSON(raw []byte) error {
	if !a.present(raw) {
		return nil
	}
	return fill(a.value[:], raw)
}

func (b *bloom) UnmarshalJSON(raw []byte) error {
	if !b.present(raw) {
		return nil
	}
	return fill(b.value[:], raw)
}

func (d *data) UnmarshalJSON(raw []byte) error {
	if !d.present(raw) {
		return nil
	}
	d.value = make([]byte, max(len(raw)-quotes, 0)/2)
	return fill(d.value, raw)
}

func (q *quantity) UnmarshalJSON(raw []byte) error {
	if !q.present(raw) {
		return nil
	}
	return (*hexutil.Uint64)(&q.value).UnmarshalJSON(raw)
}

// index is a quantity that must fit in a uint.
type index struct{ field[hexutil.Uint] }

func (i *index) UnmarshalJSON(raw []byte) error {
	if !i.present(raw) {
		return nil
	}
	return i.value.UnmarshalJSON(raw)
}

func (a *amount) UnmarshalJSON(raw []byte) error {
	var word [32]byte
	switch {
	case !a.present(raw):
		return nil
	case len(raw) > 3 && raw[3] != '0' && fill(word[:], raw) == nil: // most halves of a signature
		a.value.SetBytes(word[:])
		return nil
	}
	return (*hexutil.Big)(&a.value).UnmarshalJSON(raw)
}
