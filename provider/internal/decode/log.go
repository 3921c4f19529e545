package decode

import (
	"slices"
	"strings"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
)

// logFields is the one shape that is read by hand. Logs are most of what is
// decoded, and are so short that matching names by reflection is a fifth of their cost.
type logFields struct {
	Address                     address
	Topics                      topics
	Data                        data
	BlockNumber, BlockTimestamp quantity
	TxHash, BlockHash           hash
	TxIndex, Index              index
	Removed                     flag
}

var logNames = []string{"address", "topics", "data", "blockNumber", "blockTimestamp", "transactionHash", "blockHash", "transactionIndex", "logIndex", "removed"}

// respelt reports a quoted name that encoding/json may take for one of a log's.
func respelt(name []byte) bool {
	bare := string(name[1 : len(name)-1])
	return strings.Contains(bare, `\`) || slices.ContainsFunc(logNames, func(known string) bool { return strings.EqualFold(known, bare) })
}

// member returns where a member goes, and a bit of its own. Topics, and unknown members, go nowhere.
func (f *logFields) member(name []byte) (into json.Unmarshaler, bit uint) {
	switch string(name) {
	case `"topics"`:
		return nil, 1 << 0
	case `"address"`:
		return &f.Address, 1 << 1
	case `"data"`:
		return &f.Data, 1 << 2
	case `"blockNumber"`:
		return &f.BlockNumber, 1 << 3
	case `"blockTimestamp"`:
		return &f.BlockTimestamp, 1 << 4
	case `"transactionHash"`:
		return &f.TxHash, 1 << 5
	case `"blockHash"`:
		return &f.BlockHash, 1 << 6
	case `"transactionIndex"`:
		return &f.TxIndex, 1 << 7
	case `"logIndex"`:
		return &f.Index, 1 << 8
	case `"removed"`:
		return &f.Removed, 1 << 9
	}
	return nil, 0
}

func (f *logFields) read(dec *jsontext.Decoder) error {
	*f = logFields{}
	if start, err := dec.ReadToken(); err != nil || start.Kind() != '{' {
		return errRare
	}
	for seen := uint(0); dec.PeekKind() != '}'; {
		name, err := dec.ReadValue()
		into, bit := f.member(name)
		switch {
		case err != nil, seen&bit != 0, bit == 0 && respelt(name):
			return errRare
		case bit == 0:
			err = dec.SkipValue()
		case into == nil:
			err = f.Topics.read(dec)
		default:
			var raw []byte
			raw, err = dec.ReadValue()
			if err == nil {
				err = into.UnmarshalJSON(raw)
			}
		}
		seen |= bit
		if err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	return err
}

type flag bool

func (b *flag) UnmarshalJSON(raw []byte) error {
	*b = raw[0] == 't'
	if raw[0] != 't' && raw[0] != 'f' {
		return errRare
	}
	return nil
}

// topics is allocated once, at its size.
type topics []common.Hash

func (t *topics) read(dec *jsontext.Decoder) error {
	var (
		room [4]common.Hash
		n    int
	)
	err := each(dec, func() error {
		raw, err := dec.ReadValue()
		n++
		if err != nil || n > len(room) {
			return errRare
		}
		return fill(room[n-1][:], raw)
	})
	if err == nil {
		*t = append(make(topics, 0, n), room[:n]...)
	}
	return err
}

// logList is read with repeated names allowed, as logFields finds them more cheaply than the decoder.
type logList struct {
	logs []types.Log
	// more says how many may follow those read, when the list runs out of room.
	more func(read int) int
}

var allowRepeats = jsontext.AllowDuplicateNames(true)

func readLogs(dec *jsontext.Decoder, more func(read int) int) ([]types.Log, error) {
	list := &logList{[]types.Log{}, more}
	err := json.UnmarshalDecode(dec, list, allowRepeats)
	return list.logs, err
}

func (l *logList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	f := new(logFields)
	return each(dec, func() error {
		if err := f.read(dec); err != nil {
			return err
		}
		if !f.Address.set || f.Topics == nil || !f.Data.set || !f.TxHash.set {
			return errRare
		}
		if n := len(l.logs); n == cap(l.logs) {
			l.logs = append(make([]types.Log, 0, n+1+l.more(n+1)), l.logs...)
		}
		l.logs = append(l.logs, types.Log{
			Address: f.Address.value, Topics: f.Topics, Data: f.Data.value, BlockNumber: f.BlockNumber.value,
			TxHash: f.TxHash.value, TxIndex: uint(f.TxIndex.value), BlockHash: f.BlockHash.value,
			BlockTimestamp: f.BlockTimestamp.value, Index: uint(f.Index.value), Removed: bool(f.Removed),
		})
		return nil
	})
}

// Logs reads the result of eth_getLogs.
func Logs(dec *jsontext.Decoder) ([]types.Log, error) {
	start := dec.InputOffset()
	return readLogs(dec, func(read int) int {
		// The rest of the reply is taken to be logs like those so far.
		return len(dec.UnreadBuffer())*read/int(dec.InputOffset()-start)*9/8 + read/4
	})
}
