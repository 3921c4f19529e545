package decode

import (
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

type logFields struct {
	Address        address  `json:"address"`
	Topics         topics   `json:"topics"`
	Data           data     `json:"data"`
	BlockNumber    quantity `json:"blockNumber"`
	TxHash         hash     `json:"transactionHash"`
	TxIndex        index    `json:"transactionIndex"`
	BlockHash      hash     `json:"blockHash"`
	BlockTimestamp quantity `json:"blockTimestamp"`
	Index          index    `json:"logIndex"`
	Removed        bool     `json:"removed"`
}

// topics is allocated once, at its size.
type topics []common.Hash

func (t *topics) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	var (
		room [4]common.Hash
		n    int
	)
	err := each(dec, func() error {
		raw, err := dec.ReadValue()
		if n++; err != nil || n > len(room) {
			return errRare
		}
		return fill(room[n-1][:], raw)
	})
	if err == nil {
		*t = append(make(topics, 0, n), room[:n]...)
	}
	return err
}

// readLogs reads an array of logs. When it runs out of room, more says how many may follow those read.
func readLogs(dec *jsontext.Decoder, more func(read int) int) ([]types.Log, error) {
	logs, f := []types.Log{}, new(logFields)
	err := each(dec, func() error {
		*f = logFields{}
		if err := json.UnmarshalDecode(dec, f); err != nil {
			return err
		}
		if !f.Address.set || f.Topics == nil || !f.Data.set || !f.TxHash.set {
			return errRare
		}
		if len(logs) == cap(logs) {
			logs = append(make([]types.Log, 0, len(logs)+1+more(len(logs)+1)), logs...)
		}
		logs = append(logs, types.Log{
			Address: f.Address.value, Topics: f.Topics, Data: f.Data.value, BlockNumber: f.BlockNumber.value,
			TxHash: f.TxHash.value, TxIndex: uint(f.TxIndex.value), BlockHash: f.BlockHash.value,
			BlockTimestamp: f.BlockTimestamp.value, Index: uint(f.Index.value), Removed: f.Removed,
		})
		return nil
	})
	return logs, err
}

// Logs reads the result of eth_getLogs.
func Logs(dec *jsontext.Decoder) ([]types.Log, error) {
	start := dec.InputOffset()
	return readLogs(dec, func(read int) int {
		// The rest of the reply is taken to be logs like those so far.
		return len(dec.UnreadBuffer())*read/int(dec.InputOffset()-start)*9/8 + read/4
	})
}
