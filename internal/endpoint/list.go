// Package endpoint reads lists of URLs, and names URLs without their secrets.
package endpoint

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on a list.
const (
	MaxEndpoints = 1000
	MaxListBytes = 4 << 20
)

// ParseList reads URLs as people write them: parted by commas, semicolons,
// bars, spaces or lines, with or without quotes, brackets, list dashes and
// comments. Repeats are dropped. An error names the entry by its position only.
func ParseList(list string) ([]*url.URL, error) {
	if len(list) > MaxListBytes {
		return nil, fmt.Errorf("the URL list is over the limit of %d MiB", MaxListBytes>>20)
	}
	var (
		urls  []*url.URL
		seen  = map[string]bool{}
		entry int
	)
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(list), "\n")
	for i, line := range lines {
		for _, word := range wordsOf(line) {
			if strings.HasPrefix(word, "#") || strings.HasPrefix(word, "//") {
				break
			}
			word = unwrap(word)
			if word == "" || word == "-" {
				continue
			}
			entry++
			u, err := Parse(word)
			if err != nil {
				return nil, fmt.Errorf("URL list: entry %d (line %d) %w", entry, i+1, err)
			}
			if key := u.String(); !seen[key] {
				seen[key] = true
				urls = append(urls, u)
			}
			if len(urls) > MaxEndpoints {
				return nil, fmt.Errorf("the URL list is over the limit of %d endpoints", MaxEndpoints)
			}
		}
	}
	return urls, nil
}

// quoted matches a URL in quotes.
var quoted = regexp.MustCompile(`["'][a-zA-Z]+://[^\s"']*[^\s"',;|]["']`)

// Requote puts back the quotes that another format has taken from a value, if they made it one URL with a separator inside.
func Requote(value string) string {
	withQuotes := `"` + value + `"`
	if words := wordsOf(withQuotes); len(words) == 1 && words[0] == value && strings.ContainsAny(value, ",;|") {
		return withQuotes
	}
	return value
}

// wordsOf splits a line at its separators, but for those inside one quoted URL.
func wordsOf(line string) (words []string) {
	from := 0
	for _, at := range quoted.FindAllStringIndex(line, -1) {
		inner := line[at[0]+1 : at[1]-1]
		if strings.Count(inner, "://") == 1 && strings.ContainsAny(inner, ",;|") && line[at[0]] == line[at[1]-1] {
			words = append(append(words, strings.FieldsFunc(line[from:at[0]], separates)...), inner)
			from = at[1]
		}
	}
	return append(words, strings.FieldsFunc(line[from:], separates)...)
}

func separates(r rune) bool {
	// Cf covers the byte order mark, and the zero-width spaces that come with pasted text.
	return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(",;|\"`“”‘’<>", r)
}

// unwrap strips the marks that can also be part of a URL, so only from its ends.
func unwrap(word string) string {
	word = strings.TrimLeft(word, "['")
	if strings.Count(word, "]") > strings.Count(word, "[") {
		word = strings.TrimSuffix(word, "]")
	}
	return strings.TrimRight(word, "'")
}

// variable matches what a shell would have expanded, but not a dollar sign in the middle of a password.
var variable = regexp.MustCompile(`\$\{|/\$|\$[A-Z_][A-Z0-9_]*(\W|$)`)

// Parse reads one URL into a canonical form. Its error completes a sentence
// about the URL, and quotes none of it: url.Parse's own errors quote it all.
func Parse(raw string) (*url.URL, error) {
	scheme, _, ok := strings.Cut(raw, "://")
	scheme = strings.ToLower(scheme)
	switch {
	case !utf8.ValidString(raw) || strings.ContainsFunc(raw, unicode.IsControl):
		return nil, errors.New("holds control characters, or is not UTF-8 text")
	case variable.MatchString(raw):
		return nil, errors.New("holds a $VARIABLE that was not expanded (for a dollar sign, write %24)")
	case !ok:
		return nil, errors.New("has no scheme: start it with http:// or https:// (a comma inside a URL needs quotes around that, or %2C)")
	case strings.Contains(scheme, "="):
		return nil, errors.New("starts with NAME=: give the URL alone")
	case !slices.Contains([]string{"http", "https", "ws", "wss"}, scheme):
		return nil, errors.New("has a scheme other than http, https, ws or wss")
	}
	u, err := url.Parse(raw)
	if _, bad := errors.AsType[url.EscapeError](err); bad {
		return nil, errors.New("has an invalid % escape")
	}
	if err != nil || strings.Contains(u.Fragment, "@") {
		return nil, errors.New("has an invalid host or port (in a password, write # / ? as %23 %2F %3F)")
	}
	if strings.Contains(raw, "#") { // what follows would never be sent
		return nil, errors.New("holds a #: write it as %23 if it is part of the URL, or put a space before a comment")
	}
	if u.Hostname() == "" {
		return nil, errors.New("has no host")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("has a port outside 1 to 65535")
	}
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), ":"+defaultPort(u))
	if u.Path == "" {
		u.Path = "/"
	}
	return u, nil
}

// IsWebSocket reports whether the URL is a ws:// or wss:// one.
func IsWebSocket(u *url.URL) bool { return u.Scheme == "ws" || u.Scheme == "wss" }

// Secure reports whether the URL uses TLS.
func Secure(u *url.URL) bool { return u.Scheme == "https" || u.Scheme == "wss" }

func defaultPort(u *url.URL) string {
	if Secure(u) {
		return "443"
	}
	return "80"
}

// Port is the URL's port, or its scheme's.
func Port(u *url.URL) string {
	if port := u.Port(); port != "" {
		return port
	}
	return defaultPort(u)
}
