package call

import (
	"slices"
	"sync/atomic"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Reply is the result or the failure of one request.
//
// A Reply is immutable: nothing writes to the bytes of Result, and callers get
// copies. A stage may therefore keep a Reply, and give it to any number of callers.
type Reply struct {
	// Verdict holds the Class of the reply, and its Err if it is not a result.
	rotation.Verdict
	// Result is JSON. A reply of class Missing has one too, usually null.
	Result []byte
	// Decoded is Result as a Go value, or nil. It is what [Request.Decode] made, if that is set.
	Decoded *Decoded

	// Endpoint is the name of the endpoint that the reply came from. It is set when the attempt ends.
	Endpoint string
	// Block is the number of a block that Result proves the endpoint to have, if ShowsBlock is set.
	// For a range of logs it is the block of the last one, and ShowsBlock is not set.
	Block      uint64
	ShowsBlock bool
	// Head is the head of the node that gave the reply, if HasHead is set.
	Head    uint64
	HasHead bool
	// Proven marks a block's transactions, or its receipts, that match the root in its header, and logs that a second endpoint has confirmed.
	Proven bool
	// Excused marks a result that has failed a check, which was taken to be the chain's quirk.
	Excused bool

	// BatchWide marks a failure of the whole exchange, such as a timeout, and not of this request alone.
	BatchWide bool
	// InDoubt marks a failure after which a write may still have happened.
	InDoubt bool
	// Reverted marks a contract's revert, the one failure that shows that the endpoint ran the call.
	Reverted bool
	// Oversize marks a request whose [Batch.Splittable] batch was refused as too large.
	Oversize bool
}

// Success returns the reply that holds a result.
func Success(result []byte) Reply {
	return Reply{Class: rotation.OK, Result: result}
}

// Failure returns the reply that holds an error.
func Failure(err error) Reply {
	return Reply{Class: ClassOf(err), Err: WithCode(err)}
}

// Invalid returns the reply for a read that no endpoint has answered rightly.
func Invalid(err error) Reply {
	return Failure(&invalidError{err})
}

type invalidError struct{ error }

func (e *invalidError) Unwrap() error { return e.error }

// FailAll returns the replies to a batch whose exchange failed.
func FailAll(b Batch, v rotation.Verdict) []Reply {
	return slices.Repeat([]Reply{{Verdict: v, BatchWide: true, InDoubt: !v.NotSent}}, len(b.Requests))
}

// BatchError returns the error of a batch of reads that failed as a whole. It
// is nil if any request got a reply of its own, even a failure.
func BatchError(replies []Reply) error {
	if slices.ContainsFunc(replies, func(r Reply) bool { return !r.BatchWide }) {
		return nil
	}
	return replies[0].Err
}

// Worst returns the verdict of an attempt, which is that of its most severe reply.
func Worst(replies []Reply) rotation.Verdict {
	worst := replies[0].Verdict
	for _, r := range replies[1:] {
		if severity(r.Class) > severity(worst.Class) {
			worst = r.Verdict
		}
	}
	return worst
}

// severity is higher for a class that needs more of rotation.Do, and highest for one that is the endpoint's fault.
func severity(class rotation.Class) int {
	switch {
	case class == rotation.OK:
		return 0
	case class.Final():
		return 1
	case class == rotation.Missing:
		return 2
	case class.Tentative():
		return 3
	case class == rotation.Pruned || class == rotation.Unsupported || class == rotation.TooLarge:
		return 4
	case class == rotation.Behind:
		return 5
	default:
		return 6
	}
}

// Decoded holds a result as a Go value. Its owner may change that value, so
// only one holder of the Reply can take it. The others decode Result again.
type Decoded struct {
	value atomic.Pointer[any]
}

// NewDecoded returns nil for a nil value.
func NewDecoded(value any) *Decoded {
	if value == nil {
		return nil
	}
	d := new(Decoded)
	d.value.Store(new(value))
	return d
}

// Peek returns the value, or nil. It is for stages, which must not change it, nor keep it after they return.
func (d *Decoded) Peek() any {
	if d == nil {
		return nil
	}
	if value := d.value.Load(); value != nil {
		return *value
	}
	return nil
}

// Take returns the value the first time, and nil after that or on a nil Decoded.
func (d *Decoded) Take() any {
	if d == nil {
		return nil
	}
	if value := d.value.Swap(nil); value != nil {
		return *value
	}
	return nil
}
