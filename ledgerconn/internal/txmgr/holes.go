package txmgr

import (
	"context"
	"slices"
	"time"

	"github.com/rpcrotor/rpcrotor/provider"
)

// maxHoleFailures bounds the empty transactions that may fail before a hole is left to the next Send, or to a Wait.
const maxHoleFailures = 5

// watchForHoles starts to close the holes of a batch of direct sends, if one was refused and a later one was not.
func (a *Account) watchForHoles(batch []outgoing, answers []Answer) {
	refused := slices.IndexFunc(answers, func(answer Answer) bool { return answer.Outcome == provider.Rejected })
	for last := len(answers) - 1; refused >= 0 && last > refused; last-- {
		if outcome := answers[last].Outcome; outcome == provider.Accepted || outcome == provider.Unknown {
			a.manager.spawn(func() { a.closeHoles(batch[refused].tx.Nonce(), batch[last].tx.Nonce(), batch[last].request) })
			return
		}
	}
}

// closeHoles spends an empty transaction on each free nonce from first up to end. It waits
// for a block first, as a retry or any other payment takes such a nonce at no cost.
func (a *Account) closeHoles(first, end uint64, behind *request) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(behind.ctx), maxWait)
	defer cancel()
	defer context.AfterFunc(a.manager.closing, cancel)()
	for failures := 1; failures <= maxHoleFailures; failures++ {
		pause := inspect(a, func(s *state, _ time.Time) time.Duration { return s.backoff(failures, maxResendPause) })
		if a.manager.sleep(ctx, pause) != nil || a.fillHoles(ctx, first, end, behind) {
			return
		}
	}
}

// fillHoles reports whether no hole is left.
func (a *Account) fillHoles(ctx context.Context, first, end uint64, behind *request) bool {
	if a.takeTurn(ctx) != nil {
		return false
	}
	defer a.endTurn()
	for {
		nonce := inspect(a, func(s *state, _ time.Time) uint64 { return s.freeNonce(first) })
		if nonce >= end {
			return true
		}
		p := &Payment{Nonce: nonce, Options: Options{Route: behind.options.Route}, tag: a.manager.directTag()}
		tx, err := a.signReplacement(ctx, behind.sign, replacement{nonce: nonce, content: a.emptyContent(), tag: p.tag})
		if err != nil {
			return false
		}
		if sent, _ := a.sendDirect(ctx, p, tx); !sent.MayBeMined() {
			return false
		}
	}
}
