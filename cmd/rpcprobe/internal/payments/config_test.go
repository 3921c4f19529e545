package payments_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

const (
	key        = "b71c71a67e1177ad4e901695e1b4b9ee17ae16c6668d313eac2f96dbcda3f291"
	keyAddress = "0x71562b71999873DB5b286dF957af199Ec94617F7"
	configFile = `chains: {dev: {urls: "${UNSET}"}}
outbox:
  store: agent.db
  resend: same_bytes
  raise_after: 3m
  accounts:
    - key: ${PAYER_KEY}
      limits:
        to: [0x00000000000000000000000000000000000000aa]
        per_day: 1.5 ether
`
)

func TestConfigAsPeopleSaveIt(t *testing.T) {
	t.Setenv("PAYER_KEY", "0x"+key+"\r\n")
	for _, file := range []string{
		configFile, "\uFEFF" + strings.ReplaceAll(configFile, "\n", "\r\n\r\n"),
		strings.NewReplacer("outbox", "Outbox", "per_day", "perDay", " ether", "ETH", "same_bytes", `"Same_Bytes"`, "3m", "3 M").Replace(configFile),
	} {
		cfg, err := payments.ParseConfig([]byte(file), "etc")
		expect.OK(t, err)
		limits := cfg.Outbox.Limits[common.HexToAddress(keyAddress)]
		expect.Equal(t, "the store and the limits", fmt.Sprintln(cfg.Store, limits.To, limits.PerDay),
			fmt.Sprintln(filepath.Join("etc", "agent.db"), []common.Address{common.HexToAddress(shop)}, "1500000000000000000"))
	}
}

func TestConfigMistakesAreNamedWithoutTheirValues(t *testing.T) {
	t.Setenv("PAYER_KEY", key)
	for _, c := range []struct{ old, replacement, says string }{
		{"  resend: same_bytes\n", "", "outbox.resend: is needed"},
		{"3m", "3", "line 5: outbox.raise_after"},
		{"agent.db", "mysql://me:SECRET@db/x", "outbox.store"},
		{"agent.db", "host=db password=SECRET", "outbox.store"},
		{"1.5 ether", "15", "per_day: must be a whole number of wei, written with its unit"},
		{"per_day", "daily", `unknown key "daily"`},
		{"[0x00000000000000000000000000000000000000aa]", "[]", "empty list"},
		{"${PAYER_KEY}", "${PAYER_KEY}SECRET", "line 7: outbox.accounts[0]"},
		{"key: ${PAYER_KEY}", "keystore: ${PAYER_KEY}", "its keystore cannot be read"},
		{"key: ${PAYER_KEY}", "remote: http://signer.test/SECRET", "needs the account's address"},
		{"      limits:", "      address: " + shop + "\n      limits:", "its key is that of " + keyAddress},
		{"      limits:", "    - key: ${PAYER_KEY}\n      limits:", "listed twice"},
		{"  accounts:", "  pools: {all: " + keyAddress + "}\n  accounts:", "has limits"},
		{"  accounts:", "  webhooks: {url: http://shop.test/SECRET, secret: SECRET}\n  accounts:", "its secret must be"},
	} {
		_, err := payments.ParseConfig([]byte(strings.Replace(configFile, c.old, c.replacement, 1)), t.TempDir())
		expect.Says(t, err, c.says)
		if words := err.Error(); strings.Contains(words, "SECRET") || strings.Contains(words, key) {
			t.Errorf("the error %q quotes a secret", words)
		}
	}
}
