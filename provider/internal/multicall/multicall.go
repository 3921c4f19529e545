// Package multicall packs the contract reads and balances of one block into few
// eth_calls. It needs no contract on the chain, as it brings its own program.
package multicall

import (
	"context"
	"errors"
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/batcher"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/limit"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// A pack holds up to maxReads, each with up to maxInput bytes. A node runs them one after another.
	maxReads, maxInput = 256, 2 << 10
	// linger is how long a pack waits for one more read.
	linger = 3 * time.Millisecond
	// unsupportedFor is how long reads go alone after the endpoints have refused the smallest pack.
	unsupportedFor = 5 * time.Minute
)

// Support is what a client has learnt of the packs that its endpoints take. It is safe for concurrent use.
type Support struct {
	size             limit.Limit
	unsupportedUntil atomic.Int64 // in Unix seconds
}

func (s *Support) packSize() int {
	if time.Now().Unix() < s.unsupportedUntil.Load() {
		return 1
	}
	return int(min(s.size.Size(), maxReads))
}

// Stage packs the Packable reads of one block that are made at the same moment.
// A read for which a pack gives no certain answer is then made alone.
type Stage struct {
	next    call.Handler
	support *Support
	block   dialect.Target
	batcher batcher.Batcher[*call.Request, *call.Reply]
	refused atomic.Bool // the smallest pack has failed
}

// New returns the Stage for a block, whose Target has both its hash and its number.
func New(next call.Handler, support *Support, block dialect.Target) *Stage {
	s := &Stage{next: next, support: support, block: block}
	s.batcher.Send, s.batcher.Linger = s.send, linger
	s.batcher.Sizes = func() (proven, worthTrying int) {
		size := support.packSize()
		return size, size
	}
	return s
}

// Handle implements call.Handler.
func (s *Stage) Handle(ctx context.Context, b call.Batch) []call.Reply {
	r := b.Requests[0]
	read := r.Packable
	if read == nil || b.Array || b.Endpoint != "" || len(read.Input) > maxInput || read.Address == (common.Address{}) || s.support.packSize() < 2 {
		return s.next.Handle(ctx, b)
	}
	reply, _ := s.batcher.Do(ctx, r)
	// A pack waits out an outage for the default time, and a caller with a deadline may have more.
	_, ownTime := ctx.Deadline()
	if reply != nil && (!ownTime || !errors.Is(reply.Err, rotation.ErrUnavailable)) {
		return []call.Reply{*reply}
	}
	replies := s.next.Handle(ctx, b)
	// A pack also fails for a block that is gone, or that a node has yet to get. Packs
	// are the cause only if a read works alone, and the smallest pack then fails again.
	if replies[0].Class == rotation.OK && s.refused.CompareAndSwap(true, false) && !s.smallestWorks(ctx) && ctx.Err() == nil {
		s.support.unsupportedUntil.Store(time.Now().Add(unsupportedFor).Unix())
	}
	return replies
}

// send returns a reply for each read, or nil for one that must be made alone.
func (s *Stage) send(ctx context.Context, reads []*call.Request) []*call.Reply {
	replies := make([]*call.Reply, len(reads))
	if len(reads) == 1 {
		// It is made here, so that the batcher sees it under way, and packs the reads that come meanwhile.
		replies[0] = &s.next.Handle(ctx, call.One(reads[0]))[0]
		return replies
	}
	s.fill(ctx, reads, replies, true)
	return replies
}

// fill makes a pack of the reads, and smaller packs of those that it leaves. It ends because each pack is smaller than the last.
func (s *Stage) fill(ctx context.Context, reads []*call.Request, replies []*call.Reply, first bool) {
	if len(reads) < 2 {
		return
	}
	parts, failure := s.run(ctx, reads)
	for i, part := range parts {
		replies[i] = replyOf(reads[i], part)
	}
	size := len(parts)
	switch {
	case size == len(reads):
		s.support.size.Worked(uint64(size))
		return
	case size > 0: // its gas or its output ran out
	case !mayBeAboutPack(failure):
		copy(replies, slices.Repeat([]*call.Reply{&failure}, len(reads)))
		return
	case first && !s.smallestWorks(ctx):
		s.refused.Store(true)
		return
	default:
		s.support.size.Refused(uint64(len(reads)))
		size = (len(reads) + 1) / 2
	}
	var starts []int
	for start := len(parts); start < len(reads); start += size {
		starts = append(starts, start)
	}
	_, _ = background.Map(ctx, starts, func(ctx context.Context, start int) (struct{}, error) {
		end := min(start+size, len(reads))
		s.fill(ctx, reads[start:end], replies[start:end], false)
		return struct{}{}, nil // failures are in the replies
	})
}

// mayBeAboutPack is false for a failure that the reads would meet alone too.
func mayBeAboutPack(failure call.Reply) bool {
	switch failure.Class {
	case rotation.Connection, rotation.Resources, rotation.RateLimit, rotation.Quota, rotation.Canceled:
		return false
	}
	return !errors.Is(failure.Err, rotation.ErrClosed)
}

func (s *Stage) smallestWorks(ctx context.Context) bool {
	parts, _ := s.run(ctx, []*call.Request{{Packable: &call.Packable{Balance: true}}})
	return len(parts) == 1
}

// run makes one pack. It returns the output of the reads that it got to, which may be none.
func (s *Stage) run(ctx context.Context, reads []*call.Request) ([][]byte, call.Reply) {
	message := struct {
		From common.Address `json:"from"`
		To   common.Address `json:"to"`
		Data hexutil.Bytes  `json:"data"`
	}{Data: encode(reads)}
	r, _ := call.Encode(dialect.Ethereum, "eth_call", message, rpc.BlockNumberOrHashWithHash(s.block.Hash, false), overrides) // these always encode
	r.Target, r.Packed, r.Optional = s.block, true, true
	reply := s.next.Handle(ctx, call.One(r))[0]
	var output hexutil.Bytes
	if reply.Err != nil || output.UnmarshalJSON(reply.Result) != nil {
		return nil, reply
	}
	return split(output, len(reads)), reply
}

// replyOf returns the reply that the read would have had alone, or nil if that is not certain.
func replyOf(r *call.Request, part []byte) *call.Reply {
	if len(part) == 0 {
		return nil
	}
	succeeded, data := part[0] == 1, part[1:]
	switch {
	case succeeded && r.Packable.Balance:
		return new(call.Success(quote(hexutil.EncodeBig(new(big.Int).SetBytes(data)))))
	case succeeded:
		return new(call.Success(quote(hexutil.Encode(data))))
	case len(data) == 0: // only the node can say what went wrong
		return nil
	}
	revert := &jsonrpc.Error{Code: 3, Message: "execution reverted", Data: quote(hexutil.Encode(data))}
	if reason, err := abi.UnpackRevert(data); err == nil {
		revert.Message += ": " + reason
	}
	err := call.NewNodeError(revert, rotation.Answer, nil, noSecrets)
	return &call.Reply{Class: rotation.Answer, Err: err, Reverted: true}
}

// noSecrets only cleans a text. A contract cannot know an endpoint's key.
var noSecrets = endpoint.NewRedactor(new(url.URL), nil)

func quote(text string) []byte { return strconv.AppendQuote(nil, text) }
