package probe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	// NonceState and NextNonce are set if it is not mined, and its sender and nonce are known.
	NonceState NonceState `json:"nonce_state,omitzero"`
	// NextNonce is the first for which the endpoint has no transaction of the sender, mined or in its pool.
	NextNonce *uint64 `json:"next_nonce,omitzero"`

	origin *Origin
}

// Origin is a transaction's sender and nonce.
type Origin struct {
	From  common.Address
	Nonce uint64
}

// NonceState says whether a transaction's nonce lets it be mined.
type NonceState string

// The states of a nonce at one endpoint.
const (
	NonceUsed  NonceState = "used"  // the chain has used it
	NonceGap   NonceState = "gap"   // an earlier one has no transaction
	NonceTaken NonceState = "taken" // the pool holds another transaction with it
	NonceReady NonceState = "ready"
)

// Found reports that the endpoint holds the transaction, or has mined it.
func (seen Sighting) Found() bool { return seen.State != TxNotFound && seen.State != TxNoAnswer }

// Sight asks every endpoint about a transaction, all at once. The origin may be nil, and one that an endpoint tells goes before it.
func (l *List) Sight(parent context.Context, id string, origin *Origin, timeout time.Duration) []Sighting {
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	sightings := make([]Sighting, len(l.sessions))
	l.each(func(i int, s *session) {
		seen := &sightings[i]
		seen.Name = s.spec.Name
		if err := seen.ask(ctx, s, id, l.chain.Network()); err != nil {
			seen.State, seen.Detail = TxNoAnswer, cause(err)
		}
	})
	for _, seen := range sightings {
		origin = cmp.Or(seen.origin, origin)
	}
	if origin != nil {
		ctx, cancel := context.WithTimeout(parent, timeout)
		defer cancel()
		l.each(func(i int, s *session) { sightings[i].askNonce(ctx, s, *origin) })
	}
	return sightings
}

// askNonce finds out where the nonce of a transaction that is not mined stands. If it cannot, it adds nothing.
func (seen *Sighting) askNonce(ctx context.Context, s *session, origin Origin) {
	if seen.State != TxPending && seen.State != TxNotFound || s.family() != provider.Ethereum {
		return
	}
	var mined, pooled hexutil.Uint64
	_, minedErr := s.call(ctx, &mined, "eth_getTransactionCount", origin.From, "latest")
	_, pooledErr := s.call(ctx, &pooled, "eth_getTransactionCount", origin.From, "pending")
	if cmp.Or(minedErr, pooledErr) != nil {
		return
	}
	next := uint64(max(mined, pooled))
	seen.NonceState, seen.NextNonce = NonceReady, &next
	switch {
	case uint64(mined) > origin.Nonce:
		seen.NonceState = NonceUsed
		seen.Detail += fmt.Sprintf("; nonce %d is used", origin.Nonce)
	case next < origin.Nonce:
		seen.NonceState = NonceGap
		seen.Detail += fmt.Sprintf("; it waits for nonce %d", next)
	case next > origin.Nonce && seen.State == TxNotFound:
		seen.NonceState = NonceTaken
		seen.Detail += fmt.Sprintf("; another transaction in the pool has nonce %d", origin.Nonce)
	}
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
		seen.origin = &Origin{tx.From, uint64(tx.Nonce)}
	default:
		seen.State, seen.Detail = TxNotFound, fmt.Sprintf("as of block %d", head)
	}
	return nil
}

// Advice says what the endpoints' words come to, and what can be done.
func Advice(sightings []Sighting) string {
	first := func(test func(Sighting) bool) *Sighting {
		if at := slices.IndexFunc(sightings, test); at >= 0 {
			return &sightings[at]
		}
		return nil
	}
	state := func(want TxState) bool { return first(func(s Sighting) bool { return s.State == want }) != nil }
	nonce := func(want NonceState) *Sighting { return first(func(s Sighting) bool { return s.NonceState == want }) }
	// One endpoint that has the earlier transactions shows that there is no gap.
	gap := nonce(NonceGap)
	if nonce(NonceReady) != nil || nonce(NonceTaken) != nil {
		gap = nil
	}
	switch {
	case state(TxReverted):
		return "Reverted: it was mined and failed, so it did nothing but use its nonce and gas."
	case state(TxMined), state(TxKnown):
		return "Accepted: a node has it. Do not sign it again."
	case nonce(NonceUsed) != nil:
		return "Its nonce is used, so sending it again or replacing it cannot work. Either another transaction took the nonce, or it was " +
			"mined and no endpoint here has it in its index. Look that nonce up in an explorer before you pay again."
	case gap != nil && state(TxPending):
		return fmt.Sprintf("Accepted, but behind a gap: no endpoint has a transaction with nonce %d. Send one with that nonce, and this follows. A higher fee will not help.", *gap.NextNonce)
	case gap != nil:
		return fmt.Sprintf("Unknown, and behind a gap: no endpoint has it, or a transaction with nonce %d. Send one with that nonce, and then the same bytes again.", *gap.NextNonce)
	case state(TxPending):
		return "Accepted: a node has it. Do not sign it again."
	case nonce(NonceTaken) != nil:
		return "Unknown: a pool holds another transaction with its nonce, so the same bytes would be refused. Wait for that one, or replace it with a higher fee."
	case nonce(NonceReady) != nil:
		return "Unknown: no endpoint that answered has it, and its nonce is free, so it can still be mined. Send the same bytes again, or replace it with the same nonce."
	case state(TxNotFound):
		return "Unknown: no endpoint that answered has it, yet it can be mined until its nonce is used. Give --from and --nonce to learn what can be done."
	}
	return "Unknown: no endpoint answered."
}
