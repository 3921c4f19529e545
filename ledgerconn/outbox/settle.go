package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"golang.org/x/sync/errgroup"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// look says when an unmined entry is next looked up.
type look struct {
	at    time.Time
	pause time.Duration
	sends int // that the entry had then
}

// flight is an account's entries that are sent, and whose nonces are still free.
type flight struct {
	unmined []*record
	doubt   *record // the first that is in doubt
	moving  bool    // one has the chain's next nonce
}

// holderOf finds an intent that a signed entry would push out of the pool.
func (f flight) holderOf(r *record) *record {
	for _, other := range f.unmined {
		if r.Given != nil && other.Given == nil && other.newest().Nonce() == r.Given.tx.Nonce() {
			return other
		}
	}
	return nil
}

// settle brings the account's entries in flight up to date.
func (l lane) settle(ctx context.Context) (f flight, err error) {
	records, err := firstOf(l.store, flying, l.prefix, 0, nil)
	if err != nil || len(records) == 0 {
		return f, err
	}
	used, err := l.chain.Provider.NonceAt(ctx, l.account, nil)
	if err != nil {
		return f, err
	}
	var reads errgroup.Group
	reads.SetLimit(maxFlying)
	lost := make([]bool, len(records))
	for i, r := range records {
		reads.Go(func() (err error) {
			if r.newest().Nonce() < used {
				return l.land(ctx, r)
			} else if l.due(r) {
				lost[i], err = l.lookUp(ctx, r)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return f, err
	}
	for i, r := range records {
		if r.newest().Nonce() < used {
			continue
		}
		if err := l.push(ctx, r, lost[i], used, records[:i]); err != nil {
			return f, err
		}
		f.unmined, f.moving = append(f.unmined, r), f.moving || r.newest().Nonce() == used
		if r.State == InDoubt && f.doubt == nil {
			f.doubt = r
		}
	}
	return f, nil
}

// land finds what became of an entry whose nonce the chain has used.
func (l lane) land(ctx context.Context, r *record) error {
	p, err := l.track(r)
	if err != nil {
		return err
	}
	receipt, err := p.Wait(ctx, ledgerconn.RetryAttempts(1))
	if reverted := errors.Is(err, ledgerconn.ErrReverted); (err == nil || reverted) && slices.Contains(r.hashes(), receipt.TxHash) {
		l.looks.Delete(r.Key)
		_, saveErr := l.change(r.Key, func(r *record) error {
			r.State, r.Reason, r.MinedHash, r.Block, r.BlockHash = Mined, "", receipt.TxHash, receipt.BlockNumber.Uint64(), receipt.BlockHash
			if reverted {
				r.State, r.Reason = Reverted, err.Error()
			}
			return nil
		})
		return saveErr
	}
	if !l.due(r) {
		return ctx.Err()
	}
	nonce := r.newest().Nonce()
	switch proved, err := l.chain.Provider.Replaced(ctx, l.account, nonce, r.hashes()...); {
	case err != nil:
		return err
	case !proved && r.Cancelled:
		return nil
	case !proved:
		return l.note(r, r.State, fmt.Sprintf("nonce %d is used, and no endpoint has a receipt for it as yet: a final block will tell", nonce))
	}
	l.looks.Delete(r.Key)
	if r.Cancelled {
		return l.finish(r, Replaced, r.Reason)
	}
	return l.finish(r, Replaced, fmt.Sprintf("another transaction used nonce %d", nonce))
}

// due spaces the lookups of an entry further and further apart. The first of one in doubt is at once.
func (l lane) due(r *record) bool {
	first := 4 * l.blockTime()
	known, _ := l.looks.Load(r.Key)
	last, ok := known.(look)
	if !ok || last.sends != r.Sends && r.State == Pending {
		last = look{pause: first / 2}
		if r.State == Pending {
			last.at = r.SentAt.Add(first)
		}
	}
	if time.Now().Before(last.at) && !r.Released {
		return false
	}
	pause := min(2*last.pause, time.Minute)
	l.looks.Store(r.Key, look{time.Now().Add(pause), pause, r.Sends})
	return true
}

// lookUp reports that the endpoints which answered have none of the entry's transactions.
func (l lane) lookUp(ctx context.Context, r *record) (lost bool, err error) {
	// The send has had its own lookup, so this one needs only time for the answers.
	var slowest time.Duration
	for _, e := range l.chain.Provider.Status().Endpoints {
		slowest = max(slowest, e.Latency)
	}
	hashes := r.hashes()
	if r.Cancelled && r.Cancellation == nil {
		return true, nil
	} else if r.Cancelled {
		hashes = []common.Hash{r.Cancellation.tx.Hash()}
	}
	for _, hash := range slices.Backward(hashes) {
		asking, cancel := context.WithTimeout(ctx, 100*time.Millisecond+4*slowest)
		outcome, err := l.chain.Provider.Lookup(asking, hash)
		cancel()
		switch {
		case outcome == provider.Accepted && (r.State == Pending || r.Cancelled):
			return false, nil
		case outcome == provider.Accepted:
			return false, l.note(r, Pending, "")
		case err != nil:
			l.looks.Delete(r.Key)
			return false, err
		}
	}
	return true, nil
}

// push does for an unmined entry what the policies allow, and otherwise says why it is stuck.
func (l lane) push(ctx context.Context, r *record, lost bool, next uint64, earlier []*record) error {
	p, err := l.track(r)
	if err != nil {
		return err
	}
	nonce, stuck := r.newest().Nonce(), r.State == Pending && time.Since(r.SentAt) > 4*l.blockTime()
	switch {
	case r.Cancelled && lost:
		return l.cancel(ctx, r, p)
	case r.Cancelled:
		return nil
	case lost && !r.Released && !l.cfg.Resend(r.entry()):
		return l.note(r, InDoubt, fmt.Sprintf("no endpoint knows it, and nonce %d is still free, yet it can be mined: the policy does not let it be sent again, so call Resend or Cancel", nonce))
	case lost:
		if _, err = l.send(ctx, r, p.Resend); err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if nonce == next && refusedByChain(err, r.Given == nil) && l.accounts[l.account].Signer != nil {
			return l.withdraw(r, "the chain refuses it, so an empty transaction will take its nonce: "+brief(err))
		}
		if provider.OutcomeOf(err) != provider.Rejected || provider.ClassOf(err) != rotation.Answer || nonce != next || !l.mayRaise(r) {
			return l.note(r, InDoubt, "no endpoint knows it, and sending it again failed: "+brief(err))
		}
	case !stuck:
		return nil
	case nonce != next && !slices.ContainsFunc(earlier, func(e *record) bool { return e.newest().Nonce() == next }):
		return l.note(r, Pending, fmt.Sprintf("it waits for nonce %d, which is not an entry of this outbox", next))
	case nonce != next:
		return nil
	case !l.mayRaise(r):
		if r.Reason != "" || time.Since(r.SentAt) < max(20*l.blockTime(), time.Minute) {
			return nil
		}
		return l.note(r, Pending, "it is next in line, and is not being mined: its fee may be too low")
	}
	if _, err = l.send(ctx, r, func(ctx context.Context) error {
		_, err := p.SpeedUp(ctx, l.accounts[l.account].Signer)
		return err
	}); err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return l.note(r, r.State, "raising its fee failed: "+brief(err))
}

// mayRaise leaves alone a transaction that the caller signed.
func (l lane) mayRaise(r *record) bool { return r.Given == nil && l.cfg.Raise(r.entry()) }
