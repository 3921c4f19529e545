package provider

import (
	"context"
	"errors"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

type filterArg struct {
	Addresses []common.Address `json:"address,omitempty"`
	Topics    [][]common.Hash  `json:"topics,omitzero"`
	BlockHash *common.Hash     `json:"blockHash,omitzero"`
	FromBlock string           `json:"fromBlock,omitzero"`
	ToBlock   string           `json:"toBlock,omitzero"`
}

func queryArg(q ethereum.FilterQuery) (filterArg, error) {
	arg := filterArg{Addresses: q.Addresses, Topics: q.Topics, BlockHash: q.BlockHash}
	switch {
	case q.BlockHash != nil && (q.FromBlock != nil || q.ToBlock != nil):
		return arg, errors.New("cannot specify both BlockHash and FromBlock/ToBlock")
	case q.BlockHash != nil:
	case q.FromBlock == nil:
		arg.FromBlock, arg.ToBlock = "0x0", blockArg(q.ToBlock)
	default:
		arg.FromBlock, arg.ToBlock = blockArg(q.FromBlock), blockArg(q.ToBlock)
	}
	return arg, nil
}

// FilterLogs returns the logs that match.
func (c *Client) FilterLogs(ctx context.Context, q ethereum.FilterQuery) ([]types.Log, error) {
	arg, err := queryArg(q)
	if err != nil {
		return nil, err
	}
	return logsShape.get(ctx, c, "eth_getLogs", arg)
}
