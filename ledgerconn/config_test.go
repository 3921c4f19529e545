package ledgerconn_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
)

const configFile = `workers: 8
chains:
  base: &base
    chain_id: 8453
    urls:
      - https://a.test/${KEY}  # paid
      - https://b.test
    max_retries: 0
    timeouts:
      heavy_attempt: 90s
    max_fee: 1.5 gwei
    endpoints:
      - url: https://relay.test
        write_only: true
        header:
          X-Key: ${KEY}
  other:
    <<: *base
    chain_id: "10"
    urls: https://c.test, https://d.test
`

func TestConfigAsPeopleSaveIt(t *testing.T) {
	t.Setenv("KEY", "SECRET\r\n")
	base := ledgerconn.ChainConfig{
		ChainID: 8453, URLs: []string{"https://a.test/SECRET", "https://b.test"}, MaxRetries: new(0), MaxFee: 1_500_000_000,
		Timeouts:  provider.Timeouts{HeavyAttempt: 90 * time.Second},
		Endpoints: []provider.Endpoint{{URL: "https://relay.test", WriteOnly: true, Header: http.Header{"X-Key": {"SECRET"}}}},
	}
	other := base
	other.ChainID, other.URLs = 10, []string{"https://c.test, https://d.test"}
	want := ledgerconn.Config{Workers: 8, Chains: map[string]ledgerconn.ChainConfig{"base": base, "other": other}}

	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(configFile)
	for _, file := range []string{
		configFile, wide, "\uFEFF" + strings.ReplaceAll(configFile, "\n", "\r\n\r\n"), "---\n" + configFile + "---\n",
		strings.NewReplacer("chain_id", "Chain-ID", "max_fee", "maxFee", " gwei", "\u00a0GWei", "true", "Yes").Replace(configFile),
	} {
		got, err := ledgerconn.ParseConfig([]byte(file))
		expect.OK(t, err)
		expect.Equal(t, "difference", cmp.Diff(want, got), "")
	}
}

func TestConfigMistakesNameKeyAndLine(t *testing.T) {
	t.Setenv("KEY", "SECRET")
	for _, tc := range [][3]string{
		{"workers: 8", "wrokers: 8", `line 1: unknown key "wrokers" (the keys here are workers, queue, chains)`},
		{"workers: 8", "workers: 0", "line 1: workers: must be positive"},
		{"workers: 8", "workers: ${KEY}", "line 1: workers: must be a whole number"},
		{"workers: 8", "workers: 010", "leading zero"},
		{"workers: 8", "workers:", "line 1: workers: has no value"},
		{"max_retries: 0", "Chain_ID: 1", "line 8: chains.base.chain_id: is given twice"},
		{"90s", "90", "line 10: chains.base.timeouts.heavy_attempt: must be a time with its unit"},
		{"1.5 gwei", "1,5 gwei", "line 11: chains.base.max_fee: must be an amount with its unit"},
		{"https://b.test", "b.test/${KEY}", "line 7: chains.base.urls[1]: URL list: entry 1 (line 1) has no scheme"},
		{"https://b.test", "https://b.test/${NO_SUCH}", "line 7: chains.base.urls[1]: needs the environment variable NO_SUCH"},
		{"https://b.test", "[${KEY}]", "put quotes around"},
		{"https://relay.test", "${KEY}", "line 13: chains.base.endpoints[0]: the URL has no scheme"},
		{"write_only: true", "tier: -1", "line 14: chains.base.endpoints[0].tier"},
		{"    max_retries", "\tmax_retries", "not tabs"},
		{"max_retries: 0", "read_methods: eth_sendRawTransaction", "line 3: chains.base: WithReadMethods"},
		{"max_retries: 0", "<<: *base", "merges itself"},
		{configFile, "", "empty"},
		{configFile, "workers: 1", "chains: must hold"},
	} {
		_, err := ledgerconn.ParseConfig([]byte(strings.Replace(configFile, tc[0], tc[1], 1)))
		expect.Says(t, err, tc[2])
		expect.Equal(t, "key shown", strings.Contains(fmt.Sprint(err), "SECRET"), false)
	}
	_, err := ledgerconn.Open(t.Context(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"base": {RetryAttempts: -1}}})
	expect.Says(t, err, "chains.base.retry_attempts")
}

func FuzzParseConfig(f *testing.F) {
	f.Add(strings.ReplaceAll(configFile, "${KEY}", "key"))
	f.Fuzz(func(t *testing.T, file string) {
		if cfg, err := ledgerconn.ParseConfig([]byte(file)); err == nil && len(cfg.Chains) == 0 {
			t.Fatal("accepted a file with no chain")
		}
	})
}
