package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
)

var (
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	hexString  = regexp.MustCompile(`^"0x[0-9a-fA-F]*"$`)
)

// Result indents an endpoint's JSON. Its strings lose their secrets, and any
// character that a terminal would act on is escaped, so it is the same JSON otherwise.
func Result(raw []byte, redact func(string) string) string {
	var indented bytes.Buffer
	_ = json.Indent(&indented, raw, "", "  ") // the client has parsed it
	return jsonString.ReplaceAllStringFunc(indented.String(), func(quoted string) string {
		if hexString.MatchString(quoted) {
			return quoted
		}
		var text string
		_ = json.Unmarshal([]byte(quoted), &text)
		var out strings.Builder
		for _, r := range redact(text) {
			switch {
			case r == '"' || r == '\\':
				out.WriteString(`\` + string(r))
			case unicode.IsGraphic(r):
				out.WriteRune(r)
			default:
				for _, unit := range utf16.Encode([]rune{r}) {
					fmt.Fprintf(&out, `\u%04x`, unit)
				}
			}
		}
		return `"` + out.String() + `"`
	})
}
