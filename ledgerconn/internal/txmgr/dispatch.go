package txmgr

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// gatherFor is how long a batch waits for sends whose estimates are about to come back.
const gatherFor = 2 * time.Millisecond

// request is a direct send that is ready for its nonce. One goroutine for each account sends those that are waiting, in batches.
type request struct {
	ctx     context.Context
	draft   draft
	options Options
	sign    Signer
	done    chan struct{} // closed once result and err are set

	// The account's lock guards the rest.
	result Sent
	err    error
	// left holds the payment and its transaction from when those are recorded, just before they leave.
	left Sent
	// alone says that its batch holds no other, so that its context ends the send.
	alone bool
	// signing says that its signer has been called, and has not returned.
	signing bool
	// retry says that its payment was refused before.
	retry bool
	// overdue says that its time was up while its send was under way.
	overdue bool
	// abandoned says that its caller has returned.
	abandoned bool
}

func (r *request) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return r.abandoned
	}
}

// finish gives the caller its result. The account's lock must be held.
func (r *request) finish(result Sent, err error) {
	if !r.finished() {
		r.result, r.err = result, err
		close(r.done)
	}
}

// record applies the end of the request's send, and finishes it. The account's lock must be held.
func (r *request) record(s *state, result sent, now time.Time) {
	if r.abandoned && (result.Outcome == provider.Rejected || result.Outcome == provider.NotSent) {
		// Its caller was told that it may be mined, so it is watched, and is no refusal that a later Send would retry.
		result.Answer = Answer{Outcome: provider.Unknown, Endpoint: result.Endpoint}
		result.apply(s, now)
		result.payment.Released = true
		return
	}
	result.apply(s, now)
	if errors.Is(result.Err, direct.ErrEarlierFailed) && !r.overdue { // it never left, and goes on waiting
		r.left = Sent{}
		return
	}
	if r.retry && result.Outcome == provider.Rejected && result.payment.Accepted {
		result.Outcome = provider.Unknown // what holds the nonce in the node's pool may be the earlier try
	}
	r.finish(Sent{Payment: result.payment, Tx: result.tx, Answer: result.Answer}, nil)
}

// submit has a request sent, and waits for its result.
func (a *Account) submit(r *request) (Sent, error) {
	a.mu.Lock()
	if len(a.waiting) >= MaxUnmined {
		a.mu.Unlock()
		return Sent{}, fail(ErrBusy, "%s has %d sends waiting", a.address, MaxUnmined)
	}
	a.waiting = append(a.waiting, r)
	start := !a.dispatching
	a.dispatching = true
	a.mu.Unlock()
	if start {
		a.manager.spawn(a.dispatch)
	}

	for !r.await() {
		if ending := a.expire(r); ending {
			break
		}
	}
	<-r.done
	return r.result, r.err
}

// await reports whether the request finished before its time was up.
func (r *request) await() bool {
	wait, cancel := withMaxWait(r.ctx)
	defer cancel()
	select {
	case <-r.done:
		return true
	case <-wait.Done():
		return false
	}
}

// expire finishes a request whose time is up, unless its send is under way and is about to end.
// It returns false if the request is with its signer, which has a timeout of its own.
func (a *Account) expire(r *request) (ending bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	cause := r.ctx.Err()
	switch {
	case r.finished():
		return true
	case r.signing && cause == nil:
		return false
	case r.left.Tx == nil:
		r.finish(Sent{}, cmp.Or(cause, fail(ErrBusy, "earlier transactions of %s left no room for it within %v", a.address, maxWait)))
	case r.alone || cause == nil:
		r.overdue = true
		return true
	default:
		unknown := r.left
		unknown.Outcome = provider.Unknown
		unknown.Err = &provider.WriteError{
			Outcome: provider.Unknown, Class: provider.ClassOf(cause), Endpoint: "its endpoint", Err: cause,
			ID: unknown.Tx.Hash().Hex(), Hash: unknown.Tx.Hash(), Tx: unknown.Tx,
		}
		r.finish(unknown, nil)
	}
	r.abandoned = true
	return true
}

// dispatch sends batches until no request is waiting.
func (a *Account) dispatch() {
	fullSince := time.Time{}
	for {
		if a.preparing.Load() > 0 {
			background.Sleep(a.manager.closing, gatherFor)
		}
		first := a.firstWaiting()
		if first == nil {
			return
		}
		// If no block makes room, one transaction finds out whether the pool still refuses.
		probe := !fullSince.IsZero() && a.manager.now().Sub(fullSince) > max(3*a.backend.BlockTime(), 5*time.Second)
		full, err := a.sendWaiting(first, probe)
		if !full {
			fullSince = time.Time{}
		} else if err == nil {
			fullSince = cmp.Or(fullSince, a.manager.now())
			err = a.awaitRoom(first.ctx)
		}
		if err != nil {
			a.mu.Lock()
			first.finish(Sent{}, err)
			a.mu.Unlock()
		}
	}
}

// firstWaiting returns nil if no request is waiting, and dispatch must then end.
func (a *Account) firstWaiting() *request {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = slices.DeleteFunc(a.waiting, (*request).finished)
	a.dispatching = len(a.waiting) > 0
	if !a.dispatching {
		return nil
	}
	return a.waiting[0]
}

func (a *Account) awaitRoom(ctx context.Context) error {
	pause := inspect(a, func(s *state, _ time.Time) time.Duration { return s.pace() / 4 })
	if err := a.manager.sleep(ctx, pause); err != nil {
		return err
	}
	count, err := a.backend.Count(ctx, a.address)
	if err != nil {
		return err
	}
	return a.observe(ctx, counted{count: count})
}

// sendWaiting sends one batch, or reports that the window is full. An error is that of the first request.
func (a *Account) sendWaiting(first *request, probe bool) (full bool, err error) {
	if err := a.takeTurn(first.ctx); err != nil {
		return false, err
	}
	defer a.endTurn()
	if err := a.makeRoom(first.ctx); err != nil {
		return false, err
	}
	batch, full := a.chooseNonces(probe)
	if len(batch) == 0 {
		return full, nil
	}
	batch = a.signRequests(batch)
	if len(batch) == 0 {
		return false, nil
	}
	ctx := batch[0].request.ctx
	if len(batch) > 1 { // no one caller's context may cut the others' sends, and the provider bounds it
		ctx = context.WithoutCancel(ctx)
	}
	answers, err := a.transmit(ctx, batch)
	if len(answers) == 0 && !errors.Is(err, errOvertaken) {
		a.mu.Lock()
		batch[0].request.finish(Sent{}, err)
		a.mu.Unlock()
	}
	a.watchForHoles(batch[:len(answers)], answers)
	return false, nil
}

// nextRequests returns up to limit requests that can leave with the first, so that none is signed in vain.
func nextRequests(waiting []*request, limit int) (next []*request) {
	size := 0
	for _, r := range waiting {
		if r.finished() || len(next) > 0 && r.options.Route != next[0].options.Route {
			continue
		}
		size += len(r.draft.content.Data) + len(r.draft.content.BlobHashes)*params.BlobTxBlobGasPerBlob
		if len(next) == limit || len(next) > 0 && size > maxBatchBytes/2 {
			break
		}
		next = append(next, r)
	}
	return next
}

// heldAbove reports that a payment which is not mined has a higher nonce.
func (s *state) heldAbove(nonce uint64) bool {
	return slices.ContainsFunc(s.from(nonce+1), func(p *Payment) bool { return !p.Released })
}

// chooseNonces gives payments to as many waiting requests as the window has room for, and returns them in the order of their nonces.
func (a *Account) chooseNonces(probe bool) (batch []outgoing, full bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, now := &a.state, a.manager.now()
	waiting := nextRequests(a.waiting, s.window.batchSize(now))

	// Retries choose first, so that no new payment takes the nonce of one.
	taken := map[uint64]bool{}
	var fresh []*request
	for _, r := range waiting {
		p := s.refusedLike(r.draft.content, func(p *Payment) bool {
			return slices.ContainsFunc(batch, func(out outgoing) bool { return out.payment == p })
		})
		r.retry = p != nil
		switch {
		case r.options.pastDeadline(now):
			r.finish(Sent{}, fail(ErrInvalid, "its deadline passed before it could be sent"))
		case p == nil:
			fresh = append(fresh, r)
		case !s.canReuse(p) || taken[p.Nonce]:
			r.finish(Sent{}, errRefusedEarlier)
		default:
			p.Options, taken[p.Nonce] = r.options, true
			batch = append(batch, outgoing{payment: p, request: r})
		}
	}
	var nonce uint64
	for _, r := range fresh {
		nonce = s.freeNonce(max(nonce, r.draft.leastNonce))
		for taken[nonce] {
			nonce = s.freeNonce(nonce + 1)
		}
		taken[nonce] = true
		p := &Payment{Content: r.draft.content, Options: r.options, Nonce: nonce, tag: a.manager.directTag()}
		batch = append(batch, outgoing{payment: p, request: r})
	}
	slices.SortFunc(batch, func(x, y outgoing) int { return cmp.Compare(x.payment.Nonce, y.payment.Nonce) })

	// Nothing more goes behind a hole until that is filled.
	if len(batch) > 0 && s.heldAbove(batch[0].payment.Nonce) {
		batch = slices.DeleteFunc(batch, func(out outgoing) bool { return !s.heldAbove(out.payment.Nonce) })
	}

	// Only a limit that a pool has shown makes a caller wait. Short of that, the window bounds each batch.
	size := s.window.size(now)
	fitting := slices.IndexFunc(batch, func(out outgoing) bool { return s.depth(out.payment.Nonce) > size && size < MaxInFlight })
	if fitting < 0 {
		return batch, false
	}
	if s.window.limit == 0 || probe {
		fitting = max(fitting, 1)
	}
	return batch[:fitting], fitting == 0
}

// signRequests returns the requests before the first that could not be signed. That one
// is finished. Those behind it go on waiting, as their nonces would leave a hole.
func (a *Account) signRequests(batch []outgoing) []outgoing {
	errs := make([]error, len(batch))
	a.manager.sideBySide(len(batch), maxSigning, func(i int) { errs[i] = a.signRequest(&batch[i]) })

	a.mu.Lock()
	defer a.mu.Unlock()
	signed := len(batch)
	for i, out := range slices.Backward(batch) {
		if errs[i] != nil {
			out.request.finish(Sent{}, errs[i])
			signed = i
		} else if out.request.draft.content.AuthorizationBy(a.address) != nil { // which uses the next nonce too
			signed = min(signed, i+1)
			a.state.window.limitTo(1, firstProbePause, a.manager.now())
		}
	}
	for _, out := range batch[:signed] {
		out.request.alone = signed == 1
	}
	return batch[:signed]
}

func (a *Account) signRequest(out *outgoing) error {
	r, d := out.request, out.request.draft
	p := inspect(a, func(*state, time.Time) Payment { return *out.payment })
	if len(p.Variants) == MaxVariants {
		out.tx = p.Variants[MaxVariants-1].Tx
		return nil
	}
	if own := d.content.AuthorizationBy(a.address); own != nil && own.Nonce != p.Nonce+1 {
		return fail(ErrInvalid, "the sender's own authorization has nonce %d, and must have %d, one above the transaction's", own.Nonce, p.Nonce+1)
	}
	offer, err := d.market.For(r.options.Pricing).TaggedOffer(fees.Offer{}, p.tag)
	if err != nil {
		return err
	}
	a.mu.Lock()
	r.signing = true
	a.mu.Unlock()

	out.tx, err = r.sign(r.ctx, d.market.Chain, d.content.Transaction(d.market.Chain, p.Nonce, offer))

	a.mu.Lock()
	defer a.mu.Unlock()
	r.signing = false
	if err != nil {
		// Under the same lock, as the request's own time may be up too, and expire would blame other sends.
		r.finish(Sent{}, err)
	}
	return err
}
