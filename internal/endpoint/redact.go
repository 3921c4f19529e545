package endpoint

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/rpcrotor/rpcrotor/internal/text"
)

const mask = "[redacted]"

// plainWords route a request rather than authorise it: they name a chain, a network or a
// kind of service. Hiding them would garble the messages that use them, as in "base fee".
const plainWords = `v?[0-9]{1,3}|[a-z]{1,3}|(?:main|test|dev)net|true|false|[Bb]earer|[Bb]asic|` +
	`chain|node|full|execution|transactions?|blocks?|archive|trace|debug|public|private|network|http|https|json|jsonrpc|gateway|relay|` +
	`fast|free|protect|premium|secure|state|data|call|query|contract|main|test|smart|` +
	`ethereum|sepolia|holesky|hoodi|base|optimism|arbitrum|nova|polygon|matic|amoy|zkevm|avalanche|avax|fuji|gnosis|celo|linea|scroll|` +
	`blast|mantle|mode|zora|zksync|sonic|fantom|taiko|unichain|world|worldchain|monad|berachain|moonbeam|metis|cronos|core|flow|near|` +
	`aurora|abstract|story|plasma|hyperliquid|filecoin|hedera|solana|cosmos|celestia|osmosis|fetch`

var plainWord = regexp.MustCompile(`^(?:` + plainWords + `)$`)

// Redactor removes one endpoint's secrets from text.
type Redactor struct {
	// Compiled at the first failure, as most endpoints of a long list never have one.
	secrets func() *regexp.Regexp
}

// NewRedactor treats as secret all of a URL but its scheme, domain and port,
// and the value of every header.
func NewRedactor(u *url.URL, header http.Header) *Redactor {
	password, _ := u.User.Password()
	wholes := []string{u.User.Username(), password, u.RawQuery, u.Path}
	if u.User != nil {
		wholes = append(wholes, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	if sub, ok := strings.CutSuffix(strings.TrimSuffix(u.Hostname(), "."), strings.TrimPrefix(Domain(u), "*")); ok {
		wholes = append(wholes, strings.Split(sub, ".")...)
	}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		value := pair[strings.Index(pair, "=")+1:]
		plain, _ := url.QueryUnescape(value)
		wholes = append(wholes, value, plain)
	}
	wholes = append(wholes, strings.Split(u.Path, "/")...)
	wholes = append(wholes, strings.Split(u.EscapedPath(), "/")...)
	for _, values := range header {
		for _, v := range values {
			wholes = append(wholes, v)
			wholes = append(wholes, strings.FieldsFunc(v, func(r rune) bool { return strings.ContainsRune(" ;,=", r) })...)
		}
	}
	return &Redactor{sync.OnceValue(func() *regexp.Regexp { return pattern(wholes) })}
}

func pattern(secrets []string) *regexp.Regexp {
	var forms []string
	for _, s := range secrets {
		s = strings.ToValidUTF8(strings.Trim(s, "/"), "")
		if s != "" && !plainWord.MatchString(s) {
			forms = append(forms, s, url.QueryEscape(s), url.PathEscape(s), strings.ReplaceAll(s, "/", `\/`))
		}
	}
	if len(forms) == 0 {
		return nil
	}
	// Longest first, so that a secret that holds another goes whole.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	forms = slices.Compact(forms)
	for i, s := range forms {
		forms[i] = regexp.QuoteMeta(s)
		// A short secret is only sought as a word, or it would match inside hashes.
		if len(s) < 8 && forms[i] == s && isWordByte(s[0]) && isWordByte(s[len(s)-1]) {
			forms[i] = `\b` + s + `\b`
		}
	}
	return regexp.MustCompile("(?i)" + strings.Join(forms, "|"))
}

func isWordByte(b byte) bool {
	return b == '_' || '0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'z'
}

// Redact returns s without the secrets.
func (r *Redactor) Redact(s string) string {
	if secrets := r.secrets(); secrets != nil {
		return secrets.ReplaceAllLiteralString(s, mask)
	}
	return s
}

// Clean returns an endpoint's words as one short, printable line without the secrets.
func (r *Redactor) Clean(s string, limit int) string {
	// Cut well past the limit first, so that the final cut cannot leave half a secret.
	const longestSecret = 16 << 10
	return text.Clean(r.Redact(text.Clean(s, limit+longestSecret)), limit)
}
