package outbox

import (
	"context"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

// maxAtOnce bounds the entries that one step loads and changes.
const maxAtOnce = 512

// confirm makes the account's mined entries final as their blocks become so, and puts back those that a reorg has undone.
func (l lane) confirm(ctx context.Context, finalBlock func() (uint64, error)) error {
	hashes := map[uint64]common.Hash{}
	holds := func(r *record) (bool, error) {
		if _, ok := hashes[r.Block]; !ok {
			var block struct{ Hash common.Hash }
			if err := l.chain.Ledger.State(ctx, &block, "eth_getBlockByNumber", hexutil.Uint64(r.Block), false); err != nil {
				return false, err
			}
			hashes[r.Block] = block.Hash
		}
		return hashes[r.Block] == r.BlockHash, nil
	}
	// While the newest holds, so do those before it.
	for {
		var newest *record
		if err := l.store.View(func(tx store.Tx) (err error) {
			if key := tx.Last(landed, l.prefix); key != nil {
				newest, err = load(tx, key)
			}
			return err
		}); err != nil || newest == nil {
			return err
		}
		if ok, err := holds(newest); err != nil {
			return err
		} else if ok {
			break
		}
		if err := l.undo(newest); err != nil {
			return err
		}
	}
	final, err := finalBlock()
	if err != nil {
		return err
	}
	clear(hashes) // they were read before the blocks were known to be final
	records, err := firstOf(l.store, landed, l.prefix, maxAtOnce, func(r *record) bool { return r.Block <= final })
	var changes errgroup.Group // side by side, to share their syncs
	for i := 0; err == nil && i < len(records); i++ {
		r := records[i]
		var ok bool
		if ok, err = holds(r); ok {
			changes.Go(func() error { return l.finish(r, r.State, r.Reason) })
		} else if err == nil {
			err = l.undo(r)
		}
	}
	if failed := changes.Wait(); failed != nil {
		return failed
	}
	return err
}

func (l lane) undo(r *record) error {
	if _, err := l.track(r); err != nil {
		return err
	}
	_, err := l.change(r.Key, func(r *record) error {
		r.State, r.Reason, r.MinedHash, r.Block, r.BlockHash = Pending, "a reorg took it out of its block", common.Hash{}, 0, common.Hash{}
		return nil
	})
	return err
}
