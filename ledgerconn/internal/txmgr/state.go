package txmgr

import (
	"cmp"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/core/types"
)

const (
	// MaxVariants bounds the transactions of one payment.
	MaxVariants = 32
	// MaxUnmined bounds the direct payments of one account that the chain has yet to mine.
	MaxUnmined = 10_000
	// maxUnfinal bounds the payments of one account that are held in memory.
	maxUnfinal = 200_000

	// Mined direct payments are forgotten in bulk, except for the newest, which a reorg could bring back.
	forgetEvery = 256
	keepMined   = 64
	// Refused direct payments are remembered for their callers' retries: so many, for so long.
	maxRefused  = 1024
	keepRefused = time.Hour
	maxSpans    = 64
)

// state is the state machine of one account. Nothing in it does I/O or reads
// the clock. It is changed in place, as an account can have many payments.
type state struct {
	Record
	// inherited is the highest Sequence that the journal had when it was opened.
	inherited uint64
	// gapAfter is how long a transaction that no endpoint shows may still be on its way.
	gapAfter time.Duration
	// canSign says that the account's entries have a signer.
	canSign bool

	blockTime time.Duration
	writers   int
	private   bool // the writers are relays, which show nothing that they hold
	head      uint64

	// countProved says that the chain has mined a payment at the nonce that this process chose for it, so the count was not stale.
	countProved bool
	// believedPending is the last pending nonce that was believed.
	believedPending uint64
	counted         bool   // the chain has been asked for count
	count           uint64 // the next nonce that the chain will mine
	countHead       uint64 // the head when count last changed
	// accounted is the nonce below which every use is ours, or is in Unknown. It is not saved, as above Floor a reorg can undo it.
	accounted uint64
	lowSince  time.Time // since when every reading has been below count
	lowReads  int
	gapSince  time.Time // since when entries have waited behind a nonce that no payment has

	window     window
	advancedAt time.Time // when count was last seen to rise
	// stuck is the last transaction that was next to be mined and had to be raised, at stuckAt.
	stuck   *types.Transaction
	stuckAt time.Time
	// acceptedAt is when the last send was accepted, or zero if that one was not.
	acceptedAt time.Time
	// outsiderAt is when a nonce was last found to be taken by a transaction from elsewhere.
	outsiderAt time.Time
	final      uint64 // the last final block that was read

	payments []*Payment // by nonce; several can share one, of which at most one is mined
	refused  []*Payment // the direct payments whose callers were told that they were rejected
	forgetAt int        // the length of payments at which old ones are next forgotten
	// failedInARow counts the latest entries that reverted, or whose estimates failed.
	failedInARow int
	// succeededInARow counts the entries that were mined since the last that reverted.
	succeededInARow int

	changed []*Payment // entries that the journal has yet to save
}

// from returns the payments whose nonce is not below the given one.
func (s *state) from(nonce uint64) []*Payment {
	i, _ := slices.BinarySearchFunc(s.payments, nonce, func(p *Payment, n uint64) int { return cmp.Compare(p.Nonce, n) })
	return s.payments[i:]
}

// at returns the payments that have the nonce.
func (s *state) at(nonce uint64) []*Payment {
	rest := s.from(nonce)
	n := 0
	for n < len(rest) && rest[n].Nonce == nonce {
		n++
	}
	return rest[:n]
}

func (s *state) has(p *Payment) bool { return slices.Contains(s.at(p.Nonce), p) }

func (s *state) add(p *Payment) {
	after := len(s.payments) - len(s.from(p.Nonce)) + len(s.at(p.Nonce))
	s.payments = slices.Insert(s.payments, after, p)
}

func (s *state) remove(p *Payment) {
	if i := slices.Index(s.at(p.Nonce), p); i >= 0 {
		i += len(s.payments) - len(s.from(p.Nonce))
		s.payments = slices.Delete(s.payments, i, i+1)
	}
}

// holder returns a payment other than except that keeps the nonce from being given out, or nil.
func (s *state) holder(nonce uint64, except *Payment) *Payment {
	for _, p := range s.at(nonce) {
		if p != except && !p.Released {
			return p
		}
	}
	return nil
}

// freeNonce returns the lowest nonce that is not below least, that the chain has not used, and that no payment holds.
func (s *state) freeNonce(least uint64) uint64 {
	nonce := max(least, s.count, s.Floor)
	for _, p := range s.from(nonce) {
		if p.Nonce > nonce {
			break
		}
		if p.Nonce == nonce && !p.Released {
			nonce++
		}
	}
	return nonce
}

// unmined reports a payment whose nonce the chain has yet to use.
func (s *state) unmined(p *Payment) bool { return p.Nonce >= s.count && !p.included() }

// unexplained reports a payment whose nonce is used, by a transaction that has not been found.
func (s *state) unexplained(p *Payment) bool { return p.Nonce < s.count && !p.included() }

// anyUnexplained reports whether any entry is unexplained.
func (s *state) anyUnexplained() bool {
	return slices.ContainsFunc(s.payments, func(p *Payment) bool { return p.isEntry() && s.unexplained(p) })
}

// inFlight returns the unmined payments that are managed, in order.
func (s *state) inFlight() []*Payment {
	return slices.DeleteFunc(s.unminedManaged(time.Time{}), func(p *Payment) bool { return p.Released })
}

// unminedManaged is inFlight with those that have released their nonces.
func (s *state) unminedManaged(time.Time) []*Payment {
	return slices.DeleteFunc(slices.Clone(s.from(s.count)), func(p *Payment) bool { return !p.managed() || p.included() })
}

// moving reports that a payment has the chain's next nonce, so that the next blocks can change the account.
func (s *state) moving() bool { return s.holder(s.count, nil) != nil }

// committed is the most that the unmined payments can cost.
func (s *state) committed() *big.Int {
	total := new(big.Int)
	for _, p := range s.from(s.count) {
		if wanted := p.wanted(); !p.Released && !p.included() && len(wanted) > 0 {
			total.Add(total, wanted[0].Tx.Cost())
		}
	}
	return total
}

// newestIncluded returns the watched payment in the highest block that is not known to be final, or nil.
func (s *state) newestIncluded() *Payment {
	for _, p := range slices.Backward(s.payments) {
		if p.included() && p.watched() && !p.Held {
			return p
		}
	}
	return nil
}

// touch marks a payment as changed.
func (s *state) touch(p *Payment) {
	if p.isEntry() && !slices.Contains(s.changed, p) {
		s.changed = append(s.changed, p)
	}
}

// noteUnknown records that transactions which are not ours used the nonces from first up to end.
func (s *state) noteUnknown(first, end uint64) {
	if first >= end || s.inherited == 0 {
		return
	}
	for i := range s.Unknown {
		span := &s.Unknown[i]
		if span.Through == s.inherited && first <= span.End && span.First <= end {
			span.First, span.End = min(span.First, first), max(span.End, end)
			return
		}
	}
	s.Unknown = append(s.Unknown, Span{first, end, s.inherited})
	if len(s.Unknown) > maxSpans { // joining the two oldest can only hold more entries, never fewer
		a, b := s.Unknown[0], s.Unknown[1]
		s.Unknown[1] = Span{min(a.First, b.First), max(a.End, b.End), max(a.Through, b.Through)}
		s.Unknown = s.Unknown[1:]
	}
}

// forget drops the direct payments that nobody needs any more.
func (s *state) forget(now time.Time) {
	for len(s.refused) > maxRefused || len(s.refused) > 0 && now.Sub(s.refused[0].SentAt) > keepRefused {
		oldest := s.refused[0]
		s.refused = s.refused[1:]
		if oldest.Released && !oldest.watched() {
			s.remove(oldest)
		}
	}
	if len(s.payments) < s.forgetAt {
		return
	}
	s.payments = slices.DeleteFunc(s.payments, func(p *Payment) bool { return !p.watched() && p.Nonce+keepMined < s.count })
	s.forgetAt = len(s.payments) + forgetEvery
}

// pace is the block time, within the bounds that suit polling.
func (s *state) pace() time.Duration {
	return min(max(cmp.Or(s.blockTime, 200*time.Millisecond), 50*time.Millisecond), 4*time.Second)
}

// backoff is the pause after so many failures in a row. It doubles from one block, up to limit.
func (s *state) backoff(failures int, limit time.Duration) time.Duration {
	return min(s.pace()<<min(max(failures-1, 0), 16), max(limit, s.pace()))
}

// patience is how long a refusal must last before its entry is given up. For words that are
// not certain it leaves time to free the account within 30 s or 10 blocks, whichever is longer.
func (s *state) patience(certain bool) time.Duration {
	if certain {
		return max(2*time.Second, s.blockTime)
	}
	return max(18*time.Second, 6*s.blockTime)
}
