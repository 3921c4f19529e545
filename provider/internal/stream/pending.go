package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"
	"github.com/ethereum/go-ethereum/event"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/chain"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// A reader may be so many transactions behind, and so many bytes of them.
	maxPendingBacklog, maxPendingBytes = 16_384, 64 << 20
	// rememberedPending is how many hashes are kept, so that none is delivered twice.
	rememberedPending = 65_536
)

// Pending is one subscription to pending transactions, which any number of readers share. It runs while it has readers.
type Pending struct {
	Listener *chain.Listener
	Group    *background.Group
	Params   string // of eth_subscribe

	starting background.Single[error]

	mu      sync.Mutex
	readers map[*pendingReader]struct{}
	stop    context.CancelFunc // nil unless it is running
	seen    lru.BasicLRU[common.Hash, struct{}]
}

type pendingReader struct {
	backlog chan []byte // closed if it overflows
	bytes   atomic.Int64
	lost    chan struct{} // signalled when the subscription cannot be renewed
}

// OnLoss says what a reader does while no endpoint takes the subscription.
type OnLoss bool

// The choices.
const (
	KeepWaiting OnLoss = false
	End         OnLoss = true
)

var errLost = errors.New("the subscription to pending transactions was lost, and no endpoint takes it again")

// SubscribePending sends each notification that decode takes.
func SubscribePending[T any](ctx context.Context, p *Pending, onLoss OnLoss, ch chan<- T, decode func(result []byte) (T, bool)) (ethereum.Subscription, error) {
	if ch == nil {
		return nil, errNilChannel
	}
	reader := p.join()
	if err, ok := p.starting.Do(ctx, p.Group, p.start); !ok || err != nil {
		p.leave(reader)
		return nil, cmp.Or(err, ctx.Err())
	}
	return event.NewSubscription(func(quit <-chan struct{}) error {
		defer p.leave(reader)
		var item T
		for in, out := reader.backlog, chan<- T(nil); ; {
			select {
			case result, open := <-in:
				if !open {
					return rpc.ErrSubscriptionQueueOverflow
				}
				reader.bytes.Add(-int64(len(result)))
				if decoded, ok := decode(result); ok {
					item, in, out = decoded, nil, ch
				}
			case out <- item:
				in, out = reader.backlog, nil
			case <-reader.lost:
				if onLoss == End {
					return errLost
				}
			case <-quit:
				return nil
			case <-p.Group.Context().Done():
				return rotation.ErrClosed
			}
		}
	}), nil
}

func (p *Pending) join() *pendingReader {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.readers == nil {
		p.readers, p.seen = map[*pendingReader]struct{}{}, lru.NewBasicLRU[common.Hash, struct{}](rememberedPending)
	}
	reader := &pendingReader{backlog: make(chan []byte, maxPendingBacklog), lost: make(chan struct{}, 1)}
	p.readers[reader] = struct{}{}
	return reader
}

func (p *Pending) leave(reader *pendingReader) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.readers, reader)
	p.stopIfUnread()
}

// stopIfUnread ends the subscription once it has no readers. The caller holds mu.
func (p *Pending) stopIfUnread() {
	if len(p.readers) == 0 && p.stop != nil {
		p.stop()
		p.stop = nil
		p.seen.Purge()
	}
}

// start subscribes, unless that has been done.
func (p *Pending) start() error {
	p.mu.Lock()
	running := p.stop != nil
	p.mu.Unlock()
	if running {
		return nil
	}
	ctx, stop := context.WithCancel(p.Group.Context())
	wait, err := p.Listener.Subscribe(ctx, p.Params, p.notify)
	if err != nil {
		stop()
		return err
	}
	if !p.Group.Go(func() { p.keepUp(ctx, wait) }) {
		wait(ctx) // which has ended, so this only closes the socket
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop = stop
	p.stopIfUnread()
	return nil
}

// keepUp subscribes again whenever the subscription is lost.
func (p *Pending) keepUp(ctx context.Context, wait func(context.Context)) {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		if start := time.Now(); wait != nil {
			wait(ctx)
			if time.Since(start) > maxPause {
				pause = firstPause
			}
		}
		if !background.Sleep(ctx, pause) {
			return
		}
		wait, _ = p.Listener.Subscribe(ctx, p.Params, p.notify) // the rotor logs why an endpoint fails
		if wait == nil {
			p.reportLoss()
		}
	}
}

func (p *Pending) reportLoss() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for reader := range p.readers {
		background.Wake(reader.lost)
	}
}

func (p *Pending) notify(_ *node.Node, result []byte) {
	hash, ok := dialect.Hash(result)
	if !ok {
		hash, ok = dialect.Hash(jsonrpc.Field(result, "hash"))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !ok || p.seen.Contains(hash) {
		return
	}
	p.seen.Add(hash, struct{}{})
	for reader := range p.readers {
		if len(reader.backlog) < maxPendingBacklog && reader.bytes.Add(int64(len(result))) <= maxPendingBytes {
			reader.backlog <- result
		} else {
			close(reader.backlog)
			delete(p.readers, reader)
		}
	}
}
