package txmgr

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// refusedLike returns a refused payment that does the same and is not claimed, or nil.
func (s *state) refusedLike(content fees.Content, claimed func(*Payment) bool) *Payment {
	for _, p := range s.refused {
		if fees.ContentOf(p.Variants[0].Tx).SameEffect(content) && !claimed(p) {
			return p
		}
	}
	return nil
}

// canReuse reports that a refused payment's nonce is still free.
func (s *state) canReuse(p *Payment) bool {
	return p.Released && s.unmined(p) && s.holder(p.Nonce, p) == nil
}

// settleRefused finds out what became of refused payments that do the same, and whose nonce is no longer free.
// It returns one that was mined after all, forgets those that were not, and fails with errRefusedEarlier while that is open.
func (a *Account) settleRefused(ctx context.Context, content fees.Content) (Sent, error) {
	for {
		p := inspect(a, func(s *state, _ time.Time) *Payment {
			if p := s.refusedLike(content, func(*Payment) bool { return false }); p != nil && !s.canReuse(p) {
				return p
			}
			return nil
		})
		if p == nil {
			return Sent{}, nil
		}
		stop := a.Watch(p)
		pause := inspect(a, func(s *state, _ time.Time) time.Duration { return s.pace() / 2 })
		_, err := a.syncUnlessNewerThan(ctx, pause)
		stop()

		a.mu.Lock()
		in, mined := p.Inclusion, p.variant(p.Inclusion.Hash)
		unclaimed := slices.Contains(a.state.refused, p)
		if in.Result != "" {
			a.state.forgetRefusal(p)
		}
		a.mu.Unlock()
		switch {
		case mined != nil && unclaimed:
			return Sent{Payment: p, Tx: mined.Tx, Outcome: provider.Accepted}, nil
		case in.Result == "":
			return Sent{}, cmp.Or(err, errRefusedEarlier)
		}
	}
}
