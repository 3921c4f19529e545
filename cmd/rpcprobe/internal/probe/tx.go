package probe

import (
	"context"
	"fmt"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/provider"
)

// TxState is what an endpoint knows of a transaction.
type TxState string

// The states of a transaction at one endpoint.
const (
	TxMined    TxState = "mined"
	TxReverted TxState = "reverted"
	TxPending  TxState = "pending"
	TxKnown    TxState = "known" // on a chain that is not Ethereum
	TxNotFound TxState = "not_found"
	TxNoAnswer TxState = "no_answer"
)

// Sighting is one endpoint's word on a transaction.
type Sighting struct {
	Name          string  `json:"name"`
	Network       string  `json:"network,omitzero"`
	ChainID       uint64  `json:"chain_id,omitzero"`
	State         TxState `json:"state"`
	Block         uint64  `json:"block,omitzero"`
	Confirmations uint64  `json:"confirmations,omitzero"`
	Detail        string  `json:"detail"`
}

// Found reports that the endpoint holds the transaction, or has mined it.
func (seen Sighting) Found() bool { return seen.State != TxNotFound && seen.State != TxNoAnswer }

// Sight asks every endpoint about a transaction, all at once.
func (l *List) Sight(ctx context.Context, id string, timeout time.Duration) []Sighting {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sightings := make([]Sighting, len(l.sessions))
	l.each(func(i int, s *session) {
		seen := &sightings[i]
		seen.Name = s.spec.Name
		if err := seen.ask(ctx, s, id, l.chain.Network()); err != nil {
			seen.State, seen.Detail = TxNoAnswer, cause(err)
		}
	})
	return sightings
}

func (seen *Sighting) ask(ctx context.Context, s *session, id, chain string) (err error) {
	seen.Network, _, err = s.identify(ctx)
	if err != nil {
		return err
	}
	seen.ChainID = chainID(seen.Network)
	switch {
	case chain != "" && seen.Network != chain:
		return fmt.Errorf("it serves chain %s, not %s", seen.Network, chain)
	case s.dialect.Find(id) == nil:
		return fmt.Errorf("that is not the id of a transaction of %s", s.family())
	case s.family() == provider.Ethereum:
		return seen.askEthereum(ctx, s, common.HexToHash(id))
	}
	outcome, err := s.client.LookupID(ctx, id)
	seen.State = TxNotFound
	if outcome == provider.Accepted {
		seen.State, seen.Detail = TxKnown, "in a block or its pool"
	}
	return err
}

func (seen *Sighting) askEthereum(ctx context.Context, s *session, hash common.Hash) error {
	var (
		tx struct {
			Hash  common.Hash
			From  common.Address
			Nonce hexutil.Uint64
		}
		receipt struct {
			TransactionHash, BlockHash common.Hash
			BlockNumber                hexutil.Uint64
			Status                     *hexutil.Uint64
		}
		head hexutil.Uint64
	)
	if _, err := s.call(ctx, &tx, "eth_getTransactionByHash", hash); err != nil {
		return err
	}
	// What it has said already stands, whatever becomes of the rest.
	_, _ = s.call(ctx, &receipt, "eth_getTransactionReceipt", hash)
	_, _ = s.call(ctx, &head, "eth_blockNumber")
	switch {
	case receipt.TransactionHash == hash && receipt.BlockHash != (common.Hash{}):
		seen.State, seen.Block = TxMined, uint64(receipt.BlockNumber)
		seen.Confirmations = uint64(max(head, receipt.BlockNumber)-receipt.BlockNumber) + 1
		seen.Detail = fmt.Sprintf("in block %d, %d deep", seen.Block, seen.Confirmations)
		if receipt.Status != nil && *receipt.Status == 0 {
			seen.State = TxReverted
		}
	case tx.Hash == hash:
		seen.State, seen.Detail = TxPending, fmt.Sprintf("nonce %d of %s", tx.Nonce, tx.From)
	default:
		seen.State, seen.Detail = TxNotFound, fmt.Sprintf("as of block %d", head)
	}
	return nil
}
