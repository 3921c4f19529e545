package dialect

import (
	"bytes"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Failure is a reply that is not a result, with what is known of its request.
type Failure struct {
	Status int
	Error  *jsonrpc.Error // nil if the body held none
	Body   []byte         // read only when Error is nil
	Method string
	Target Target
}

// Judgment is what a Failure means.
type Judgment struct {
	Class rotation.Class
	// Doubt marks a reply that a write which succeeded could also get.
	Doubt bool
	// Reverted says that a contract ran, and refused.
	Reverted bool
	// Wait is how long the reply's words ask us to wait.
	Wait time.Duration
}

// rule matches one kind of reply, by its words or by its code.
type rule struct {
	class rotation.Class
	words *regexp.Regexp
	codes []int
	// only, if set, must hold as well.
	only            func(Failure, string) bool
	doubt, reverted bool
}

// words matches any of the phrases, in text that normalize has prepared.
func words(phrases ...string) *regexp.Regexp {
	return regexp.MustCompile(`\b(?:` + strings.Join(phrases, "|") + `)`)
}

// maxEvidence bounds the text that rules read.
const maxEvidence = 2048

// Classify applies the dialect's rules in order. The status decides only what
// the words do not: every class is seen at several statuses.
func (d *Dialect) Classify(f Failure) Judgment {
	var said string
	code := 0
	switch {
	case f.Error != nil:
		code, said = f.Error.Code, clip(f.Error.Message)
		if !f.Error.Binary() {
			said += " " + clip(string(f.Error.Data))
		}
	case f.Status/100 != 3 && !isPage(f.Body):
		said = clip(string(f.Body))
	}
	text := normalize(said)
	j := Judgment{Class: byStatus(f, code)}
	for _, r := range d.rules {
		matched := r.words != nil && r.words.MatchString(text) || slices.Contains(r.codes, code)
		// Only a node can answer, or vouch for a write, and a node speaks JSON-RPC.
		if matched && (f.Error != nil || !r.class.Final()) && (r.only == nil || r.only(f, text)) {
			j = Judgment{r.class, r.doubt, r.reverted, waitHint(r.class, said)}
			break
		}
	}
	// For a read too, as one reply can stand for a batch that also holds a write.
	j.Doubt = j.Doubt || mayHaveRun(j.Class, f.Status, text)
	return j
}

// afterRunning matches signs that a request got past the front that answered,
// whatever else the reply says. Development nodes mine a send that reverts.
var afterRunning = words(
	`time(d)? ?out`, `deadline`, `upstream`, `backend`, `(response|reply)\b.{0,30}(too (large|big)|size)`,
	`vm exception while processing`, `transaction (reverted|ran out of gas)`,
)

func mayHaveRun(class rotation.Class, status int, text string) bool {
	switch class {
	case rotation.Server, rotation.Behind, rotation.Unrecognized:
		return true
	case rotation.AlreadyKnown:
		return false
	default:
		return afterRunning.MatchString(text) || status == http.StatusBadGateway || status == http.StatusGatewayTimeout
	}
}

func byStatus(f Failure, code int) rotation.Class {
	if f.Status == http.StatusForbidden && tracing(f, "") {
		return rotation.Unsupported // a firewall's rule for the method, far more often than a bad key
	}
	// Gateways also put the status that they mean in the error's code.
	for _, status := range []int{code, f.Status} {
		switch status {
		case http.StatusUnauthorized, http.StatusForbidden, http.StatusUnavailableForLegalReasons:
			return rotation.Auth
		case http.StatusPaymentRequired:
			return rotation.Quota
		case http.StatusTooManyRequests:
			return rotation.RateLimit
		case http.StatusRequestEntityTooLarge:
			return rotation.TooLarge
		}
	}
	const internalError = -32603
	if f.Error == nil || code == internalError || code/100 == 5 ||
		f.Status >= 500 || f.Status/100 == 3 || f.Status == http.StatusRequestTimeout {
		return rotation.Server
	}
	return rotation.Unrecognized
}

// isPage reports markup or broken JSON, whose words could be about anything.
func isPage(body []byte) bool {
	body = bytes.TrimLeft(body, " \t\r\n\uFEFF")
	return len(body) > 0 && bytes.ContainsAny(body[:1], "<{[")
}

func clip(s string) string { return s[:min(len(s), maxEvidence)] }

var link = regexp.MustCompile(`https?://[^\s"]+`)

// normalize makes "NonceTooLow", "NONCE_TOO_LOW" and "nonce too low" one text.
// Links go, as their paths name topics that the error is not about.
func normalize(s string) string {
	s = link.ReplaceAllLiteralString(s, " ")
	lower := func(i int) bool { return i >= 0 && i < len(s) && 'a' <= s[i] && s[i] <= 'z' }
	spaced := make([]byte, 0, len(s)+8)
	for i, c := range []byte(s) { // as expressions, this cost a revert a fifth of its round trip
		if c == '_' || c == '-' {
			c = ' '
		} else if 'A' <= c && c <= 'Z' && lower(i-1) && lower(i+1) {
			spaced = append(spaced, ' ')
		}
		spaced = append(spaced, c)
	}
	return strings.Join(strings.Fields(strings.ToLower(string(spaced))), " ")
}

var hint = regexp.MustCompile(`(?i)(?:(?:retry|again)[ _-]?(?:in|after)|backoff_seconds)\W{1,4}([0-9.]+)([0-9.µhms]*)`)

// waitHint reads "retry in 10m0s", "try again after 2 seconds" and their kin.
func waitHint(class rotation.Class, said string) time.Duration {
	if class != rotation.RateLimit {
		return 0
	}
	match := hint.FindStringSubmatch(strings.NewReplacer(" millis", "ms ", " ms", "ms", " min", "m ").Replace(said))
	if match == nil {
		return 0
	}
	if wait, err := time.ParseDuration(strings.TrimRight(match[1]+match[2], ".")); err == nil {
		return wait
	}
	seconds, _ := strconv.ParseFloat(strings.TrimRight(match[1], "."), 64)
	return time.Duration(min(seconds, 1e6) * float64(time.Second))
}
