// Package text makes words from outside safe to print.
package text

import (
	"strings"
	"unicode"
)

// Clean returns s on one line, with at most limit characters and none that a
// terminal or a log reader would act on.
func Clean(s string, limit int) string {
	var b strings.Builder
	b.Grow(max(min(len(s), limit), 0))
	gap := false
	for _, r := range s {
		if unicode.IsSpace(r) || !unicode.IsGraphic(r) {
			gap = b.Len() > 0
			continue
		}
		if gap {
			b.WriteByte(' ')
			gap = false
			limit--
		}
		if limit <= 0 {
			return b.String() + "…"
		}
		b.WriteRune(r)
		limit--
	}
	return b.String()
}
