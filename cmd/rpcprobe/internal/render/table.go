// Package render lays out reports as text. It writes colours freely: the
// writer that its text goes to strips those that the terminal does not want.
package render

import (
	"fmt"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
)

var (
	good  = lipgloss.NewStyle().Foreground(lipgloss.Green).Render
	shaky = lipgloss.NewStyle().Foreground(lipgloss.Yellow).Render
	bad   = lipgloss.NewStyle().Foreground(lipgloss.Red).Render
	faint = lipgloss.NewStyle().Faint(true).Render
	bold  = lipgloss.NewStyle().Bold(true).Render
)

// Width is the room on a line; 0 means that there is no limit, as in a pipe.
type Width int

func (w Width) wrap(text string, indent int) string {
	if w == 0 {
		return text
	}
	return strings.ReplaceAll(ansi.Wrap(text, max(int(w)-indent, 20), ""), "\n", "\n"+strings.Repeat(" ", indent))
}

// column is one column of a table.
type column struct {
	title string
	right bool
	// least is how far it may be cut when the line is short; 0 means not at all.
	least int
}

// minNote is the least room in which a note reads well beside its row.
const minNote = 36

// table lays out rows. Each has one cell more than there are columns: a note,
// which goes beside the row if there is room, and under it if not.
func (w Width) table(columns []column, noteTitle string, rows [][]string) string {
	head := make([]string, 0, len(columns)+1)
	widths, used := make([]int, len(columns)), 0
	for i, c := range columns {
		head, widths[i] = append(head, faint(c.title)), lipgloss.Width(c.title)
		for _, row := range rows {
			widths[i] = max(widths[i], lipgloss.Width(row[i]))
		}
		used += widths[i] + 2
	}
	gap := 2
	if w > 0 && used-gap > int(w) {
		gap, used = 1, used-len(columns)
	}
	for i := len(columns) - 1; i >= 0 && w > 0; i-- {
		if least := columns[i].least; least > 0 {
			cut := max(min(used-gap-int(w), widths[i]-least), 0)
			widths[i], used = widths[i]-cut, used-cut
		}
	}
	beside := w == 0 || int(w)-used >= minNote
	head = append(head, "")
	if beside && noteTitle != "" {
		head[len(columns)] = faint(noteTitle)
	}

	var out strings.Builder
	for _, row := range append([][]string{head}, rows...) {
		var line strings.Builder
		for i, c := range columns {
			cell := fit(row[i], widths[i], i == 0)
			pad := strings.Repeat(" ", widths[i]-lipgloss.Width(cell))
			if c.right {
				cell, pad = pad+cell, ""
			}
			line.WriteString(cell + pad + strings.Repeat(" ", gap))
		}
		switch note := row[len(columns)]; {
		case note != "" && beside:
			fmt.Fprintln(&out, line.String()+w.wrap(note, used))
		case note != "":
			fmt.Fprintf(&out, "%s\n  %s\n", strings.TrimRight(line.String(), " "), w.wrap(note, 2))
		default:
			fmt.Fprintln(&out, strings.TrimRight(line.String(), " "))
		}
	}
	return out.String()
}

// fit cuts a cell to its width. A name is cut at its start, as its end tells it from its neighbours.
func fit(cell string, width int, name bool) string {
	if over := lipgloss.Width(cell) - width; over > 0 && name {
		cell = ansi.TruncateLeft(cell, over+1, "…")
	}
	return ansi.Truncate(cell, width, "…")
}

// Duration writes a time in a few characters.
func Duration(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1fms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d%time.Minute == 0:
		return fmt.Sprintf("%.0fmin", d.Minutes())
	}
	return fmt.Sprintf("%.0fs", d.Seconds())
}

// orDash writes a value, or a dash for its zero.
func orDash[T comparable](value T) string {
	var zero T
	if value == zero {
		return "-"
	}
	return fmt.Sprint(value)
}
