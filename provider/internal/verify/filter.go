package verify

import (
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// Filter is the addresses and topics of a read of logs. An empty set matches anything.
type Filter struct {
	addresses map[common.Address]bool
	topics    []map[common.Hash]bool
}

// ParseFilter reads the params of eth_getLogs. It returns false for a filter that nodes may read in different ways.
func ParseFilter(params []byte) (f Filter, ok bool) {
	object := jsonrpc.Param(params, 0)
	f.addresses = map[common.Address]bool{}
	for _, element := range oneOrMany(jsonrpc.Field(object, "address")) {
		var address common.Address
		if address.UnmarshalJSON(element) != nil {
			return f, false
		}
		f.addresses[address] = true
	}
	for _, position := range oneOrMany(jsonrpc.Field(object, "topics")) {
		choices := map[common.Hash]bool{}
		for _, element := range oneOrMany(position) {
			if jsonrpc.IsNull(element) {
				clear(choices)
				break
			}
			topic, ok := dialect.Hash(element)
			if !ok {
				return f, false
			}
			choices[topic] = true
		}
		f.topics = append(f.topics, choices)
	}
	return f, len(object) > 0 && object[0] == '{'
}

func oneOrMany(value []byte) [][]byte {
	if list, ok := jsonrpc.Elements(value); ok || jsonrpc.IsNull(value) {
		return list
	}
	return [][]byte{value}
}

// Selects reports whether go-ethereum would return the log, which needs a topic even where the filter allows any.
func (f Filter) Selects(log *types.Log) bool {
	return len(log.Topics) >= len(f.topics) && f.allows(log)
}

// allows reports whether any sound node might return the log.
func (f Filter) allows(log *types.Log) bool {
	if len(f.addresses) > 0 && !f.addresses[log.Address] {
		return false
	}
	for i, choices := range f.topics {
		if len(choices) > 0 && (i >= len(log.Topics) || !choices[log.Topics[i]]) {
			return false
		}
	}
	return true
}

// InBloom reports whether a block with that bloom may have a log that matches.
func (f Filter) InBloom(bloom types.Bloom) bool {
	absent := func(choices map[common.Hash]bool) bool { return !anyInBloom(bloom, choices) }
	return bloom != (types.Bloom{}) && anyInBloom(bloom, f.addresses) && !slices.ContainsFunc(f.topics, absent)
}

func anyInBloom[T interface {
	comparable
	Bytes() []byte
}](bloom types.Bloom, choices map[T]bool) bool {
	for choice := range choices {
		if bloom.Test(choice.Bytes()) {
			return true
		}
	}
	return len(choices) == 0
}
