package ledgerconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/track"
	"github.com/rpcrotor/rpcrotor/provider"
)

// diagnose says why a transaction has no receipt, once it has had time to get
// one. Whatever it cannot find out only means another poll.
func (w *waiting) diagnose(ctx context.Context) error {
	slot := w.pending.slot
	if _, sentAt := slot.Variants(); time.Since(sentAt) < w.cfg.GapAfter {
		return errNoReceipt
	}
	account := slot.Account
	mined, err := w.client.NonceAt(ctx, account.Address, nil)
	if err != nil {
		return errNoReceipt
	}
	if w.watcher.used(account.Address, mined); mined > slot.Nonce {
		return w.replaced(ctx)
	}
	gap := w.gapAt(ctx, account, mined)
	if gap == nil {
		return errNoReceipt
	}
	e := newError(ErrGap, "transaction %s waits for nonce %d of %s, which no endpoint has a transaction for: resend, speed up or cancel that one", w.hash, mined, account.Address)
	e.Gap = gap
	return e
}

func (w *waiting) replaced(ctx context.Context) error {
	slot := w.pending.slot
	if proved, _ := w.client.Replaced(ctx, slot.Account.Address, slot.Nonce, w.hashes()...); !proved {
		return errNoReceipt
	}
	return newError(ErrReplaced, "transaction %s was replaced: a transaction from elsewhere used nonce %d of %s", w.hash, slot.Nonce, slot.Account.Address)
}

// gapAt returns a Gap if no endpoint has a transaction for the nonce, which is the next to be mined.
func (d dispatcher) gapAt(ctx context.Context, account *track.Account, nonce uint64) *Gap {
	slot := account.Slot(nonce)
	variants, sentAt := slot.Variants()
	gap := &Gap{Account: account.Address, Nonce: nonce, d: d, account: account, foundAt: time.Now()}
	if len(variants) == 0 {
		if pending, err := d.client.PendingNonceAt(ctx, account.Address); err != nil || pending > nonce {
			return nil
		}
		return gap
	}
	if time.Since(sentAt) < d.cfg.GapAfter || !d.unseen(ctx, slot) {
		return nil
	}
	gap.Dropped = &Pending{d, slot, variants[len(variants)-1]}
	later, _, _ := d.lookups.Do(fmt.Sprint("after ", account.Address, nonce), func() (any, error) { return d.droppedAfter(ctx, slot), nil })
	gap.Later = later.([]*Pending)
	return gap
}

// maxLater bounds Gap.Later.
const maxLater = 128

// droppedAfter finds the transactions that were lost with the slot's. Found one by one, each would take a block.
func (d dispatcher) droppedAfter(ctx context.Context, first *track.Slot) []*Pending {
	var (
		dropped [maxLater]*Pending
		asks    sync.WaitGroup
	)
	for i := range dropped {
		slot := first.Account.Slot(first.Nonce + 1 + uint64(i))
		variants, sentAt := slot.Variants()
		if len(variants) == 0 || time.Since(sentAt) < d.cfg.GapAfter {
			continue
		}
		asks.Go(func() {
			tx := variants[len(variants)-1]
			if _, _, err := d.client.TransactionByHash(ctx, tx.Hash()); errors.Is(err, ethereum.NotFound) {
				dropped[i] = &Pending{d, slot, tx}
			}
		})
	}
	asks.Wait()
	return slices.DeleteFunc(dropped[:], func(p *Pending) bool { return p == nil })
}

// unseen reports that the endpoints which answered have none of the slot's
// transactions. The waits behind one gap share its lookup.
func (c *chain) unseen(ctx context.Context, slot *track.Slot) bool {
	unseen, _, _ := c.lookups.Do(fmt.Sprint(slot.Account.Address, slot.Nonce), func() (any, error) {
		variants, _ := slot.Variants()
		for _, tx := range slices.Backward(variants) {
			if outcome, err := c.client.Lookup(ctx, tx.Hash()); outcome == provider.Accepted || err != nil || ctx.Err() != nil {
				return false, nil
			}
		}
		return true, nil
	})
	return unseen == true
}
