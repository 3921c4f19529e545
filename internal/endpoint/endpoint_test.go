package endpoint_test

import (
	"strings"
	"testing"
	"unicode"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
)

func TestLabelsShowOnlyTheRegisteredDomain(t *testing.T) {
	for raw, want := range map[string]string{
		"https://u:KEY@KEY.eth.example.com/KEY?k=KEY":   "example.com#1",
		"https://key.example.co.uk:8545":                "example.co.uk:8545#1",
		"https://key.herokuapp.com":                     "herokuapp.com#1",
		"http://0123456789abcdef0123456789abcdef.local": "*.local#1",
		"http://localhost:8545":                         "localhost:8545#1",
		"http://[::1]:8545":                             "[::1]:8545#1",
	} {
		u, err := endpoint.Parse(raw)
		if err != nil {
			t.Fatal(err)
		}
		if got := endpoint.Label(u, 1); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRedactionLeavesOrdinaryWords(t *testing.T) {
	u, _ := endpoint.Parse("https://eth.example.com/v2/mainnet/ab12")
	const said = "eth_call on mainnet v2: nonce too low in 0xffab12ff"
	if got := endpoint.NewRedactor(u, nil).Redact(said + " for ab12"); got != said+" for [redacted]" {
		t.Error(got)
	}
}

func FuzzParseList(f *testing.F) {
	f.Add("\uFEFF['HTTPS://u:p@a.test/k?x=1', \"http://[::1]:80\"] # c\r\n- http://b.test")
	f.Fuzz(func(t *testing.T, list string) {
		urls, err := endpoint.ParseList(list)
		if err != nil && (len(err.Error()) > 200 || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
			t.Fatalf("the error quotes its input: %q", err)
		}
		for _, u := range urls {
			if label := endpoint.Label(u, 1); strings.ContainsFunc(label, unicode.IsControl) {
				t.Fatalf("label %q", label)
			}
			if shown := endpoint.NewRedactor(u, nil).Clean(u.String(), 1000); len(u.RawQuery) > 12 && strings.Contains(shown, "?"+u.RawQuery) {
				t.Fatalf("the query shows in %q", shown)
			}
		}
	})
}
