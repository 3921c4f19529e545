package dialect

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// At says how a call names its block.
type At uint8

// The ways to name a block.
const (
	AtNone    At = iota // it names none
	AtLatest            // the newest
	AtPending           // the one that this node is building
	AtNumber            // Target.Number
	AtTag               // Target.Tag, such as "finalized"
	AtOther             // a hash, or the first block
)

// Target is the block that a call reads: for a range, its last.
type Target struct {
	At     At
	Number uint64
	Tag    string
	// First is the oldest block that it reads, if Numbered.
	First    uint64
	Numbered bool
	// Hash is set if the call names its block by one.
	Hash common.Hash
}

// AtBlock returns the Target of one numbered block.
func AtBlock(n uint64) Target { return Target{At: AtNumber, Number: n, First: n, Numbered: true} }

// Reversed reports a range that ends before it begins.
func (t Target) Reversed() bool { return t.At == AtNumber && t.First > t.Number }

// Target finds the block that a call reads.
func (m *Method) Target(params []byte) Target {
	switch {
	case m.Latest:
		return Target{At: AtLatest}
	case m.Block == 0:
		return Target{}
	}
	if m.Decimal {
		if n, _ := Decimal(param(params, m.Block, m.Named)); n > 0 {
			return AtBlock(n)
		}
		return Target{At: AtLatest}
	}
	if !m.Range {
		return targetOf(jsonrpc.Param(params, m.Block-1))
	}
	from, to := m.Ends(params)
	to.First, to.Numbered = from.First, from.Numbered
	return to
}

// param finds a parameter by its position, counted from 1, or by its name.
func param(params []byte, position int, name string) []byte {
	if jsontext.Value(params).Kind() == '{' {
		return jsonrpc.Field(params, name)
	}
	return jsonrpc.Param(params, position-1)
}

// Ends finds the first and last block of a range.
func (m *Method) Ends(params []byte) (from, to Target) {
	filter := jsonrpc.Param(params, m.Block-1)
	if hash := jsonrpc.Field(filter, "blockHash"); !jsonrpc.IsNull(hash) {
		return atHash(hash), atHash(hash)
	}
	return targetOf(jsonrpc.Field(filter, "fromBlock")), targetOf(jsonrpc.Field(filter, "toBlock"))
}

func targetOf(param []byte) Target {
	if len(param) > 0 && param[0] == '{' {
		number := jsonrpc.Field(param, "blockNumber")
		if jsonrpc.IsNull(number) {
			return atHash(jsonrpc.Field(param, "blockHash"))
		}
		param = number
	}
	switch string(param) {
	case "", "null", `"latest"`:
		return Target{At: AtLatest}
	case `"pending"`:
		return Target{At: AtPending}
	case `"safe"`, `"finalized"`:
		return Target{At: AtTag, Tag: jsonrpc.String(param)}
	case `"earliest"`:
		return Target{At: AtOther, Numbered: true}
	}
	const hashLength = len(`"0x"`) + 2*common.HashLength
	if n, ok := Quantity(param); ok && len(param) < hashLength {
		return AtBlock(n)
	}
	return atHash(param)
}

func atHash(value []byte) Target {
	hash, _ := Hash(value)
	return Target{At: AtOther, Hash: hash}
}

// Function names the contract and the function that a message runs, for a method that [Method.Runs] one.
func Function(params []byte) string {
	const selectorEnd = len(`"0x12345678`)
	message := jsonrpc.Param(params, 0)
	input := jsonrpc.Field(message, "input")
	if input == nil {
		input = jsonrpc.Field(message, "data")
	}
	return string(jsonrpc.Field(message, "to")) + string(input[:min(len(input), selectorEnd)])
}

func numberParam(n uint64) jsontext.Value {
	return jsontext.Value(strconv.Quote(hexutil.EncodeUint64(n)))
}

// WithBlock returns params with the call's block, or the last of its range, set to n.
func (m *Method) WithBlock(params []byte, n uint64) ([]byte, error) {
	if !m.Range {
		return jsonrpc.EditParam(params, m.Block-1, func(jsontext.Value) (jsontext.Value, error) { return numberParam(n), nil })
	}
	if from, to := m.Ends(params); from == to {
		return m.WithRange(params, n, n)
	}
	return m.editFilter(params, map[string]jsontext.Value{"toBlock": numberParam(n)})
}

// WithRange returns params with both ends of their range set.
func (m *Method) WithRange(params []byte, from, to uint64) ([]byte, error) {
	return m.editFilter(params, map[string]jsontext.Value{"fromBlock": numberParam(from), "toBlock": numberParam(to)})
}

func (m *Method) editFilter(params []byte, members map[string]jsontext.Value) ([]byte, error) {
	return jsonrpc.EditParam(params, m.Block-1, func(param jsontext.Value) (jsontext.Value, error) {
		filter := map[string]jsontext.Value{}
		if err := json.Unmarshal(param, &filter); err != nil || filter == nil {
			return nil, errors.New("the filter is not an object")
		}
		maps.Copy(filter, members)
		return json.Marshal(filter, json.Deterministic(true))
	})
}

// Quantity reads a hexadecimal number. It allows the leading zeros that some nodes write.
func Quantity(value []byte) (uint64, bool) {
	digits, ok := strings.CutPrefix(jsonrpc.String(value), "0x")
	n, err := strconv.ParseUint(digits, 16, 64)
	return n, ok && err == nil
}

// Decimal reads a decimal number, in quotes or not.
func Decimal(value []byte) (uint64, bool) {
	n, err := strconv.ParseUint(strings.Trim(string(value), `"`), 10, 63)
	if err != nil {
		return 0, false
	}
	return n, true
}

func unixTime(seconds uint64, ok bool) (time.Time, bool) {
	return time.Unix(int64(seconds), 0), ok && seconds > 0 && seconds < 1<<40
}

// Hash reads a hash.
func Hash(value []byte) (h common.Hash, ok bool) {
	if h.UnmarshalJSON(value) != nil {
		return common.Hash{}, false
	}
	return h, true
}

// WithData returns the params of a [Method.Message] with its "input" repeated as
// "data". Some nodes read only that member, and would run the message with no bytes.
func WithData(params []byte) []byte {
	message := jsonrpc.Param(params, 0)
	input := jsonrpc.Field(message, "input")
	if input == nil || jsonrpc.Field(message, "data") != nil {
		return params
	}
	opened := bytes.IndexByte(params, '{') + 1
	return slices.Concat(params[:opened], []byte(`"data":`), input, []byte(","), params[opened:])
}
