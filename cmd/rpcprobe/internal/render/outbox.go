package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// Outbox is what a file holds.
type Outbox struct {
	States  map[outbox.State]int `json:"states"`
	Stuck   int                  `json:"stuck"`
	Entries []Entry              `json:"entries"`
}

// Entry is one entry of an outbox.
type Entry struct {
	Key         string         `json:"key"`
	Chain       string         `json:"chain"`
	State       outbox.State   `json:"state"`
	Stuck       bool           `json:"stuck"`
	Final       bool           `json:"final"`
	Reason      string         `json:"reason,omitzero"`
	From        common.Address `json:"from"`
	To          common.Address `json:"to"`
	Value       string         `json:"value"`
	Nonce       *uint64        `json:"nonce,omitzero"`
	Hash        common.Hash    `json:"hash,omitzero"`
	Block       uint64         `json:"block,omitzero"`
	SubmittedAt time.Time      `json:"submitted_at"`
}

// EntryOf also explains an entry that its agent left in doubt without a word, as a crash does.
func EntryOf(e outbox.Entry) Entry {
	out := Entry{
		Key: text.Clean(e.Key, 256), Chain: text.Clean(e.Chain, 40), State: e.State, Final: e.Final, Reason: text.Clean(e.Reason, 500),
		From: e.From, To: e.To, Value: e.Value.String(), Hash: e.Hash, Block: e.Block, SubmittedAt: e.SubmittedAt,
	}
	if len(e.Transactions) > 0 {
		out.Nonce = new(e.Transactions[0].Nonce())
	}
	if e.State == outbox.InDoubt && e.Reason == "" {
		out.Reason = "its bytes may have left, and the agent stopped before it could look them up"
	}
	out.Stuck = !e.State.Ended() && out.Reason != ""
	return out
}

// Outbox lays out a file's entries.
func (w Width) Outbox(o Outbox) string {
	var rows [][]string
	for _, e := range o.Entries {
		paint, nonce, note := faint, "-", e.Reason
		switch {
		case e.Stuck || e.State.Ended() && e.State != outbox.Mined:
			paint = bad
		case e.State == outbox.Mined:
			paint, note = good, fmt.Sprint("in block ", e.Block)
		case e.State == outbox.Pending:
			paint = shaky
		}
		if e.Nonce != nil {
			nonce = fmt.Sprint(*e.Nonce)
		}
		if e.Stuck && e.Nonce != nil {
			note += "; see: rpcprobe tx " + e.Hash.Hex()
		}
		rows = append(rows, []string{e.Key, e.Chain, paint(string(e.State)), nonce, e.SubmittedAt.UTC().Format(time.DateTime), note})
	}
	var counts []string
	total := 0
	for _, state := range []outbox.State{outbox.InDoubt, outbox.Pending, outbox.Queued, outbox.Mined, outbox.Reverted, outbox.Rejected, outbox.Replaced, outbox.Expired} {
		if n := o.States[state]; n > 0 {
			counts, total = append(counts, fmt.Sprint(n, " ", state)), total+n
		}
	}
	if total == 0 {
		return "The outbox is empty.\n"
	}
	summary := fmt.Sprintf("%s; %d stuck.", strings.Join(counts, ", "), o.Stuck)
	if hidden := total - len(o.Entries); hidden > 0 {
		summary += fmt.Sprintf(" --all lists the other %d.", hidden)
	}
	columns := []column{{title: "KEY", least: 12}, {title: "CHAIN", least: 6}, {title: "STATE"}, {title: "NONCE", right: true}, {title: "SUBMITTED (UTC)"}}
	return w.table(columns, "DETAIL", rows) + "\n" + w.wrap(summary, 0) + "\n"
}
