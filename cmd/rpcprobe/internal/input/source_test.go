package input_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/input"
	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func read(content, chain string) (urls string, err error) {
	chains, err := input.Request{Sources: []string{"-"}, Stdin: strings.NewReader(content), Chain: chain}.Chains()
	for _, c := range chains {
		for _, e := range c.Plan.Endpoints {
			urls += " " + e.URL
		}
	}
	return strings.TrimSpace(urls), err
}

func TestFilesAreReadAsPeopleWriteThem(t *testing.T) {
	t.Setenv("K", "key")
	const both = "https://a.test/key https://b.test/"
	for content, want := range map[string]string{
		`export RPC_URLS="https://a.test/key,https://b.test"`:                                                                                                 both,
		"\ufeff# ours\r\nOTHER=https://c.test\r\nRPC_URLS = https://a.test/$K, https://b.test # two\r\n":                                                      both,
		"OWN=key\nrpc_urls=\"https://a.test/${OWN}\nhttps://${UNSET:-b}.test\"":                                                                               both,
		"SECRET=pa$word\nRPC_URL='https://u:pa$word@a.test/'":                                                                                                 "https://u:pa$word@a.test/",
		`["https:\/\/a.test\/key", "https://b.test"]`:                                                                                                         both,
		"{\n\t\"chains\": {\"a\": {\"urls\": [\"https://a.test/$K\", \"https://b.test\"]}}}":                                                                  both,
		"chains:\n  a:\n    urls: https://a.test/${UNSET:-key} https://b.test":                                                                                both,
		"x-one: &one {urls: https://a.test/key}\nx-two: &two {urls: https://c.test, endpoints: [{url: https://b.test}]}\nchains:\n  a:\n    <<: [*one, *two]": both,
		`"https://a.test/?tags=1,2", "https://b.test"`:                                                                                                        "https://a.test/?tags=1,2 https://b.test/",
		"# for several, use $RPC_URLS or $UNSET\rRPC_URL=https://a.test/${UNSET:-key}${UNSET:+paid}\r":                                                        "https://a.test/key",
		"OWN=old\nOWN=\nRPC_URLS=https://old.test\nRPC_URLS=\nRPC_URL=https://a.test/${OWN:-key}":                                                             "https://a.test/key",
		"RPC_URLS=https://a.test/key\nABI='[\n {\"a\":1}\n]'":                                                                                                 "https://a.test/key",
		`RPC_URLS="https://a.test/?tags=1,2"`:                                                                                                                 "https://a.test/?tags=1,2",
		`chains: {a: {urls: ["https://a.test/?tags=1,2"]}}`:                                                                                                   "https://a.test/?tags=1,2",
		`"https://a.test/key,https://b.test," # a list`:                                                                                                       both,
	} {
		got, err := read(content, "")
		expect.OK(t, err)
		expect.Equal(t, content, got, want)
	}
}

func TestWhatCannotBeReadIsRefusedWithItsCauseAndNoSecret(t *testing.T) {
	for content, cause := range map[string]string{
		"https://a.test/secret#secret":                                                "write it as %23",
		"https://a.test/?k=$KEY":                                                      "not expanded",
		"RPC_URLS=https://a.test/secret#secret":                                       "write it as %23",
		"RPC_URLS=https://a.test/${UNSET}":                                            "variable UNSET, which is not set",
		"EMPTY=\nRPC_URLS=https://a.test/${EMPTY}":                                    "variable EMPTY",
		"RPC_URLS=https://a.test/$LATER\nLATER=secret":                                "variable LATER",
		"RPC_URLS=https://u:a$secret@a.test":                                          "single quotes",
		"A=1\nRPC_URLS=\"https://a.test/secret":                                       "line 2",
		"RPC_URLS=https://a.test,\n  https://b.test/secret":                           "a line of its own",
		`RPC_URLS="https://a.test/"secret`:                                            "line 1 goes on after its closing quote",
		"RPC_URLS=https://a.test/${UNSET:?secret}":                                    "variable UNSET",
		"RPC_URLS=https://u:a$SECRET@a.test":                                          "single quotes",
		"chains: {a: {urls: 'https://u:a$SECRET@a.test/'}}":                           "write $$",
		"chains:\n a:\n  urls: >\n   https://a.test # main\n   https://b.test/secret": "would hide all that follows",
		"DATABASE=https://a.test/secret":                                              "RPC_URLS",
		"chains: {a: {urls: 'https://a.test/$UNSET'}}":                                "variable UNSET",
		"chains: {a: {urls: 'https://u:a$secret@a.test/'}}":                           "write $$",
		"chains: {a: {urls: 'https://a.test/secret#secret'}}":                         "write it as %23",
		`{"urls": ["https://a.test/secret"]}`:                                         `unknown key "urls"`,
	} {
		_, err := read(content, "")
		expect.Says(t, err, cause)
		expect.Equal(t, "the error for "+content+" shows a secret", strings.Contains(strings.ToLower(fmt.Sprint(err)), "secret"), false)
	}
}

func TestOneChainNeedsOnlyItsOwnVariables(t *testing.T) {
	const content = "chains: {a: {urls: https://a.test}, a.b: {urls: '${UNSET}'}, b: {urls: '${UNSET}'}}"
	got, err := read(content, "a")
	expect.OK(t, err)
	expect.Equal(t, "its URLs", got, "https://a.test/")
	_, err = read(content, "c")
	expect.Says(t, err, "a, a.b, b")
}

func FuzzSources(f *testing.F) {
	f.Add("export A='b'\nRPC_URLS=\"http://a.test/${A}${B:-c}\"")
	f.Add("x-a: &a {urls: http://a.test}\nchains: {a: {<<: [*a]}}")
	f.Add(`["http://a.test/?a,b"]`)
	f.Fuzz(func(t *testing.T, content string) {
		if urls, err := read(content, ""); err == nil && strings.ContainsFunc(urls, unicode.IsControl) {
			t.Fatalf("it read %q", urls)
		}
	})
}
