package verify

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/lru"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

const (
	// waiverLength is how long a check is waived, unless a reply passes it first.
	waiverLength = 10 * time.Minute
	// disputeLength is how long a failure waits for other endpoints' replies to the same request.
	disputeLength = 2 * time.Minute
	maxDisputes   = 1024
)

// Quirks tells a chain's quirk from an endpoint's fault. An excusable violation is the chain's if
// enough endpoints give it for the same request, and the endpoint's if another passes. It is safe for concurrent use.
type Quirks struct {
	records [dialect.ShapeLogs + 1][checkCount]record
	open    atomic.Bool // disputes is not empty
	seed    maphash.Seed

	mu       sync.Mutex
	disputes lru.BasicLRU[uint64, []Failure] // by request
	lastAt   time.Time                       // of the latest failure
}

// record is what is known of one check, for one shape of result.
type record struct {
	hasPassed   atomic.Bool
	waivedUntil atomic.Int64 // in Unix seconds, or 0
}

// Failure is an excusable violation by one endpoint.
type Failure struct {
	Violation
	Endpoint string
	block    common.Hash
}

// NewQuirks returns a Quirks that knows of none.
func NewQuirks() *Quirks {
	return &Quirks{seed: maphash.MakeSeed(), disputes: lru.NewBasicLRU[uint64, []Failure](maxDisputes)}
}

func (q *Quirks) keyOf(r *call.Request) uint64 {
	return maphash.String(q.seed, r.Name) ^ maphash.Bytes(q.seed, r.Params)
}

// Waived reports whether a check is now taken not to hold on this chain.
func (q *Quirks) Waived(shape dialect.Shape, c Check) bool {
	return time.Now().Unix() < q.records[shape][c].waivedUntil.Load()
}

// Failed records an excusable violation, and reports whether it is the chain's quirk. That takes
// the same violation from need endpoints. If need is 1 and the check has held before, it takes two replies.
func (q *Quirks) Failed(r *call.Request, report *Report, v Violation, endpoint string, need int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	key := q.keyOf(r)
	failures, _ := q.disputes.Get(key)
	same := func(f Failure) bool { return f.Check == v.Check && f.Endpoint == endpoint }
	repeated := slices.ContainsFunc(failures, same)
	if !repeated {
		failures = append(failures, Failure{v, endpoint, report.Block})
	}
	agreeing := 0
	for _, f := range failures {
		if f.Check == v.Check {
			agreeing++
		}
	}
	q.disputes.Add(key, failures)
	q.lastAt = time.Now()
	q.open.Store(true)

	record := &q.records[r.Method.Shape][v.Check]
	if agreeing < need || agreeing == 1 && !repeated && record.hasPassed.Load() {
		return false
	}
	record.waivedUntil.Store(time.Now().Add(waiverLength).Unix())
	q.disputes.Remove(key) // nobody was at fault
	return true
}

// Passed records the checks that a reply has passed. If it has passed all, Passed
// returns the earlier failures for the same request, which were then their endpoints' faults.
func (q *Quirks) Passed(r *call.Request, report *Report) []Failure {
	for c := range checkCount {
		if record := &q.records[r.Method.Shape][c]; report.Passed(c) && (!record.hasPassed.Load() || record.waivedUntil.Load() != 0) {
			record.hasPassed.Store(true)
			record.waivedUntil.Store(0)
		}
	}
	if !q.open.Load() || len(report.Violations) > 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.lastAt) > disputeLength {
		q.disputes.Purge()
	}
	key := q.keyOf(r)
	failures, _ := q.disputes.Peek(key)
	q.disputes.Remove(key)
	q.open.Store(q.disputes.Len() > 0)
	// The newest block may have changed meanwhile, and on some chains only some blocks fail a check.
	return slices.DeleteFunc(failures, func(f Failure) bool { return r.FollowsHead() && f.block != report.Block })
}
