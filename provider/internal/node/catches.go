package node

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/verify"
)

const (
	// distrustFor is how long an endpoint that was caught is the last choice for that shape of result.
	distrustFor = 5 * time.Minute
	// logEvery spaces the log lines about one check.
	logEvery = time.Minute
)

// Catch is the times that an endpoint was found to be wrong in one way.
type Catch struct {
	Check  string
	Count  uint64
	Last   time.Time
	Detail string // of the last time
}

// Catches is an endpoint's record of wrong answers. It is safe for concurrent use.
type Catches struct {
	logger          zerolog.Logger
	distrustedUntil [dialect.ShapeLogs + 1]atomic.Int64 // in Unix seconds, or 0

	mu       sync.Mutex
	list     []Catch
	loggedAt []time.Time // for each of list
}

// Add records a wrong answer, and makes the endpoint the last choice for results of that shape.
func (c *Catches) Add(shape dialect.Shape, check verify.Check, detail string) {
	now := time.Now()
	if shape != dialect.ShapeUnknown {
		c.distrustedUntil[shape].Store(now.Add(distrustFor).Unix())
	}
	c.mu.Lock()
	at := slices.IndexFunc(c.list, func(known Catch) bool { return known.Check == check.String() })
	if at < 0 {
		at = len(c.list)
		c.list, c.loggedAt = append(c.list, Catch{}), append(c.loggedAt, time.Time{})
	}
	count := c.list[at].Count + 1
	c.list[at] = Catch{Check: check.String(), Count: count, Last: now, Detail: detail}
	due := now.Sub(c.loggedAt[at]) >= logEvery
	if due {
		c.loggedAt[at] = now
	}
	c.mu.Unlock()
	if due {
		c.logger.Warn().Stringer("check", check).Str("detail", detail).Uint64("count", count).Msg("endpoint gave a wrong answer")
	}
}

// Distrusts reports whether the endpoint has lately been wrong with a result of that shape.
func (c *Catches) Distrusts(shape dialect.Shape) bool {
	until := c.distrustedUntil[shape].Load()
	return until != 0 && time.Now().Unix() < until
}

// List returns a copy of the record.
func (c *Catches) List() []Catch {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.list)
}
