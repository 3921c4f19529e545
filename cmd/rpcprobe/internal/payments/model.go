package payments

import (
	"math/big"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// Entry is a payment as the API and "rpcprobe outbox --json" give it.
type Entry struct {
	Key         string       `json:"key"`
	Chain       string       `json:"chain"`
	State       outbox.State `json:"state" enum:"queued,in_doubt,pending,mined,reverted,rejected,replaced,expired"`
	Stuck       bool         `json:"stuck" doc:"It has not ended, and has a reason."`
	Final       bool         `json:"final" doc:"No reorg can change it any more."`
	Held        bool         `json:"held" doc:"It may have been paid, and waits for resolve-paid or resolve-unpaid."`
	Reason      string       `json:"reason,omitempty" doc:"Why it is stuck, or why it failed."`
	From        string       `json:"from"`
	Pool        string       `json:"pool,omitempty"`
	To          string       `json:"to"`
	Value       string       `json:"value" doc:"In wei, in decimal."`
	Data        string       `json:"data,omitempty"`
	Nonce       *uint64      `json:"nonce,omitempty"`
	Hash        string       `json:"hash,omitempty" doc:"Of the transaction that was mined, or else of the newest."`
	Block       uint64       `json:"block,omitempty"`
	BlockHash   string       `json:"block_hash,omitempty"`
	Fee         string       `json:"fee,omitempty" doc:"What it cost beside its value, in wei."`
	Logs        []Log        `json:"logs,omitempty"`
	SubmittedAt time.Time    `json:"submitted_at"`
}

// Log is an event that an entry's transaction emitted.
type Log struct {
	Address string   `json:"address"`
	Topics  []string `json:"topics" nullable:"false"`
	Data    string   `json:"data"`
}

// Event is one change of an entry, as the event stream and webhooks give it.
type Event struct {
	Cursor    string       `json:"cursor" doc:"Its place in the feed. No other event has it."`
	At        time.Time    `json:"at"`
	Key       string       `json:"key"`
	Chain     string       `json:"chain"`
	From      string       `json:"from"`
	State     outbox.State `json:"state"`
	Previous  outbox.State `json:"previous,omitempty" doc:"Absent if the entry has just been submitted."`
	Reason    string       `json:"reason,omitempty"`
	Held      bool         `json:"held"`
	Final     bool         `json:"final"`
	Reorged   bool         `json:"reorged" doc:"Its block has left the chain. Take back what you did when it was mined."`
	Hash      string       `json:"hash,omitempty"`
	Block     uint64       `json:"block,omitempty"`
	BlockHash string       `json:"block_hash,omitempty"`
	Fee       string       `json:"fee,omitempty"`
}

// maxReason bounds a reason, which can quote an endpoint.
const maxReason = 500

// EntryOf converts an entry of the outbox.
func EntryOf(e outbox.Entry) Entry {
	out := Entry{
		Key: text.Clean(e.Key, 256), Chain: text.Clean(e.Chain, 40), State: e.State, Final: e.Final, Held: e.Held, Reason: text.Clean(e.Reason, maxReason),
		Stuck: !e.State.Ended() && e.Reason != "",
		From:  hexutil.Encode(e.From[:]), Pool: e.Pool, To: hexutil.Encode(e.To[:]), Value: e.Value.String(),
		Hash: hashText(e.Hash), Block: e.Block, BlockHash: hashText(e.BlockHash), Fee: decimal(e.Fee), SubmittedAt: e.SubmittedAt.UTC(),
	}
	if len(e.Data) > 0 {
		out.Data = hexutil.Encode(e.Data)
	}
	if len(e.Transactions) > 0 {
		out.Nonce = new(e.Transactions[0].Nonce())
	}
	if e.Receipt != nil {
		for _, l := range e.Receipt.Logs {
			log := Log{Address: hexutil.Encode(l.Address[:]), Data: hexutil.Encode(l.Data)}
			for _, topic := range l.Topics {
				log.Topics = append(log.Topics, topic.Hex())
			}
			out.Logs = append(out.Logs, log)
		}
	}
	return out
}

func eventOf(c outbox.Change) Event {
	return Event{
		Cursor: strconv.FormatUint(c.Cursor, 10), At: c.At.UTC(), Key: c.Key, Chain: c.Chain, From: hexutil.Encode(c.From[:]),
		State: c.State, Previous: c.Previous, Reason: text.Clean(c.Reason, maxReason), Held: c.Held, Final: c.Final, Reorged: c.Reorged,
		Hash: hashText(c.Hash), Block: c.Block, BlockHash: hashText(c.BlockHash), Fee: decimal(c.Fee),
	}
}

func hashText(hash common.Hash) string {
	if hash == (common.Hash{}) {
		return ""
	}
	return hash.Hex()
}

func decimal(n *big.Int) string {
	if n == nil {
		return ""
	}
	return n.String()
}
