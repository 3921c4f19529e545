package node

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// Billed is the calls of one method that an endpoint was sent.
type Billed struct {
	Method string
	Calls  uint64
	Checks uint64 // those of the Calls that the client made for itself
}

// Bill counts the calls that were sent to an endpoint. It is safe for concurrent use.
type Bill struct {
	methods sync.Map // of *billLine, by name
}

type billLine struct{ calls, checks atomic.Uint64 }

func (b *Bill) add(d *dialect.Dialect, requests []*call.Request) {
	var line *billLine
	for i, r := range requests {
		if i == 0 || r.Name != requests[i-1].Name {
			line = b.lineOf(d, r.Name)
		}
		line.calls.Add(1)
		if r.Check {
			line.checks.Add(1)
		}
	}
}

func (b *Bill) lineOf(d *dialect.Dialect, method string) *billLine {
	line, ok := b.methods.Load(method)
	if ok {
		return line.(*billLine)
	}
	if _, listed := d.Method(method); !listed && method != "eth_subscribe" { // callers' own names have no bound
		method = "other"
	}
	line, _ = b.methods.LoadOrStore(method, new(billLine))
	return line.(*billLine)
}

// List returns the counts, in the order of the methods' names.
func (b *Bill) List() []Billed {
	var list []Billed
	for method, line := range b.methods.Range {
		checks := line.(*billLine).checks.Load() // first, so that it is never above the calls
		list = append(list, Billed{Method: method.(string), Calls: line.(*billLine).calls.Load(), Checks: checks})
	}
	slices.SortFunc(list, func(a, b Billed) int { return cmp.Compare(a.Method, b.Method) })
	return list
}
