package payments_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/payments"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/rs/zerolog"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var update = flag.Bool("update", false, "rewrite docs/openapi.json")

const (
	shop   = "0x00000000000000000000000000000000000000aa"
	secret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5"
)

// api is a service on a real chain.
type api struct {
	*testing.T
	nodes *providertest.Chain
	url   string
	payer string
}

// newAPI adds lines to the section of the first account.
func newAPI(t *testing.T, more string) api {
	nodes := providertest.New(t, 1)
	cfg, err := payments.ParseConfig(fmt.Appendf(nil, "outbox:\n  store: a.db\n  resend: same_bytes\n  raise_after: never\n  accounts:\n    - key: %x\n%s",
		crypto.FromECDSA(nodes.Accounts[0].Key), more), t.TempDir())
	expect.OK(t, err)
	conn, err := ledgerconn.Open(t.Context(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{nodes.URLs()}}}})
	expect.OK(t, err)
	service, err := payments.Open(t.Context(), cfg, conn, zerolog.Nop())
	expect.OK(t, err)
	server := httptest.NewServer(service.Handler())
	t.Cleanup(func() {
		service.Drain()
		server.Close()
		_, _ = service.Close(t.Context()), conn.Close(t.Context())
	})
	return api{t, nodes, server.URL + payments.Prefix, nodes.Accounts[0].Address.Hex()}
}

// do checks the status of a request such as "GET accounts", and returns the reply.
func (a api) do(request, body string, status int) string {
	a.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(a.Context(), method, a.url+path, strings.NewReader(body))
	expect.OK(a, err)
	response, err := http.DefaultClient.Do(r)
	expect.OK(a, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	expect.OK(a, err)
	if response.StatusCode != status {
		a.Fatalf("%.80s with %.200s gave %d %s; expected status %d", request, body, response.StatusCode, reply, status)
	}
	return string(reply)
}

func decode[T any](a api, reply string) (value T) {
	a.Helper()
	expect.OK(a, json.Unmarshal([]byte(reply), &value))
	return value
}

func (a api) entry(request, body string, status int) payments.Entry {
	a.Helper()
	return decode[payments.Entry](a, a.do(request, body, status))
}

func (a api) intent(value string) string {
	return fmt.Sprintf(`{"chain":"dev","from":%q,"to":%q,"value":%q}`, a.payer, shop, value)
}

func TestAPaymentIsMadeOnce(t *testing.T) {
	a := newAPI(t, "")
	const path = "outbox/invoice%2017%2Fb"
	expect.Equal(t, "the key", a.entry("PUT "+path, a.intent("9007199254740993"), 200).Key, "invoice 17/b")
	a.do("PUT "+path, a.intent("0x20000000000001"), 200)
	a.do("PUT "+path, a.intent("9007199254740992"), 409)
	a.do("GET outbox/other", "", 404)
	a.do("GET outbox/other/wait", "", 404)
	expect.Equal(t, "it has ended before any block", a.entry("GET "+path+"/wait?timeout=1", "", 202).State.Ended(), false)

	a.nodes.MineEvery(20 * time.Millisecond)
	e := a.entry("GET "+path+"/wait?confirmations=3", "", 200)
	expect.Equal(t, "state and value", fmt.Sprintln(e.State, e.Value), "mined 9007199254740993\n")
	balance, err := a.nodes.Truth.BalanceAt(t.Context(), common.HexToAddress(shop), nil)
	expect.OK(t, err)
	expect.Equal(t, "what the shop has", balance.String(), e.Value)
	a.do("POST "+path+"/retry", "", 409)
}

func TestBadInputNamesItsFieldAndStoresNothing(t *testing.T) {
	a := newAPI(t, "      limits: {per_payment: 1 gwei, per_day: 0.5 gwei}\n")
	good := a.intent("1")
	with := func(old, replacement string) string { return strings.Replace(good, old, replacement, 1) }
	for field, bodies := range map[string][]string{
		"body.value": {
			with(`"1"`, `1`), with(`"1"`, `1e18`), with(`"1"`, `null`), with(`,"value":"1"`, ``), a.intent(""), a.intent("1.5"), a.intent("-1"), a.intent("1e3"),
			a.intent(" 1"), a.intent("1_0"), a.intent("010"), a.intent("0x"), a.intent("1 ether"), a.intent(strings.Repeat("9", 78)), a.intent("1000000001"), a.intent("500000001"),
		},
		"body.to":      {with(shop, shop[2:]), with(shop, shop+"0"), with(shop, "0x"+strings.Repeat("0", 40)), with(shop, "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAeD")},
		"body.from":    {with(a.payer, shop), with(a.payer, ""), with(`{`, `{"pool":"x",`)},
		"body.pool":    {with(`"from"`, `"pool"`)},
		"body.chain":   {with("dev", "main")},
		"body.data":    {with(`{`, `{"data":"ff",`), with(`{`, `{"data":"0xf",`), with(`{`, `{"data":"0xff",`)},
		"body.gas":     {with(`{`, `{"gas":-1,`), with(`{`, `{"gas":1.5,`), with(`{`, `{"gas":21000.0,`), with(`{`, `{"private":true,"data":"0xff",`)},
		"body.expiry":  {with(`{`, `{"expiry":"tomorrow",`), with(`{`, `{"expiry":"9999-12-31T23:59:59-10:00",`)},
		"body.private": {with(`{`, `{"private":true,`)},
		"body.Value":   {with(`{`, `{"Value":"2",`)},
		"body.webhook": {with(`{`, `{"webhook":"SECRET",`)},
	} {
		for _, body := range bodies {
			if reply := a.do("PUT outbox/a", body, 422); !strings.Contains(reply, `"location":"`+field+`"`) || strings.Contains(reply, "SECRET") {
				t.Errorf("%s gave %s; expected it to name %s, and to quote no value", body, reply, field)
			}
		}
	}
	a.do("PUT outbox/a", with(`{`, `{"value":"2",`), 400)
	a.do("PUT outbox/a", good[:20], 400)
	a.do("PUT outbox/a", with(`{`, `{"data":"0x`+strings.Repeat("00", 300<<10)+`",`), 413)
	for _, request := range []string{
		"PUT outbox/a%0Ab", "PUT outbox/%FF", "PUT outbox/" + strings.Repeat("k", 257), "POST outbox/a/pause", "PUT outbox/x/../y", "GET outbox?state=mined&state=queued",
		"GET outbox?limit=1001", "GET outbox?state=paid", "GET outbox?after=x", "GET outbox?status=queued", "GET outbox/a/wait?timeout=301", "GET events?after=-1",
	} {
		a.do(request, good, 422)
	}
	a.do("POST pause", `{"address":""}`, 422)
	a.do("POST resume", `{"address":null}`, 422)
	a.do("POST pause", fmt.Sprintf(`{"address":%q}`, shop), 422)
	expect.Equal(t, "the entries", a.do("GET outbox", "", 200), `{"entries":[]}`)
}

func TestAnOperatorPausesListsAndActs(t *testing.T) {
	a := newAPI(t, "")
	a.do("POST pause", `{}`, 204)
	for i := range 5 {
		a.do(fmt.Sprint("PUT outbox/", i), a.intent("1"), 200)
	}
	expect.Equal(t, "the state after cancel", a.entry("POST outbox/1/cancel", "", 200).State, outbox.Rejected)
	a.do("POST outbox/0/speed-up", "", 409)
	var pages []string
	for after := "0"; after != ""; {
		page := decode[payments.Page](a, a.do("GET outbox?state=queued,pending&limit=3&after="+after, "", 200))
		var keys []string
		for _, e := range page.Entries {
			keys = append(keys, e.Key)
		}
		pages, after = append(pages, strings.Join(keys, "")), page.Next
	}
	expect.Equal(t, "the pages", fmt.Sprint(pages), "[023 4]")
	account := decode[payments.Accounts](a, a.do("GET accounts", "", 200)).Accounts[0]
	balance, err := a.nodes.Truth.BalanceAt(t.Context(), a.nodes.Accounts[0].Address, nil)
	expect.OK(t, err)
	expect.Equal(t, "the account's balance, and whether it is paused", fmt.Sprintln(account.Balance, account.Paused), fmt.Sprintln(balance, true))

	expect.Equal(t, "the state after retry", a.entry("POST outbox/1/retry", "", 200).State, outbox.Queued)
	a.do("POST resume", `{"chain":"dev"}`, 204)
	a.nodes.MineEvery(20 * time.Millisecond)
	expect.Equal(t, "how the retry ended", a.entry("GET outbox/1/wait", "", 200).State, outbox.Mined)
}

// follow returns the events of a stream up to the first in a state.
func (a api) follow(query, lastID string, until outbox.State) (events []payments.Event) {
	request, err := http.NewRequestWithContext(a.Context(), http.MethodGet, a.url+"events"+query, nil)
	expect.OK(a, err)
	request.Header.Set("Last-Event-ID", lastID)
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	expect.OK(a, err)
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if data, isData := strings.CutPrefix(lines.Text(), "data: "); isData {
			events = append(events, decode[payments.Event](a, data))
		}
		if len(events) > 0 && events[len(events)-1].State == until {
			return events
		}
	}
	a.Fatalf("the stream ended after %v; expected an event in the state %s", events, until)
	return nil
}

func statesOf(events []payments.Event) string {
	var states []string
	for _, e := range events {
		states = append(states, string(e.State))
	}
	return strings.Join(slices.Compact(states), " ")
}

func TestTheEventStreamResumes(t *testing.T) {
	a := newAPI(t, "")
	a.do("PUT outbox/a", a.intent("1"), 200)
	first := a.follow("?after=0", "", outbox.Pending)
	expect.Equal(t, "the first events", statesOf(first), "queued in_doubt pending")
	a.nodes.MineEvery(20 * time.Millisecond)
	expect.Equal(t, "the events after the second", statesOf(a.follow("?after=0", first[1].Cursor, outbox.Mined)), "pending mined")
	a.do("GET events?after=5", "", 410)
}

func TestWebhooksAreSignedAndDeliveredAgain(t *testing.T) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	expect.OK(t, err)
	var requests atomic.Int64
	deliveries := make(chan payments.Delivery, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		expect.OK(t, verifier.Verify(body, r.Header))
		expect.Equal(t, "the path", r.URL.Path, "/hook")
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusInternalServerError)
		case 2:
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		default:
			var delivery payments.Delivery
			expect.OK(t, json.Unmarshal(body, &delivery))
			deliveries <- delivery
		}
	}))
	t.Cleanup(receiver.Close)
	a := newAPI(t, fmt.Sprintf("  webhooks:\n    - {url: %s/hook, secret: %s}\n", receiver.URL, secret))
	a.do("PUT outbox/a", a.intent("1"), 200)
	a.nodes.MineEvery(20 * time.Millisecond)
	var events []payments.Event
	for len(events) == 0 || events[len(events)-1].State != outbox.Mined {
		events = append(events, (<-deliveries).Data...)
	}
	expect.Equal(t, "the states that were delivered", statesOf(events), "queued in_doubt pending mined")
}

func TestTheOpenAPIFileIsCurrent(t *testing.T) {
	const path = "../../../../docs/openapi.json"
	a := newAPI(t, "")
	var generated bytes.Buffer
	expect.OK(t, json.Indent(&generated, []byte(a.do("GET openapi.json", "", 200)+"\n"), "", "  "))
	if *update {
		expect.OK(t, os.WriteFile(path, generated.Bytes(), 0o644))
	}
	saved, err := os.ReadFile(path)
	expect.OK(t, err)
	if !bytes.Equal(saved, generated.Bytes()) {
		t.Error("docs/openapi.json is not what the code generates: run this test with -update")
	}
}
