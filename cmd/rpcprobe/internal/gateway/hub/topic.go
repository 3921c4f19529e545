package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/rpc"
)

// Topic is what a watcher wants to be told of.
type Topic struct {
	kind kind
	// key is equal for topics that get the same.
	key string
	// For logs:
	query    ethereum.FilterQuery
	from, to uint64
}

type kind uint8

const (
	heads kind = iota
	blockHashes
	logs
	pendingHashes
	pendingBodies
)

// The topics that have no parameters.
var (
	Heads         = Topic{kind: heads, key: "heads"}
	BlockHashes   = Topic{kind: blockHashes, key: "block hashes"}
	PendingHashes = Topic{kind: pendingHashes, key: "pending hashes"}
	PendingBodies = Topic{kind: pendingBodies, key: "pending bodies"}
)

// source is one stream from the endpoints, which feeds any number of topics.
type source string

const (
	blocks           source = "blocks"
	poolHashes       source = "pending hashes"
	poolTransactions source = "pending transactions"
)

func (t Topic) source() source {
	switch t.kind {
	case pendingHashes:
		return poolHashes
	case pendingBodies:
		return poolTransactions
	default:
		return blocks
	}
}

// anyAddress is the width of a topic of logs that names none.
const anyAddress = math.MaxInt

// width counts the addresses whose logs it needs.
func (t Topic) width() int {
	if t.kind == logs && len(t.query.Addresses) == 0 {
		return anyAddress
	}
	return len(t.query.Addresses)
}

const maxFilterBytes = 128 << 10

// Logs returns the topic of a filter, as eth_newFilter takes it. An empty one matches every log.
func Logs(filter []byte) (Topic, error) {
	const maxTopics = 4
	var given struct {
		Address            choices[common.Address]
		Topics             []choices[common.Hash]
		FromBlock, ToBlock *rpc.BlockNumber
		BlockHash          *common.Hash
	}
	if len(filter) > maxFilterBytes {
		return Topic{}, fmt.Errorf("the filter is over the limit of %d KiB", maxFilterBytes>>10)
	}
	if err := json.Unmarshal(filter, &given); err != nil && len(filter) > 0 {
		return Topic{}, fmt.Errorf("the filter is not valid: %w", err)
	}
	t := Topic{kind: logs, query: ethereum.FilterQuery{Addresses: given.Address}, from: numberOr(given.FromBlock, 0), to: numberOr(given.ToBlock, math.MaxUint64)}
	for _, topic := range given.Topics {
		t.query.Topics = append(t.query.Topics, topic)
	}
	switch {
	case given.BlockHash != nil:
		return Topic{}, errors.New("a filter of new logs cannot have a blockHash")
	case len(given.Topics) > maxTopics:
		return Topic{}, errors.New("a filter has at most four topics")
	case t.from > t.to || !followsHead(given.FromBlock) || !followsHead(given.ToBlock):
		return Topic{}, errors.New("invalid block range params")
	}
	t.key = fmt.Sprintf("logs %d %d %x %x", t.from, t.to, t.query.Addresses, t.query.Topics)
	return t, nil
}

// followsHead is false for the tags that a node refuses in a filter, which gets each log as soon as it is mined.
func followsHead(block *rpc.BlockNumber) bool {
	return block == nil || !slices.Contains([]rpc.BlockNumber{rpc.SafeBlockNumber, rpc.FinalizedBlockNumber, rpc.PendingBlockNumber}, *block)
}

// numberOr returns open for a tag, or for no block.
func numberOr(block *rpc.BlockNumber, open uint64) uint64 {
	if block == nil || *block < 0 {
		return open
	}
	return uint64(*block)
}

// choices is one value, a list of them, or null for any.
type choices[T any] []T

func (c *choices[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = append(append([]byte("["), data...), ']')
	}
	var list []*T
	err := json.Unmarshal(data, &list)
	for _, item := range list {
		if item == nil {
			*c = nil
			break
		}
		*c = append(*c, *item)
	}
	return err
}
