package call

import (
	"slices"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
)

// MaxBatch is the most requests that a caller's batch may hold.
const MaxBatch = 10_000

// Batch is the requests that travel together, and how they are to be sent. A
// lone call is a Batch of one. It is passed by value, so a stage can change its
// copy before it passes it on.
type Batch struct {
	Requests []*Request // never empty
	// Array sends the requests as a JSON array. It is always set if there are several.
	Array bool

	// Endpoint, if set, is the name of the only endpoint that the batch may go to.
	Endpoint string
	// OneAttempt keeps reads from being tried again.
	OneAttempt bool
	// Splittable says that the sender will split the batch, or its range of
	// logs, if it is too large. It then comes back at once with [Reply.Oversize] set.
	Splittable bool
	// Except, if set, is the name of an endpoint that reads must not go to.
	Except string
	// Route says where writes go.
	Route direct.Route
	// Ordered marks one account's transactions, in the order of their nonces. They are
	// sent in as many requests as the endpoint needs, and none follows a request that failed.
	Ordered bool
	// Baseline is what the client knew of the chain's head when the call began.
	// It is taken just before rotation.Do, unless an earlier stage has taken it.
	Baseline heads.Baseline

	// The remaining fields are set for the stages inside an attempt, by whoever calls rotation.Do.

	// Shareable lets a lone read share an HTTP request with other callers' reads.
	Shareable bool
	// Once sends the batch in the way that can prove that it never left.
	Once bool
}

// One returns the Batch of a lone request.
func One(r *Request) Batch { return Batch{Requests: []*Request{r}} }

// Any reports whether one of the requests passes the test.
func (b Batch) Any(test func(*Request) bool) bool { return slices.ContainsFunc(b.Requests, test) }

// Pick returns the batch with only the requests at the given indexes.
func (b Batch) Pick(indexes []int) Batch {
	all := b.Requests
	b.Requests = make([]*Request, len(indexes))
	for i, at := range indexes {
		b.Requests[i] = all[at]
	}
	return b
}

// Method returns the name of a lone request, fit to be shown, or "batch".
func (b Batch) Method() string {
	const maxName = 64
	switch first := b.Requests[0]; {
	case b.Array:
		return "batch"
	case first.IsRead(): // a name from the table needs no cleaning
		return first.Name
	default:
		return text.Clean(first.Name, maxName)
	}
}

// Kind names the batch in events and errors, and groups it with those that take about as long.
func (b Batch) Kind() string {
	switch {
	case b.Requests[0].Packed:
		return b.Method() + " of many calls"
	case len(b.Requests) <= 10:
		return b.Method()
	case len(b.Requests) <= 100:
		return "batch of over 10"
	default:
		return "batch of over 100"
	}
}

// Heavy reports whether the batch gets the longer timeouts.
func (b Batch) Heavy() bool {
	return len(b.Requests) > 100 || b.Any(func(r *Request) bool { return r.Method.Heavy })
}

// Refuse fails a batch of which nothing was sent. It also returns the error of the batch as a whole.
func (b Batch) Refuse(err error) ([]Reply, error) {
	replies := make([]Reply, len(b.Requests))
	for i, r := range b.Requests {
		replies[i] = Failure(r.Refuse(err))
		replies[i].BatchWide = true
	}
	if b.Any((*Request).IsWrite) {
		err = &WriteError{Outcome: NotSent, Class: ClassOf(err), Err: err}
	}
	return replies, WithCode(err)
}
