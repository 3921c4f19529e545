package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// Signed is a signed transaction on its way out.
type Signed struct {
	// ID is its hash or signature, as its chain writes it. The rest is for Ethereum only.
	ID   string
	Hash common.Hash
	// Tx is nil for a type that go-ethereum does not know. Hash is then the
	// usual one, which that chain may not use.
	Tx *types.Transaction
}

// SignedIn reads the transaction that a write carries, if it carries one.
func (m *Method) SignedIn(params []byte) *Signed {
	if m.Write == nil {
		return nil
	}
	return m.Write.Signed(params)
}

func ethereumSigned(params []byte) *Signed {
	var raw hexutil.Bytes
	if raw.UnmarshalJSON(jsonrpc.Param(params, 0)) != nil || len(raw) == 0 {
		return nil
	}
	if tx := new(types.Transaction); tx.UnmarshalBinary(raw) == nil {
		return &Signed{ID: tx.Hash().Hex(), Hash: tx.Hash(), Tx: tx}
	}
	hash := crypto.Keccak256Hash(raw)
	return &Signed{ID: hash.Hex(), Hash: hash}
}

// Is reports whether an id that a node gave can be this transaction's.
func (s *Signed) Is(id string) bool {
	foreign := s.Tx == nil && s.Hash != common.Hash{}
	return id == s.ID || id != "" && foreign
}

// Chain is the chain that the transaction was signed for, or nil if it names none.
func (s *Signed) Chain() *big.Int {
	if s == nil || s.Tx == nil || !s.Tx.Protected() {
		return nil
	}
	return s.Tx.ChainId()
}

// Sender recovers who signed a transaction, for whichever chain it names.
func Sender(tx *types.Transaction) (common.Address, error) {
	if chain := tx.ChainId(); tx.Protected() && chain.Sign() > 0 {
		return types.Sender(types.LatestSignerForChainID(chain), tx)
	}
	return types.Sender(types.HomesteadSigner{}, tx)
}

// Adopt returns a copy of a caller's transaction, and its sender. The caller may
// decode into its own again, which then keeps the hash and sender of the first.
func Adopt(given *types.Transaction) (tx *types.Transaction, from common.Address, err error) {
	if given == nil {
		return nil, from, errors.New("the transaction is nil")
	}
	tx = new(types.Transaction)
	raw, err := given.MarshalBinary()
	err = cmp.Or(err, tx.UnmarshalBinary(raw))
	if err != nil {
		return nil, from, fmt.Errorf("the transaction cannot be encoded: %w", err)
	}
	from, err = Sender(tx)
	if err != nil {
		return nil, from, fmt.Errorf("the transaction has no valid signature: %w", err)
	}
	return tx, from, nil
}
