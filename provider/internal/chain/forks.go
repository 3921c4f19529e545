package chain

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/heads"
	"github.com/rpcrotor/rpcrotor/provider/internal/node"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	// Fewer than minVoters can disagree, and cannot outvote each other.
	minVoters, maxVoters = 3, 5
	// voteTimeout bounds the wait for endpoints that are slow to vote.
	voteTimeout = time.Second
	// A vote is due after voteGap and so many reads, or after quietVoteGap.
	voteGap, readsPerVote = 4 * time.Second, 48
	quietVoteGap          = 5 * time.Minute
	// urgentVoteGap applies while there is a reason to doubt.
	urgentVoteGap = time.Second
)

// Forks finds the endpoints that are on a minority fork, by comparing their hashes of one block.
// Only reads start its votes, so an idle client sends none. It is safe for concurrent use.
type Forks struct {
	pool     *node.Pool
	heads    *heads.Tracker
	identity *Identity
	group    *background.Group

	reads   atomic.Int64 // since the last routine vote
	votedAt atomic.Int64 // when that began, in Unix nanoseconds; 0 before the first
	doubt   atomic.Bool  // an endpoint is set aside as forked
	started atomic.Bool  // the first routine vote has been decided

	mu      sync.Mutex
	routine *vote                            // the latest routine vote
	byHash  lru.BasicLRU[common.Hash, *vote] // the votes on blocks that receipts have named
}

// vote is one comparison of the endpoints' hashes at a height.
type vote struct {
	decided chan struct{} // closed once winner is set, or is known to stay zero
	winner  common.Hash   // the hash that most gave
}

// NewForks returns a Forks whose votes run in group.
func NewForks(pool *node.Pool, tracker *heads.Tracker, identity *Identity, group *background.Group) *Forks {
	const remembered = 256
	return &Forks{pool: pool, heads: tracker, identity: identity, group: group, byHash: lru.NewBasicLRU[common.Hash, *vote](remembered)}
}

// Reset forgets which endpoints are forked, for a new list whose majority may differ.
func (f *Forks) Reset() {
	for _, n := range f.pool.Nodes() {
		f.heads.SetForked(&n.Head, false)
	}
	f.started.Store(false)
	f.votedAt.Store(0)
}

// Tick counts a read that n has answered, and starts a vote if one is due. It waits only for the client's first vote.
func (f *Forks) Tick(ctx context.Context, n *node.Node) {
	if len(f.pool.Nodes()) < minVoters {
		return
	}
	reads := f.reads.Add(1)
	since := time.Since(time.Unix(0, f.votedAt.Load()))
	if since >= quietVoteGap || since >= voteGap && reads >= readsPerVote || since >= urgentVoteGap && f.doubt.Load() {
		f.startRoutine(n)
	}
	if !f.started.Load() && f.waitFor(ctx, f.latestRoutine()) {
		f.started.Store(true)
	}
}

// Confirms reports whether a receipt from n may be believed: false if most endpoints have another block at its height.
func (f *Forks) Confirms(ctx context.Context, n *node.Node, number uint64, hash common.Hash) bool {
	const recent = 256 // a fork that began earlier shows in routine votes
	if len(f.pool.Nodes()) < minVoters || number+recent < f.heads.Tip() {
		return true
	}
	f.mu.Lock()
	v, ok := f.byHash.Get(hash)
	if !ok {
		v = f.start(number, map[*node.Node]common.Hash{n: hash})
		f.byHash.Add(hash, v)
	}
	f.mu.Unlock()
	if !f.waitFor(ctx, v) {
		return false
	}
	if v.winner == hash {
		return true
	}
	f.mu.Lock()
	f.byHash.Remove(hash) // the next vote may go another way
	f.mu.Unlock()
	if v.winner != (common.Hash{}) {
		return false
	}
	// The others lack the block. They may be a moment late, or n may be ahead on a fork, which a lower block shows.
	f.startRoutine(n)
	return f.waitFor(ctx, f.latestRoutine())
}

func (f *Forks) waitFor(ctx context.Context, v *vote) bool {
	select {
	case <-v.decided:
		return true
	case <-ctx.Done():
		return false
	}
}

func (f *Forks) latestRoutine() *vote {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.routine
}

// startRoutine starts a vote on a block that n and most others have, unless one has just begun.
func (f *Forks) startRoutine(n *node.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(time.Unix(0, f.votedAt.Load())) < urgentVoteGap {
		return
	}
	f.votedAt.Store(time.Now().UnixNano())
	f.reads.Store(0)
	height := n.Head.Head()
	var known []uint64
	for _, voter := range f.voters() {
		if head := voter.Head.Head(); head > 0 {
			known = append(known, head)
		}
	}
	if len(known) > 0 {
		slices.Sort(known)
		height = min(height, known[(len(known)-1)/2])
	}
	f.routine = f.start(height, map[*node.Node]common.Hash{})
}

// voters lists the endpoints in service, best first. Those that are set aside as forked come first, so that they can return.
func (f *Forks) voters() []*node.Node {
	nodes := f.pool.Usable(func(n *node.Node) rotation.Rank {
		switch {
		case n.WriteOnly:
			return rotation.Ineligible
		case n.Head.Forked():
			return rotation.Preferred
		}
		return node.FreshFirst(n)
	})
	return nodes[:min(len(nodes), maxVoters)]
}

// start begins a vote at a height, with the ballots that are known already.
func (f *Forks) start(number uint64, ballots map[*node.Node]common.Hash) *vote {
	v := &vote{decided: make(chan struct{})}
	decide := sync.OnceFunc(func() {
		v.winner = majority(ballots, len(ballots))
		f.judge(ballots, v.winner)
		close(v.decided)
	})
	started := f.group.Go(func() {
		defer decide()
		voters := f.voters()
		if len(voters) < minVoters {
			return
		}
		alreadyForked := slices.DeleteFunc(slices.Clone(voters), func(n *node.Node) bool { return !n.Head.Forked() })
		// A costly tier is asked only to break a tie.
		cheap := node.CheapestTiers(slices.Clone(voters))
		f.collect(number, cheap, ballots, decide)
		if majority(ballots, len(ballots)) == (common.Hash{}) && len(ballots) > 1 {
			f.collect(number, slices.DeleteFunc(voters, func(n *node.Node) bool { return slices.Contains(cheap, n) }), ballots, func() {})
		}
		winner := majority(ballots, len(ballots))
		f.judge(ballots, winner)
		for _, n := range alreadyForked {
			// Once is no fault: an endpoint that is first to see a reorg is in the minority for a moment.
			if hash, voted := ballots[n]; voted && winner != (common.Hash{}) && hash != winner {
				n.Catches.Add(dialect.ShapeUnknown, verify.Fork, fmt.Sprintf("its block %d is %s, and most endpoints have %s", number, hash, winner))
			}
		}
	})
	if !started {
		decide()
	}
	return v
}

// collect adds the voters' ballots. It calls decide as soon as the rest can change nothing for the first voter, which is the one in use.
func (f *Forks) collect(number uint64, voters []*node.Node, ballots map[*node.Node]common.Hash, decide func()) {
	type ballot struct {
		voter *node.Node
		hash  common.Hash // zero if it gave none
	}
	ctx, cancel := context.WithTimeout(f.group.Context(), voteTimeout)
	defer cancel()
	cast := make(chan ballot, len(voters))
	asked := 0
	for _, n := range voters {
		if _, known := ballots[n]; known {
			continue
		}
		asked++
		go func() { cast <- ballot{n, f.ask(ctx, n, number)} }()
	}
	electorate := asked + len(ballots)
	for range asked {
		if b := <-cast; b.hash != (common.Hash{}) {
			ballots[b.voter] = b.hash
		}
		if _, voted := ballots[voters[0]]; voted && majority(ballots, electorate) != (common.Hash{}) {
			decide()
		}
	}
}

// ask returns the zero hash if n does not name the block.
func (f *Forks) ask(ctx context.Context, n *node.Node, number uint64) common.Hash {
	if f.identity.Verify(ctx, n).Class != rotation.OK {
		return common.Hash{}
	}
	hash, ok, _ := node.Check(ctx, n, hashAt(number))
	if !ok {
		return common.Hash{}
	}
	return hash
}

// judge sets aside the voters that were outvoted, and lets the others back.
func (f *Forks) judge(ballots map[*node.Node]common.Hash, winner common.Hash) {
	if winner == (common.Hash{}) {
		return
	}
	for n, hash := range ballots {
		f.heads.SetForked(&n.Head, hash != winner)
	}
	f.doubt.Store(slices.ContainsFunc(f.pool.Nodes(), func(n *node.Node) bool { return n.Head.Forked() }))
}

// majority returns the hash that at least two endpoints, and more than half of the electorate, gave. Otherwise it is zero.
func majority(ballots map[*node.Node]common.Hash, electorate int) common.Hash {
	counts := map[common.Hash]int{}
	for _, hash := range ballots {
		counts[hash]++
		if counts[hash] >= 2 && 2*counts[hash] > electorate {
			return hash
		}
	}
	return common.Hash{}
}
