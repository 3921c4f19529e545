package render

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
)

const (
	sparkLength = 20
	keptChanges = 8
)

// History is what a watch has seen of one chain.
type History struct {
	latest    probe.Report
	latencies [][]probe.Millis // for each endpoint; 0 for a round without an answer
	changes   []string
}

// Change is a new verdict on an endpoint.
type Change struct {
	Time     time.Time     `json:"time"`
	Chain    string        `json:"chain"`
	Endpoint string        `json:"endpoint"`
	Was      probe.Verdict `json:"was"`
	Verdict  probe.Verdict `json:"verdict"`
	Reason   string        `json:"reason"`
}

func (c Change) line(layout string) string {
	return strings.Join(slices.DeleteFunc([]string{faint(c.Time.Format(layout)), c.Chain, c.Endpoint, verdict(c.Verdict), c.Reason}, func(s string) bool { return s == "" }), " ")
}

func (c Change) String() string { return c.line(time.RFC3339) }

// Add takes in a round, and returns what it changed. In the first, that is every endpoint.
func (h *History) Add(r probe.Report) (changes []Change) {
	first := h.latencies == nil
	if first {
		h.latencies = make([][]probe.Millis, len(r.Endpoints))
	}
	for i, e := range r.Endpoints {
		h.latencies[i] = lastOf(append(h.latencies[i], e.P50), sparkLength)
		change := Change{Time: time.Now(), Chain: r.Name, Endpoint: e.Name, Verdict: e.Verdict, Reason: e.Reason}
		if !first {
			change.Was = h.latest.Endpoints[i].Verdict
		}
		if change.Was == e.Verdict {
			continue
		}
		changes = append(changes, change)
		if !first {
			h.changes = lastOf(append(h.changes, change.line(time.TimeOnly)), keptChanges)
		}
	}
	h.latest = r
	return changes
}

func lastOf[T any](list []T, n int) []T { return list[max(len(list)-n, 0):] }

// Watch lays out the live view of one chain.
func (w Width) Watch(h *History) string {
	var rows [][]string
	for i, e := range h.latest.Endpoints {
		rows = append(rows, []string{e.Name, verdict(e.Verdict), head(e), lag(e), latency(e.P50), sparkline(h.latencies[i]), e.Reason})
	}
	var out strings.Builder
	out.WriteString(title(h.latest) + w.table([]column{
		{title: "ENDPOINT", least: 12}, {title: "VERDICT"}, {title: "HEAD", right: true}, {title: "LAG", right: true},
		{title: "LATENCY", right: true}, {title: fmt.Sprintf("%-*s", sparkLength, "LATELY")},
	}, "REASON", rows))
	if len(h.changes) > 0 {
		out.WriteString("\n" + faint("CHANGES") + "\n")
	}
	for _, change := range slices.Backward(h.changes) {
		out.WriteString(fit(change, max(int(w), 20), false) + "\n")
	}
	return out.String()
}

// sparkline is drawn against the endpoint's own slowest round, or 10 ms.
func sparkline(latencies []probe.Millis) string {
	levels, top := []rune("▁▂▃▄▅▆▇█"), max(slices.Max(latencies), 10)
	var line strings.Builder
	for _, m := range latencies {
		if m == 0 {
			line.WriteString(bad("×"))
		} else {
			line.WriteRune(levels[int(m/top*probe.Millis(len(levels)-1))])
		}
	}
	return line.String()
}
