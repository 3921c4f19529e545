// Package write sends what must not arrive twice, which is writes and filter
// calls, and finds out what became of a write whose reply was lost. It also
// remembers which endpoint holds each recent transaction and each filter.
package write

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Sender sends a batch at most once. It goes on to another endpoint only on proof that no byte of the batch left.
type Sender struct {
	Pool     *node.Pool
	Identity *chain.Identity
	Heads    *heads.Tracker
	Group    *background.Group
	Filters  *Filters
	Outcomes Outcomes
}

// delivery is the one attempt that may have reached an endpoint.
type delivery struct {
	to *node.Node
	at time.Time // when it began
	// replies are for the first requests of an ordered batch, and for all of any other.
	replies []call.Reply
}

// Send returns a reply for each request, and an error if the batch failed as a whole.
// The error of each write is a *call.WriteError.
func (s *Sender) Send(ctx context.Context, b call.Batch) ([]call.Reply, error) {
	switch {
	case b.Route.Private && !s.Pool.HasRelays():
		return b.Refuse(errNoRelay)
	case b.Route.Broadcast:
		return s.broadcast(ctx, b), nil
	case b.Ordered:
		return s.sendInOrder(ctx, b), nil
	}
	return s.sendOnce(ctx, b)
}

var errNoRelay = errors.New("it must stay private, and no endpoint is a write-only relay")

// sendInOrder sends one part of the batch after another, for as long as every transaction is accepted.
func (s *Sender) sendInOrder(ctx context.Context, b call.Batch) []call.Reply {
	var replies []call.Reply
	for len(b.Requests) > 0 {
		var part []call.Reply
		if slices.ContainsFunc(replies, func(r call.Reply) bool { return r.Err != nil }) {
			part, _ = b.Refuse(direct.ErrEarlierFailed)
		} else {
			part, _ = s.sendOnce(ctx, b)
		}
		replies = append(replies, part...)
		b.Requests = b.Requests[len(part):]
	}
	return replies
}

// sendOnce is Send for one request to one endpoint. Of an ordered batch it sends, and answers, as much as that takes.
func (s *Sender) sendOnce(ctx context.Context, b call.Batch) ([]call.Reply, error) {
	b, filterHolder, err := s.Filters.route(b)
	if err != nil {
		return b.Refuse(err)
	}
	if err := s.checkSignedChain(b); err != nil {
		return b.Refuse(err)
	}
	b.Once = true
	b.Baseline = s.Heads.Begin(b.Any((*call.Request).FollowsHead))

	sent, err := rotation.Do(ctx, s.Pool.Rotor, s.describe(b, filterHolder), func(ctx context.Context, n *node.Node) (*delivery, rotation.Verdict) {
		return s.attempt(ctx, n, b)
	})
	if sent == nil {
		if filterHolder != nil && ctx.Err() == nil && call.ClassOf(err) != rotation.RateLimit {
			err = fmt.Errorf("%w: %w", ErrFilterLost, err)
		}
		return b.Refuse(err)
	}

	b.Requests = b.Requests[:len(sent.replies)]
	replies := s.Outcomes.decide(ctx, sent.to, b, sent.replies, sent.at)
	for i, r := range b.Requests {
		if !r.IsWrite() {
			replies[i] = s.Filters.finish(sent.to, b, r, sent.replies[i])
		}
		replies[i].Endpoint = sent.to.Name
	}
	return replies, batchError(b, sent, replies)
}

// describe tells the rotor about a batch. Writes go to private relays if there are any, and never fall back from those.
func (s *Sender) describe(b call.Batch, filterHolder *node.Node) rotation.Call[*node.Node] {
	writes := b.Any((*call.Request).IsWrite)
	toRelay := writes && s.toRelays(b)
	size := len(b.Requests)
	if b.Ordered {
		size = 1 // the attempt counts the rest, once it knows how many fit
	}
	return rotation.Call[*node.Node]{
		Kind:     b.Kind(),
		Method:   b.Method(),
		Mode:     rotation.Once,
		Size:     size,
		Heavy:    b.Heavy(),
		FailFast: filterHolder != nil || b.Endpoint != "",
		Urgent:   writes,
		Rank: func(n *node.Node) rotation.Rank {
			switch {
			case n.WriteOnly != toRelay, filterHolder != nil && n != filterHolder, b.Endpoint != "" && n.Name != b.Endpoint:
				return rotation.Ineligible
			case writes:
				return rankForWrite(n, b.Route.Avoid)
			}
			return node.FreshFirst(n)
		},
	}
}

func (s *Sender) toRelays(b call.Batch) bool { return s.Pool.HasRelays() && !b.Route.Public }

// rankForWrite puts last an endpoint that lags or fails writes. A resend ranks
// those that it avoids lower still, so that it reaches every endpoint in turn.
func rankForWrite(n *node.Node, avoid []string) rotation.Rank {
	sound := !n.Head.Suspect() && n.WriteHealth.Problem() == ""
	switch {
	case slices.Contains(avoid, n.Name), len(avoid) == 0 && !sound:
		return rotation.LastResort
	case len(avoid) > 0 && sound:
		return rotation.Preferred
	}
	return rotation.Neutral
}

// attempt returns no delivery if it is proved that nothing was sent.
func (s *Sender) attempt(ctx context.Context, n *node.Node, b call.Batch) (*delivery, rotation.Verdict) {
	verify := s.Identity.VerifyForSigned
	if b.Any(func(r *call.Request) bool { return r.Signed.Chain() == nil }) {
		verify = s.Identity.Verify
	}
	if v := verify(ctx, n); v.Class != rotation.OK {
		return nil, v
	}
	if err := s.checkSignedChain(b); err != nil { // the client's chain may only now be known
		return nil, rotation.Verdict{Class: rotation.Local, Err: err, NotSent: true}
	}
	if b.Ordered {
		b.Requests = b.Requests[:n.AdmitWrites(ctx, len(b.Requests))]
		b.Array = len(b.Requests) > 1
	}
	start := time.Now()
	replies := n.Writes.Handle(ctx, b)
	if b.Ordered && b.Array {
		n.RecordWrites(replies)
	}
	if replies[0].NotSent { // which is true of all replies or of none
		return nil, replies[0].Verdict
	}
	verdict := call.Worst(replies)
	verdict.OfRequest = b.Requests[0].Signed != nil && mayBeScreened(verdict)
	return &delivery{to: n, at: start, replies: replies}, verdict
}

// mayBeScreened reports a refusal that vendors and firewalls also give to one transaction that they
// do not like. It must not cost the endpoint its reads. If the key is really refused, the next read shows that.
func mayBeScreened(v rotation.Verdict) bool {
	status, _ := errors.AsType[rpc.HTTPError](v.Err)
	return v.Class == rotation.Auth && status.StatusCode != http.StatusUnauthorized
}

// checkSignedChain refuses a batch that holds a transaction for another chain.
func (s *Sender) checkSignedChain(b call.Batch) error {
	want := s.Identity.ID()
	for _, r := range b.Requests {
		if got := r.Signed.Chain(); got != nil && want != 0 && (!got.IsUint64() || got.Uint64() != want) {
			return fmt.Errorf("%w: transaction %s is signed for chain %d, and the endpoints serve %d", call.ErrWrongChain, r.Signed.Hash, got, want)
		}
	}
	return nil
}

// batchError returns the error of a batch whose exchange failed as a whole, with the combined outcome of its writes.
func batchError(b call.Batch, sent *delivery, replies []call.Reply) error {
	failed := slices.IndexFunc(replies, func(r call.Reply) bool { return r.Err != nil })
	if failed < 0 || call.BatchError(sent.replies) == nil {
		return nil
	}
	if !b.Any((*call.Request).IsWrite) {
		return replies[failed].Err
	}
	cause := sent.replies[failed]
	whole := &call.WriteError{Class: cause.Class, Endpoint: sent.to.Name, Err: cause.Err}
	for i, r := range b.Requests {
		if r.IsWrite() {
			whole.Outcome = call.Combine(whole.Outcome, call.OutcomeOf(replies[i].Err))
		}
	}
	return call.WithCode(whole)
}
