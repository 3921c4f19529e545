// Package dialect holds what differs between families of chains, as tables:
// what each method does, and what each kind of error means.
package dialect

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// Dialect describes one family of chains.
type Dialect struct {
	Name       string
	methods    map[string]*Method
	rules      []rule
	privileged *regexp.Regexp

	// Identity and Head ask an endpoint for its chain and its newest block, and HeadTime when that was made.
	Identity Query[string]
	Head     Query[uint64]
	HeadTime func(head uint64) Query[time.Time]
	// Find gives the reads that can show a write to have arrived, or none if the id cannot be one.
	Find func(id string) []Query[bool]
	// Header fetches a block by its number or tag. Without it, reads cannot be pinned to a block.
	Header string
}

// All lists the dialects, in the order in which to try them on an unknown endpoint.
var All = []*Dialect{Ethereum, Solana, CometBFT}

// Named returns the dialect of that name, or nil.
func Named(name string) *Dialect {
	if i := slices.IndexFunc(All, func(d *Dialect) bool { return d.Name == name }); i >= 0 {
		return All[i]
	}
	return nil
}

// Of returns the dialect that lists a method, or nil.
func Of(method string) *Dialect {
	if i := slices.IndexFunc(All, func(d *Dialect) bool { return d.methods[method] != nil }); i >= 0 {
		return All[i]
	}
	return nil
}

// Privileged reports a method that signs with a node's keys, or administers it.
func (d *Dialect) Privileged(name string) bool {
	m, _ := d.Method(name)
	return m.Access == Write && d.privileged.MatchString(name)
}

var subscribing = regexp.MustCompile(`^(eth_(un)?subscribe|[a-zA-Z]+(S|Uns)ubscribe|(un)?subscribe(_all)?)$`)

// Subscribes reports a method that needs a WebSocket of the caller's own.
func (*Dialect) Subscribes(name string) bool {
	return strings.Contains(name, "ubscribe") && subscribing.MatchString(name)
}

// Query is a read that the client makes for itself, and the way to understand its result.
type Query[T any] struct {
	Method, Params string
	Read           func(result []byte) (T, bool)
}

// table turns rows, each with the names that share it, into a method table.
func table(rows map[*Method]string) map[string]*Method {
	methods := map[string]*Method{}
	for row, names := range rows {
		for name := range strings.FieldsSeq(names) {
			methods[name] = row
		}
	}
	return methods
}

// Access says how freely a method may be sent.
type Access uint8

// The kinds of access. The zero value is the safe one.
const (
	Write     Access = iota // at most once
	Read                    // anywhere, any number of times
	PoolRead                // a read of one node's own state: never hedged
	FilterNew               // makes a filter on one node
	FilterUse               // goes to that node, once
)

// Null says what a null result means.
type Null uint8

// The meanings of null.
const (
	NullIsAnswer  Null = iota // it is returned as it came
	NullIsFault               // a working node never says it
	NullIsMissing             // another node may know better
)

// Shape is the kind of value that a method returns, which decides how its results are checked.
type Shape uint8

// The shapes of results.
const (
	ShapeUnknown Shape = iota
	ShapeQuantity
	ShapeData
	ShapeBlock
	ShapeTransaction
	ShapeReceipt
	ShapeReceipts
	ShapeLogs
)

// Method is everything that depends on a method's name.
type Method struct {
	Access Access
	// Heavy selects the longer timeouts.
	Heavy bool
	// Cheap says that a node does little, and always as much, for a recent block, so that calls can share a batch.
	Cheap bool
	// Tiny says that its result is a few bytes, where its Shape does not.
	Tiny bool
	// Runs says that its first parameter is a message to a contract, whose cost only a clock can tell.
	Runs bool
	// Message says that its first parameter is a message, with its bytes as "input" or "data".
	Message bool
	Null    Null
	Shape   Shape
	// Failure, if set, finds a node's own failure that comes inside a result.
	Failure func(result []byte) *jsonrpc.Error
	// Block is the position of the block parameter, counted from 1, or 0.
	Block int
	// Named is that parameter's name, where they can go by name.
	Named string
	// Decimal says that it is written in decimal, with 0 for the newest.
	Decimal bool
	// Range says that this parameter is a log filter, with a range of blocks.
	Range bool
	// Splits says that its results for the parts of a range, one after another, are its result for the whole.
	Splits bool
	// State says that the method needs the state at its block, which pruned nodes drop.
	State bool
	// Latest says that it reads the newest block without naming one.
	Latest bool
	// Shows finds the number of a block that the result proves the node to have.
	Shows func(result []byte) (uint64, bool)
	// ByHash says that its first parameter is a transaction's hash.
	ByHash bool
	// Nonce says that it gives the next nonce of the account in its first parameter.
	Nonce bool
	// Write is set if it carries a signed transaction.
	Write *Writing
}

// Small reports a method whose result is a number or a hash, and whose errors hold no contract's data.
func (m *Method) Small() bool {
	return m.Tiny || m.Shape == ShapeQuantity && !m.Message
}

// Writing describes a method that carries a signed transaction.
type Writing struct {
	// Signed reads the transaction, and returns nil if there is none.
	Signed func(params []byte) *Signed
	// Names finds the transaction's id in a result.
	Names func(result []byte) string
	// Result makes the result of a send that is known to have arrived. A method that waits for the block has none.
	Result func(id string) []byte
	// Refusal, if set, finds a refusal that comes as a result.
	Refusal func(result []byte) *jsonrpc.Error
}

func quoted(id string) []byte { return []byte(`"` + id + `"`) }

var unlisted = &Method{Access: Write}

// Method returns a method's row. One that has none is a write.
func (d *Dialect) Method(name string) (m *Method, listed bool) {
	if m, ok := d.methods[name]; ok {
		return m, true
	}
	return unlisted, false
}

// WithReads returns the dialect with more methods that are safe to repeat.
func (d *Dialect) WithReads(names []string) (*Dialect, error) {
	if len(names) == 0 {
		return d, nil
	}
	extended := *d
	extended.methods = maps.Clone(d.methods)
	for _, name := range names {
		switch m, listed := d.Method(name); {
		case name == "":
			return nil, errors.New("a method's name is empty")
		case !listed:
			extended.methods[name] = plain
		case m.Access != Read && m.Access != PoolRead:
			return nil, fmt.Errorf("%s is not safe to repeat", name)
		}
	}
	return &extended, nil
}
