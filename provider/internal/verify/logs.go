package verify

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
)

// checkLogs returns the logs as a Go value, or nil.
func (r *Report) checkLogs(request *call.Request, result []byte, decoded any) any {
	logs, ok := decoded.([]types.Log)
	if !ok {
		var err error
		if logs, err = decode.LogsFormat.Decode(call.Success(result)); err != nil {
			r.doubt(Malformed, "go-ethereum cannot decode its logs")
			return nil
		}
	}
	if len(logs) == 0 || !r.checkBlocksOf(request.Target, logs) {
		return logs
	}
	filter, ok := ParseFilter(request.Params)
	if !ok {
		filter = Filter{}
	}
	wanted := func(log *types.Log) bool { return !log.Removed && filter.allows(log) }
	r.checkMatch(logs, wanted)
	r.checkOrder(logs)
	if len(r.Violations) > 0 {
		r.Repaired = repair(logs, result, wanted)
	}
	return logs
}

// checkBlocksOf verifies that the logs are from the blocks that were asked for, and from one branch.
func (r *Report) checkBlocksOf(target dialect.Target, logs []types.Log) bool {
	for i := range logs {
		log := &logs[i]
		switch {
		case target.Hash != (common.Hash{}) && log.BlockHash != target.Hash:
			r.reject(WrongBlock, "a log of block %s came for block %s", log.BlockHash, target.Hash)
		case log.BlockHash == (common.Hash{}) && log.BlockNumber == 0, log.Removed: // it is pending, or has left the chain
			continue
		case target.Numbered && log.BlockNumber < target.First, target.At == dialect.AtNumber && log.BlockNumber > target.Number:
			r.reject(WrongBlock, "a log of block %d is outside the range", log.BlockNumber)
		case i > 0 && !logs[i-1].Removed && logs[i-1].BlockNumber == log.BlockNumber && logs[i-1].BlockHash != log.BlockHash:
			r.reject(WrongBlock, "it has logs of two blocks of number %d", log.BlockNumber)
		default:
			continue
		}
		return false
	}
	return true
}

func (r *Report) checkMatch(logs []types.Log, wanted func(*types.Log) bool) {
	for i := range logs {
		if !wanted(&logs[i]) {
			r.doubt(UnmatchedLogs, "a log of transaction %s does not match the filter, or is marked as removed", logs[i].TxHash)
			return
		}
	}
	r.pass(UnmatchedLogs)
}

func (r *Report) checkOrder(logs []types.Log) {
	for i := 1; i < len(logs); i++ {
		before, log := &logs[i-1], &logs[i]
		pending := log.BlockHash == (common.Hash{})
		if !pending && cmp.Or(cmp.Compare(before.BlockNumber, log.BlockNumber), cmp.Compare(before.Index, log.Index)) >= 0 {
			r.doubt(LogOrder, "log %d of block %d comes after log %d of block %d", log.Index, log.BlockNumber, before.Index, before.BlockNumber)
			return
		}
	}
	if len(logs) > 1 {
		r.pass(LogOrder)
	}
}

// repair returns the wanted logs of a result, once each and in order. Some nodes count
// logIndex from zero in each transaction, so it orders by transaction first, and drops only exact repeats.
func repair(logs []types.Log, result []byte, wanted func(*types.Log) bool) []byte {
	elements, _ := jsonrpc.Elements(result)
	var kept []int
	for i := range logs {
		if wanted(&logs[i]) {
			kept = append(kept, i)
		}
	}
	slices.SortStableFunc(kept, func(i, j int) int {
		a, b := &logs[i], &logs[j]
		return cmp.Or(cmp.Compare(a.BlockNumber, b.BlockNumber), cmp.Compare(a.TxIndex, b.TxIndex), cmp.Compare(a.Index, b.Index))
	})
	kept = slices.CompactFunc(kept, func(i, j int) bool { return bytes.Equal(elements[i], elements[j]) })
	repaired := make([][]byte, len(kept))
	for at, i := range kept {
		repaired[at] = elements[i]
	}
	return jsonrpc.List(repaired)
}

// LogID tells a log from others by what every node agrees on, which leaves out its indexes.
type LogID struct {
	block, tx common.Hash
	address   common.Address
	topics    [4]common.Hash
	data      string
}

// IDOf returns a log's LogID.
func IDOf(log *types.Log) LogID {
	id := LogID{block: log.BlockHash, tx: log.TxHash, address: log.Address, data: string(log.Data)}
	copy(id.topics[:], log.Topics)
	return id
}

// FirstExtra returns the first of the logs that is not among the others, or not as often. It is nil if there is none.
func FirstExtra(logs, others []types.Log) *types.Log {
	unmatched := make(map[LogID]int, len(others))
	for i := range others {
		unmatched[IDOf(&others[i])]++
	}
	for i := range logs {
		id := IDOf(&logs[i])
		if unmatched[id] == 0 {
			return &logs[i]
		}
		unmatched[id]--
	}
	return nil
}
