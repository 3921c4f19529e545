package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"sync"

	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/follow"
	"github.com/rpcrotor/rpcrotor/provider/internal/logrange"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Scan reads the range of one request for logs in pieces. It is not a stage:
// SplitRange and Client.ScanLogs both use it.
type Scan struct {
	Reads   call.Handler
	Router  Router
	Request *call.Request
	// MaxBlocks bounds a piece, whatever the endpoint takes. It may be changed between pieces.
	MaxBlocks uint64
	// MaxReply, if set, makes a piece with a larger reply be split.
	MaxReply int64

	// First and Last are the ends of the range. They are set before the first piece is yielded.
	First, Last uint64
}

var errReversed = errors.New("invalid block range")

// Piece is the reply for a part of the range.
type Piece = logrange.Piece[call.Reply]

// Pieces yields pieces that cover the range in order, or ends with an error.
//
// Pieces near the head could come from two branches of the chain. So the
// range's last block is read before and after them, and if it has changed, the error is follow.ErrReorg.
func (s *Scan) Pieces(ctx context.Context) iter.Seq2[Piece, error] {
	return func(yield func(Piece, error) bool) {
		if err := s.resolveEnds(ctx); err != nil {
			yield(Piece{}, err)
			return
		}
		lastBefore := sync.OnceValues(func() (*follow.Block, error) { return s.lastBlock(ctx) })
		fetch := func(ctx context.Context, from, to uint64) (call.Reply, error) {
			if s.nearHead(to) && (from > s.First || to < s.Last) {
				if _, err := lastBefore(); err != nil {
					return call.Reply{}, fmt.Errorf("block %d, the last of the range: %w", s.Last, err)
				}
			}
			return s.fetch(ctx, from, to)
		}
		splitNearHead := false
		for piece, err := range logrange.Scan(ctx, s.First, s.Last, s.pieceSize, fetch) {
			if piece.To < s.Last && s.nearHead(piece.To) {
				splitNearHead = true
			}
			if err == nil && splitNearHead && piece.To == s.Last {
				before, _ := lastBefore()
				err = s.checkUnchanged(ctx, before)
			}
			if !yield(piece, err) || err != nil {
				return
			}
		}
	}
}

// nearHead reports a block that a reorg could still replace.
func (s *Scan) nearHead(block uint64) bool {
	return block+follow.Window > max(s.Last, s.Router.Heads.Tip())
}

func (s *Scan) lastBlock(ctx context.Context) (*follow.Block, error) {
	return follow.AtOrBefore(ctx, chain.Blocks{Reads: s.Reads}, s.Last)
}

func (s *Scan) checkUnchanged(ctx context.Context, before *follow.Block) error {
	now, err := s.lastBlock(ctx)
	if err == nil && (before == nil || now.Hash != before.Hash) {
		return fmt.Errorf("%w: block %d changed while the logs up to it were read", follow.ErrReorg, s.Last)
	}
	return err
}

// resolveEnds gives both ends of the range a number.
func (s *Scan) resolveEnds(ctx context.Context) (err error) {
	from, to := s.Request.Method.Ends(s.Request.Params)
	s.First, err = s.number(ctx, from)
	if err != nil {
		return err
	}
	s.Last = s.First
	if to != from {
		s.Last, err = s.number(ctx, to)
	}
	if err == nil && s.First > s.Last {
		return fmt.Errorf("%w: it is from %d to %d", errReversed, s.First, s.Last)
	}
	return err
}

func (s *Scan) number(ctx context.Context, end dialect.Target) (uint64, error) {
	if end.Numbered {
		return end.First, nil
	}
	block, err := chain.Blocks{Reads: s.Reads}.At(ctx, cmp.Or(end.Tag, "latest"))
	if err != nil {
		return 0, err
	}
	return block.Number, nil
}

// pieceSize is the range limit of the endpoint that a piece which starts at from would go to.
func (s *Scan) pieceSize(from uint64) uint64 {
	r := *s.Request
	r.Target = dialect.AtBlock(from)
	return min(s.MaxBlocks, s.Router.candidates(call.One(&r))[0].RangeLimit.Size())
}

func (s *Scan) fetch(ctx context.Context, from, to uint64) (call.Reply, error) {
	r := *s.Request
	params, err := r.Method.WithRange(r.Params, from, to)
	if err != nil {
		return call.Reply{}, err
	}
	r.Params, r.Target, r.Span = params, r.Method.Target(params), to-from+1
	if r.Span > 1 {
		r.MaxReply = s.MaxReply
	}
	reply := readRange(ctx, s.Reads, s.Router, &r)
	if reply.Oversize {
		return reply, logrange.ErrTooLarge
	}
	return reply, reply.Err
}

// readRange sends one request for logs. Unless that is for a single block, the reply may be Oversize.
func readRange(ctx context.Context, reads call.Handler, router Router, r *call.Request) call.Reply {
	b := call.One(r)
	b.Splittable = r.Span != 1
	reply := reads.Handle(ctx, b)[0]
	if !b.Splittable || reply.Oversize || !refusedVaguely(reply) {
		return reply
	}
	// Limits are refused in more ways than any rule knows. It was one if the range's last block can be read alone.
	probe := *r
	probe.Confirm, probe.Span = call.ConfirmNever, 1
	last := r.Target.Number
	if r.Target.At != dialect.AtNumber {
		last = max(r.Target.First, router.Heads.Floor())
	}
	var err error
	if probe.Params, err = r.Method.WithRange(r.Params, last, last); err != nil {
		return reply
	}
	probe.Target = r.Method.Target(probe.Params)
	reply.Oversize = reads.Handle(ctx, call.One(&probe))[0].Err == nil
	if n := router.Pool.Named(reply.Endpoint); n != nil && reply.Oversize && r.Span > 0 {
		n.RangeLimit.Refused(r.Span)
	}
	return reply
}

// refusedVaguely reports a node's error that does not say what was wrong with the request.
func refusedVaguely(reply call.Reply) bool {
	_, fromNode := errors.AsType[rpc.Error](reply.Err)
	status, _ := errors.AsType[rpc.HTTPError](reply.Err)
	switch reply.Class {
	case rotation.Unrecognized, rotation.Answer:
		return !reply.Reverted
	case rotation.Server:
		return fromNode && status.StatusCode <= http.StatusInternalServerError || status.StatusCode/100 == 4
	}
	return false
}
