package txmgr

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// State is where a payment stands. Package outbox documents each.
type State string

// The states of a payment.
const (
	Queued   State = "queued"
	InDoubt  State = "in_doubt"
	Pending  State = "pending"
	Mined    State = "mined"
	Reverted State = "reverted"
	Rejected State = "rejected"
	Replaced State = "replaced"
	Expired  State = "expired"
)

// Ended reports a state that only a reorg or a retry can change.
func (s State) Ended() bool { return s != Queued && s != InDoubt && s != Pending }

// Cause says why a payment's nonce is to go to an empty transaction.
type Cause string

// The causes. The empty Cause means that the payment is not being cancelled.
const (
	ByCaller  Cause = "caller"
	ByExpiry  Cause = "expiry"
	ByRefusal Cause = "refusal" // every endpoint keeps refusing it
)

// Result says what the use of a payment's nonce means for the payment.
type Result string

// The results. The empty Result means that no block is known to have used the nonce.
const (
	Succeeded Result = "succeeded"
	Failed    Result = "failed"
	NoReceipt Result = "no_receipt" // it is in the block, and no endpoint says whether it succeeded
	Cancelled Result = "cancelled"  // its own empty transaction is in the block
	Lookalike Result = "lookalike"  // a transaction from elsewhere that does the same is in the block
	Untraced  Result = "untraced"   // the nonce is used by that block, and no block shows by what
	Displaced Result = "displaced"  // something else is in the block
)

// Inclusion is the transaction that used a payment's nonce, and its block.
type Inclusion struct {
	Result    Result
	Hash      common.Hash
	Block     uint64
	BlockHash common.Hash
}

// Variant is one signed transaction of a payment.
type Variant struct {
	Tx *types.Transaction
	// Empty marks one that cancels the payment.
	Empty bool
	// Sends counts the sends that may have left, and Refusals those that an endpoint then refused.
	Sends, Refusals int
}

// refused reports that no endpoint took the variant, by their own word.
func (v *Variant) refused() bool { return v.Sends == v.Refusals }

// Payment is one intent, and all that has been signed for it. A Journal stores its exported fields.
type Payment struct {
	// Key is empty unless the payment is an entry of the outbox.
	Key string
	// Sequence orders the entries of a store, and Version counts the changes to this one.
	Sequence, Version uint64
	Content           fees.Content
	// Given is set if the caller signed the transaction.
	Given   *types.Transaction
	Expiry  time.Time
	Options Options
	// Pool names the accounts among which the entry may move, until it is Pinned to one.
	Pool   string
	Pinned bool

	State  State
	Reason string
	// Held says that only the operator can tell whether it was paid.
	Held bool
	// Unproven marks an entry that ended as unpaid under file format 1, whose code did not prove that.
	Unproven bool
	// ClearedBelow is the nonce below which the operator has ruled out that an unknown transaction paid it.
	ClearedBelow uint64

	// Variants are oldest first. The fields below them mean something only if there is one.
	Variants []Variant
	Nonce    uint64
	// Since is the head when the nonce was chosen, or 0 if that is unknown.
	Since uint64
	// Accepted says that a node has held one of the variants that pay.
	Accepted bool
	// Released says that other payments may take the nonce. The variants are still watched.
	Released bool
	// ResendOnce says that the operator has asked for one resend, and RaiseOnce for a speed-up.
	ResendOnce, RaiseOnce bool
	// Cancel is why it is being cancelled, and CancelNote says so in words.
	Cancel     Cause
	CancelNote string
	// Requeue says that its cancellation was refused too, so the refusals were not about this payment.
	Requeue   bool
	Inclusion Inclusion
	// Receipt is that of an entry's transaction in a block, its empty one included, if an endpoint had it.
	Receipt *Receipt

	SubmittedAt, SignedAt, SentAt, FinalAt time.Time
	Sends                                  int

	// The rest is not saved, and is found out again after a restart.
	tag      uint64 // of a direct payment
	fresh    bool   // this process chose its nonce
	filler   bool   // it is only an empty transaction that closes a gap
	watchers int    // callers that are waiting on a direct payment
	delivery delivery
	tracking tracking
}

// delivery is what is known of getting a payment into a node's pool.
type delivery struct {
	inPool  bool // a pool held a transaction with its nonce at the last word
	shown   bool // an endpoint showed it at its last lookup
	missing bool // it should be sent again: it was refused, or no endpoint shows it
	stalled bool // a pool holds it and it is not being mined, so another endpoint should get it
	parked  bool // the resend policy keeps it from being sent again

	firstSentAt time.Time // or loaded
	tried       []string  // the endpoints that it was sent to, the latest last
	taker       string    // the last endpoint that accepted it
	sentHead    uint64    // the first head that was read after that; 0 until then
	trouble     string    // what last went wrong

	crowdedOut    bool // its last send was refused for the transactions ahead of it
	outbid        bool // its last send was refused as too small a raise
	uncancellable bool // its empty transaction could not be signed
	gaveUpOnFee   bool // it was given up while it was refused for its fee
	vanished      int  // times in a row that it was accepted, and no endpoint then showed it
	underpriced   int  // sends in a row that were refused for their fee
	failures      int  // sends in a row that no node took
	refusals      int  // those that count toward giving up, since refusedSince
	refusedSince  time.Time
	sendAt        time.Time // before which nothing is sent
	signAt        time.Time // before which nothing is signed

	lookAt    time.Time // when it is next looked up
	lookPause time.Duration
	unseenAt  time.Time // when endpoints last answered that they lack it
}

// tracking is what is known of finding the use of a payment's nonce.
type tracking struct {
	usedSince time.Time // when the nonce was first seen to be used
	retryAt   time.Time // before which it is not searched for again
	tries     int
	search    search
	// awaitsAudit says that its block is final, and that it ends once no unknown transaction is found to have paid it.
	awaitsAudit bool
}

// isEntry reports a payment of the outbox.
func (p *Payment) isEntry() bool { return p.Key != "" }

// managed reports a payment that is sent again without a caller asking each time.
func (p *Payment) managed() bool { return p.isEntry() || p.filler }

// watched reports a payment whose end somebody wants to know.
func (p *Payment) watched() bool { return p.managed() || p.watchers > 0 }

func (p *Payment) included() bool { return p.Inclusion.Result != "" }

func (p *Payment) cancelling() bool { return p.Cancel != "" }

// Final reports that nothing on the chain can change the payment any more.
func (p *Payment) Final() bool { return !p.FinalAt.IsZero() }

// SendBy is the earlier of its expiry and its deadline, or zero if it has neither.
func (p *Payment) SendBy() time.Time {
	if deadline := p.Options.Deadline; p.Expiry.IsZero() || !deadline.IsZero() && deadline.Before(p.Expiry) {
		return deadline
	}
	return p.Expiry
}

func (p *Payment) overdue(now time.Time) bool { return !p.SendBy().IsZero() && !now.Before(p.SendBy()) }

// whyExpired is the reason of a queued entry that is overdue. It keeps what had held the entry up.
func (p *Payment) whyExpired() string {
	why := expiredNote
	if !p.SendBy().Equal(p.Expiry) {
		why = "its deadline passed before it could be sent"
	}
	if p.Reason != "" {
		why += "; " + p.Reason
	}
	return why
}

// movable reports a queued entry that another account of its pool could pay.
func (p *Payment) movable() bool { return p.Pool != "" && !p.Pinned }

// variant returns the variant with that hash, or nil.
func (p *Payment) variant(hash common.Hash) *Variant {
	for i := range p.Variants {
		if p.Variants[i].Tx.Hash() == hash {
			return &p.Variants[i]
		}
	}
	return nil
}

// wanted returns the variants that should be mined now, newest first: the empty ones if it is being cancelled.
func (p *Payment) wanted() []*Variant {
	var wanted []*Variant
	for i := range slices.Backward(p.Variants) {
		if p.Variants[i].Empty == p.cancelling() {
			wanted = append(wanted, &p.Variants[i])
		}
	}
	return wanted
}

// lastTaken is the newest wanted variant that was not refused, or else the newest.
func (p *Payment) lastTaken() *Variant {
	wanted := p.wanted()
	for _, v := range wanted {
		if !v.refused() {
			return v
		}
	}
	return wanted[0]
}

// allRefused reports that no endpoint took any variant, by their own word.
func (p *Payment) allRefused() bool {
	return !p.Accepted && !slices.ContainsFunc(p.Variants, func(v Variant) bool { return !v.refused() })
}

// hashes lists every variant, newest first.
func (p *Payment) hashes() []common.Hash {
	hashes := make([]common.Hash, 0, len(p.Variants))
	for _, v := range slices.Backward(p.Variants) {
		hashes = append(hashes, v.Tx.Hash())
	}
	return hashes
}

// feeTag is the tag in the fee cap of every variant. That of an entry follows from
// what is saved at its submission, so that a restored file knows the later variants too.
func (p *Payment) feeTag() uint64 {
	if !p.isEntry() {
		return p.tag
	}
	sum := crypto.Keccak256(fmt.Append(nil, p.Key, " ", p.SubmittedAt.UnixMicro()))
	return binary.BigEndian.Uint64(sum)%fees.Tags | 1
}

// directTag draws the tag of a new direct payment. It is even, and an entry's is odd,
// because an entry may get the nonce of a refused direct payment that does the same.
func (m *Manager) directTag() uint64 {
	return m.newTag() &^ 1
}

// paidBy reports whether a use of its nonce is a transaction that was signed to pay it.
func (p *Payment) paidBy(use Use) bool {
	if v := p.variant(use.Hash); v != nil {
		return !v.Empty
	}
	return p.resembles(use) && p.Given == nil && use.FeeCap != nil && fees.TagOf(use.FeeCap) == p.feeTag()
}

// resembles reports whether a transaction does what the entry is to do.
func (p *Payment) resembles(use Use) bool {
	return p.isEntry() && !use.Authorization && use.Content.SameEffect(p.Content)
}

// end gives the payment its final state.
func (p *Payment) end(state State, reason string, now time.Time) {
	p.State, p.Reason, p.Held, p.FinalAt = state, reason, false, now
}

// requeue forgets all that was signed. The caller must have proof that none of it can pay.
func (p *Payment) requeue(reason string) {
	*p = Payment{
		Key: p.Key, Sequence: p.Sequence, Version: p.Version, Content: p.Content, Given: p.Given, Expiry: p.Expiry,
		Options: p.Options, Pool: p.Pool, Pinned: p.Pinned,
		SubmittedAt: p.SubmittedAt, ClearedBelow: p.ClearedBelow, State: Queued, Reason: reason,
	}
}

// Snapshot returns a copy of the fields that are saved.
func (p *Payment) Snapshot() Payment {
	return Payment{
		Key: p.Key, Sequence: p.Sequence, Version: p.Version, Content: p.Content, Given: p.Given, Expiry: p.Expiry,
		Options: p.Options, Pool: p.Pool, Pinned: p.Pinned, Receipt: p.Receipt,
		State: p.State, Reason: p.Reason, Held: p.Held, Unproven: p.Unproven, ClearedBelow: p.ClearedBelow,
		Variants: slices.Clone(p.Variants), Nonce: p.Nonce, Since: p.Since, Accepted: p.Accepted, Released: p.Released,
		ResendOnce: p.ResendOnce, RaiseOnce: p.RaiseOnce, Cancel: p.Cancel, CancelNote: p.CancelNote, Requeue: p.Requeue, Inclusion: p.Inclusion,
		SubmittedAt: p.SubmittedAt, SignedAt: p.SignedAt, SentAt: p.SentAt, FinalAt: p.FinalAt, Sends: p.Sends,
	}
}
