// Package follow keeps up with the head of a chain, for any number of cursors
// that each walk it at their own pace, through gaps and reorgs.
//
// A stream of heads only makes that prompt. What a cursor yields is always
// linked by parent hashes, so no lost or false notification can harm it.
package follow

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/background"
)

// Block is a block with the hash that the node gave it, which on some chains cannot be recomputed.
type Block struct {
	Number       uint64
	Hash, Parent common.Hash
	Transactions []common.Hash // nil if the node did not list them
	Bloom        types.Bloom
	ReceiptsRoot common.Hash // zero if the node did not give it
	GasUsed      uint64
	JSON         []byte
}

// Empty reports a block whose header shows in every way that nothing happened in it.
// Some chains give every block the empty root, and others an empty bloom.
func (b *Block) Empty() bool {
	return b.ReceiptsRoot == types.EmptyReceiptsHash && b.GasUsed == 0 && b.Bloom == (types.Bloom{}) && len(b.Transactions) == 0
}

// Chain is where blocks come from. One that it lacks is ethereum.NotFound.
type Chain interface {
	Latest(context.Context) (*Block, error)
	At(ctx context.Context, tagOrNumber string) (*Block, error)
	ByHash(context.Context, common.Hash) (*Block, error)
	// ByNumber leaves out the blocks that it cannot read, as some chains skip numbers. It fails only if that is all of them.
	ByNumber(ctx context.Context, from, to uint64) ([]*Block, error)
}

// Listener is where notifications of new heads come from.
type Listener interface {
	// Listen subscribes to heads, and returns when that fails or ctx ends.
	// OnHead reports whether it took the block for the chain's new head. It takes none that is not sound.
	Listen(ctx context.Context, onHead func(b *Block, sound bool) bool)
}

// ErrStalled is the cause with which Listen's context ends when the chain has moved on without it.
var ErrStalled = errors.New("its subscription has stopped notifying")

// stallGrace is how long a stream may be behind a poll.
const stallGrace = time.Second

// Follower runs while it has cursors.
type Follower struct {
	group    *background.Group
	chain    Chain
	listener Listener
	pace     func() time.Duration // the time between blocks, or 0
	known    *lru.Cache[common.Hash, *Block]
	pollNow  chan struct{}

	mu      sync.Mutex
	cursors int
	stop    context.CancelFunc
	head    *Block
	headAt  time.Time
	moved   chan struct{} // closed, and replaced, when head changes
	stream  *stream       // nil unless one is open or opening
}

// stream is one subscription to new heads.
type stream struct {
	end      context.CancelCauseFunc
	heard    uint64 // its highest block; 0 until its first
	missed   uint64 // a block that a poll found first
	missedAt time.Time
	polled   bool // a poll has found a new block since it began to open
}

// New returns a Follower whose work runs in group.
func New(group *background.Group, chain Chain, listener Listener, pace func() time.Duration) *Follower {
	return &Follower{
		group:    group,
		chain:    chain,
		listener: listener,
		pace:     pace,
		known:    lru.NewCache[common.Hash, *Block](4 * stride),
		pollNow:  make(chan struct{}, 1),
		moved:    make(chan struct{}),
	}
}

func (f *Follower) join(head *Block) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cursors++
	if f.cursors == 1 {
		var ctx context.Context
		ctx, f.stop = context.WithCancel(f.group.Context())
		f.head = nil
		f.group.Go(func() { f.poll(ctx) })
		f.group.Go(func() { f.listen(ctx) })
	}
	if f.head == nil || head.Number > f.head.Number {
		f.publish(head)
	}
}

func (f *Follower) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cursors--
	if f.cursors == 0 {
		f.stop()
		f.known.Purge()
	}
}

// publish makes b the head. The caller holds mu.
func (f *Follower) publish(b *Block) {
	f.head, f.headAt = b, time.Now()
	f.known.Add(b.Hash, b)
	close(f.moved)
	f.moved = make(chan struct{})
}

func (f *Follower) newest() (*Block, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.head, f.moved
}

// Refresh asks for a poll now.
func (f *Follower) Refresh() {
	background.Wake(f.pollNow)
}

const minPollGap = 20 * time.Millisecond

func (f *Follower) poll(ctx context.Context) {
	for polledAt := time.Now(); background.Sleep(ctx, minPollGap); {
		if wait := time.Until(f.nextPoll(polledAt)); wait > 0 {
			timer := time.NewTimer(wait)
			select {
			case <-timer.C:
				continue // a notification may have put the poll off
			case <-f.pollNow:
			case <-ctx.Done():
			}
			timer.Stop()
		}
		was, _ := f.newest()
		b, err := f.chain.Latest(ctx)
		polledAt = time.Now()
		if err == nil {
			f.polled(was, b)
		}
	}
}

// nextPoll is a little before the next block is due, and then more and more
// rarely while it is late. Beside a stream that works, polls only watch for a stall.
func (f *Follower) nextPoll(last time.Time) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	pace := min(f.pace(), 12*time.Second)
	due, gap := f.headAt.Add(pace*7/8), min(max(last.Sub(f.headAt.Add(pace))/4, pace/4), max(pace/2, time.Second))
	if pace == 0 {
		gap = max(gap, 100*time.Millisecond)
	}
	if s := f.stream; s != nil && s.heard > 0 && s.heard >= s.missed {
		quiet := max(2*pace, time.Second)
		due, gap = f.headAt.Add(quiet), max(quiet, min(last.Sub(f.headAt)/4, 15*time.Second))
	}
	if again := last.Add(gap); again.After(due) {
		return again
	}
	return due
}

// polled takes in the answer to a poll that began when the head was was.
func (f *Follower) polled(was, b *Block) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b.Hash != f.head.Hash && (f.head == was || b.Number > f.head.Number) {
		f.publish(b)
	}
	switch s := f.stream; {
	case s == nil:
	case s.heard < s.missed && time.Since(s.missedAt) >= stallGrace:
		s.end(ErrStalled)
	case s.heard < s.missed || b.Number <= max(s.heard, was.Number):
	case s.heard == 0 && !s.polled:
		s.polled = true // this block may be older than the subscription
	default:
		s.missed, s.missedAt = b.Number, time.Now()
	}
}

func (f *Follower) listen(ctx context.Context) {
	const firstPause, maxPause = 100 * time.Millisecond, 30 * time.Second
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		listening, end := context.WithCancelCause(ctx)
		s, start := &stream{end: end}, time.Now()
		f.setStream(nil, s)
		f.listener.Listen(listening, func(b *Block, sound bool) bool { return f.heard(s, b, sound) })
		end(nil)
		if f.setStream(s, nil) > 0 {
			f.Refresh()
			if time.Since(start) > 10*firstPause {
				pause = firstPause
			}
		}
		if !background.Sleep(ctx, pause-rand.N(pause/3)) {
			return
		}
	}
}

// setStream returns what the old stream had heard.
func (f *Follower) setStream(old, s *stream) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if old == nil || f.stream == old {
		f.stream = s
	}
	if old == nil {
		return 0
	}
	return old.heard
}

// heard makes a notified block the head only if it is sound, and its parent is the head. Any other causes a poll.
func (f *Follower) heard(s *stream, b *Block, sound bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	s.heard = max(s.heard, b.Number)
	extends := sound && b.Parent == f.head.Hash && b.Number == f.head.Number+1
	if extends {
		f.publish(b)
	} else if b.Hash != f.head.Hash {
		f.Refresh()
	}
	return extends
}
