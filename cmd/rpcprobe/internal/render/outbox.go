package render

import (
	"fmt"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// States lists those of an entry, the most pressing first.
var States = []outbox.State{outbox.InDoubt, outbox.Pending, outbox.Queued, outbox.Mined, outbox.Reverted, outbox.Rejected, outbox.Replaced, outbox.Expired}

// Outbox is what a file or a server holds.
type Outbox struct {
	States  map[outbox.State]int `json:"states"`
	Stuck   int                  `json:"stuck"`
	Entries []payments.Entry     `json:"entries"`
}

// Outbox lays out the entries. A server's words are cleaned too.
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
			note += "; see: rpcprobe tx " + e.Hash
		}
		rows = append(rows, []string{
			text.Clean(e.Key, 256), text.Clean(e.Chain, 40), paint(text.Clean(string(e.State), 20)), nonce, e.SubmittedAt.UTC().Format(time.DateTime), text.Clean(note, 600),
		})
	}
	var counts []string
	total := 0
	for _, state := range States {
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
