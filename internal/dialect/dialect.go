// Package dialect holds what differs between families of chains, as tables:
// what each method does, and what each kind of error means.
package dialect

import (
	"errors"
	"fmt"
	"maps"
)

// Dialect describes one family of chains.
type Dialect struct {
	methods map[string]*Method
	rules   []rule

	// Identity and Head are the methods that name an endpoint's chain and its newest block.
	Identity, Head string
	// Header fetches a block by its number or tag.
	Header string
	// Find looks up a write by its hash.
	Find string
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

// Method is everything that depends on a method's name.
type Method struct {
	Access Access
	// Heavy selects the longer timeouts.
	Heavy bool
	// Cheap says that a node does little, and always as much, for a recent block, so that calls can share a batch.
	Cheap bool
	Null  Null
	// Block is the position of the block parameter, counted from 1, or 0.
	Block int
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
	// Signed says that its first parameter is a signed transaction.
	Signed bool
	// Sync says that it waits for the receipt, and returns that.
	Sync bool
}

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
