package render

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/probe"
)

// Report lays out one chain's probe.
func (w Width) Report(r probe.Report) string {
	var slowest probe.Millis
	for _, e := range r.Endpoints {
		slowest = max(slowest, e.P50)
	}
	var rows [][]string
	for _, e := range r.Endpoints {
		rows = append(rows, []string{
			e.Name, verdict(e.Verdict), network(e.Network), client(e.Client), head(e), lag(e),
			latency(e.P50), latency(e.P95), bar(e.P50, slowest), note(e),
		})
	}
	out := title(r) + w.table([]column{
		{title: "ENDPOINT", least: 12}, {title: "VERDICT"}, {title: "CHAIN", right: true}, {title: "CLIENT", least: 6}, {title: "HEAD", right: true},
		{title: "LAG", right: true}, {title: "P50", right: true}, {title: "P95", right: true}, {},
	}, "ERRORS AND REASON", rows) + w.capabilities(r) + "\n"

	line := func(label, text string) {
		out += fmt.Sprintf("%s %s\n", bold(fmt.Sprintf("%-8s", label)), w.wrap(text, 9))
	}
	line("Status", fmt.Sprintf("%s: %d of %d healthy", status(r.Status), r.Healthy, len(r.Endpoints)))
	for _, warning := range r.Warnings {
		line("Warning", shaky(warning))
	}
	line("Order", orDash(strings.Join(r.Order, ", ")))
	line("Budget", fmt.Sprintf("1 attempt and %d retries for each call", r.Attempts-1))
	line("At worst", fmt.Sprintf("a call takes %s, or %s for logs and traces", Duration(r.WorstCase.Duration()), Duration(r.WorstCaseHeavy.Duration())))
	return out
}

func title(r probe.Report) string {
	if r.Name == "" {
		return ""
	}
	return bold(r.Name) + "\n"
}

func verdict(v probe.Verdict) string {
	switch {
	case v == probe.Healthy:
		return good(string(v))
	case v.Usable():
		return shaky(string(v))
	}
	return bad(string(v))
}

func status(s probe.Status) string {
	return [...]func(...string) string{good, shaky, bad}[s](s.String())
}

// client keeps the name and version of "Geth/v1.17.10-stable/linux-amd64/go1.26".
func client(version string) string {
	parts := strings.SplitN(version, "/", 3)
	if len(parts) > 1 {
		number, _, _ := strings.Cut(parts[1], "-")
		version = parts[0] + "/" + number
	}
	return fit(orDash(version), 20, false)
}

func head(e probe.Endpoint) string {
	if e.Head == nil {
		return "-"
	}
	return fmt.Sprint(*e.Head)
}

func lag(e probe.Endpoint) string {
	if e.LagBlocks == nil {
		return "-"
	}
	return fmt.Sprint(*e.LagBlocks)
}

func latency(m probe.Millis) string {
	if m == 0 {
		return "-"
	}
	return Duration(m.Duration())
}

// bar is drawn against the slowest endpoint, or 100 ms, so that noise among fast ones does not look large.
func bar(m, slowest probe.Millis) string {
	const cells = 4
	eighths := int(math.Ceil(float64(m / max(slowest, 100) * cells * 8)))
	return faint(strings.Repeat("█", eighths/8) + strings.TrimSpace(string([]rune(" ▏▎▍▌▋▊▉")[eighths%8])))
}

func note(e probe.Endpoint) string {
	var counts []string
	for _, class := range slices.Sorted(maps.Keys(e.Errors)) {
		counts = append(counts, fmt.Sprintf("%s×%d", class, e.Errors[class]))
	}
	if counts == nil {
		return e.Reason
	}
	return faint("["+strings.Join(counts, ",")+"]") + " " + e.Reason
}

func (w Width) capabilities(r probe.Report) string {
	var (
		rows  [][]string
		notes strings.Builder
	)
	for _, e := range r.Endpoints {
		if s := e.Serves; s != nil {
			depth := limit(s.StateDepth)
			if s.StateDepth != nil && s.StateDepth.Open && s.StateDepth.Works+1 >= *e.Head {
				depth = "all"
			}
			rows = append(rows, []string{
				e.Name, depth, limit(s.Batch), limit(s.LogRange),
				yes(s.Debug), yes(s.Trace), yes(&s.WebSocket), yes(&s.HTTP2), yes(s.LoadBalanced), logs(s.MissingLogs), "",
			})
			if s.BalancedBy != "" {
				fmt.Fprintln(&notes, w.wrap(e.Name+" is load-balanced: "+s.BalancedBy+".", 0))
			}
			if s.MissingIn != "" {
				fmt.Fprintln(&notes, w.wrap(e.Name+" leaves logs out with no error: "+s.MissingIn+".", 0))
			}
		}
	}
	if rows == nil {
		return ""
	}
	return "\n" + w.table([]column{
		{title: "ENDPOINT", least: 12}, {title: "STATE DEPTH", right: true}, {title: "BATCH", right: true}, {title: "LOG RANGE", right: true},
		{title: "DEBUG"}, {title: "TRACE"}, {title: "WS"}, {title: "HTTP/2"}, {title: "LB"}, {title: "LOGS"},
	}, "", rows) + notes.String()
}

func logs(missing *bool) string {
	switch {
	case missing == nil:
		return "?"
	case *missing:
		return bad("missing")
	}
	return good("whole")
}

func limit(l *probe.Limit) string {
	switch {
	case l == nil:
		return "?"
	case l.Open:
		return fmt.Sprint(l.Works, "+")
	case l.Works == 0:
		return "none"
	}
	return fmt.Sprint(l.Works)
}

func yes(b *bool) string {
	switch {
	case b == nil:
		return "?"
	case *b:
		return good("yes")
	}
	return "no"
}

// Sightings lays out what the endpoints know of a transaction, and what that means.
func (w Width) Sightings(sightings []probe.Sighting, conclusion string) string {
	var rows [][]string
	for _, s := range sightings {
		paint := map[probe.TxState]func(...string) string{
			probe.TxMined: good, probe.TxKnown: good, probe.TxPending: shaky, probe.TxReverted: bad, probe.TxNotFound: faint, probe.TxNoAnswer: faint,
		}[s.State]
		rows = append(rows, []string{s.Name, network(s.Network), paint(string(s.State)), s.Detail})
	}
	columns := []column{{title: "ENDPOINT", least: 12}, {title: "CHAIN", right: true}, {title: "STATE"}}
	return w.table(columns, "DETAIL", rows) + "\n" + w.wrap(conclusion, 0) + "\n"
}

// network cuts a genesis hash short.
func network(name string) string { return fit(orDash(name), 16, false) }
