package outbox_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/boltfile"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

var seed = flag.Uint64("seed", 1, "the seed of the property tests")

// fill submits from so many goroutines.
func fill(t testing.TB, box *outbox.Outbox, first, n, callers int) {
	var (
		next atomic.Int64
		all  sync.WaitGroup
	)
	for range callers {
		all.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				_, err := box.Submit(keyOf(first+i), payment(first+i))
				expect.Equal(t, "error", err, nil)
			}
		})
	}
	all.Wait()
}

func contents(path string) (string, error) {
	var all bytes.Buffer
	for e, err := range outbox.Read(path) {
		if err != nil {
			return "", err
		}
		fmt.Fprintln(&all, e.Key, e.State, e.Value, len(e.Transactions))
	}
	return all.String(), nil
}

// unpack puts a fixture in the place of a new rig's file.
func unpack(t *testing.T, name string) *rig {
	data := expect.Gunzip(t, "testdata/"+name)
	r := &rig{t: t, nodes: providertest.New(t, 2), path: tempFile(t)}
	expect.OK(t, os.WriteFile(r.path, data, 0o644))
	return r
}

// The fixtures were written by the release of format 1, with its endpoints failing. They must open for ever.
func TestFormatOneOpensAndCarriesOn(t *testing.T) {
	r := unpack(t, "v1.db.gz")
	got, err := contents(r.path)
	expect.OK(t, err)
	expect.Equal(t, "entries", got, "payment 2 in_doubt 3 1\npayment 3 queued 4 0\npayment 1 mined 2 1\npayment 0 expired 1 0\n")

	// On this new chain, the mined one is as good as undone by a reorg.
	cfg := usual()
	cfg.Keep = 200 * 365 * 24 * time.Hour
	r.nodes.MineEvery(50 * time.Millisecond)
	r.restart(cfg)
	r.reaches(3, outbox.Mined)
	for i := 1; i <= 3; i++ {
		expectPaidOnce(t, r.nodes, i)
	}
}

func TestFormatOneKeepsEveryStateAndProvesNothing(t *testing.T) {
	r := unpack(t, "v1-states.db.gz")
	// Entry 4 was paid, and was called replaced. Entries 11 and 12 have bytes that were refused, and 11 was queued.
	want := []string{
		"mined true 1", "reverted true 1", "rejected true 0", "expired true 0", "replaced true 1", "mined false 1", "reverted false 1",
		"pending false 1", "pending false 1", "in_doubt false 1", "queued false 0", "in_doubt false 1", "rejected true 1",
	}
	check := func(when string) {
		got := map[string]string{}
		for e, err := range outbox.Read(r.path) {
			expect.OK(t, err)
			got[e.Key] = fmt.Sprint(e.State, " ", e.Final, " ", len(e.Transactions))
		}
		expect.Equal(t, "entries "+when, len(got), len(want))
		for i := range want {
			expect.Equal(t, fmt.Sprint("state, finality and transactions of entry ", i, " ", when), got[keyOf(i)], want[i])
		}
	}
	check("as the file is")
	cfg := usual()
	cfg.Keep, cfg.Accounts = 200*365*24*time.Hour, nil
	for _, a := range r.nodes.Accounts {
		cfg.Accounts = append(cfg.Accounts, ledgerconn.Account{Address: a.Address, Signer: a.Sign})
	}
	box := open(t, r.path, offline(t), cfg)
	for _, i := range []int{1, 2, 3, 4, 12} {
		expect.Says(t, box.Retry(keyOf(i)), "format 1", "resolve it")
	}
	expect.OK(t, box.Close(t.Context()))
	check("after the migration")

	// On this new chain, none of its transactions has been mined.
	r.nodes.MineEvery(10 * time.Millisecond)
	r.restart(cfg)
	expect.OK(t, r.Resolve(keyOf(4), true))
	expect.OK(t, r.Resolve(keyOf(12), false))
	expect.OK(t, r.Retry(keyOf(12)))
	for _, i := range []int{5, 7, 9, 10, 11, 12} {
		r.until(i, func(e outbox.Entry) bool { return e.State == outbox.Mined && e.Final })
		expectPaidOnce(t, r.nodes, i)
	}
	r.reaches(4, outbox.Mined)
	r.reaches(8, outbox.Replaced)
}

func TestFilesThatCannotBeUsedAreRefusedUntouched(t *testing.T) {
	conn, path := offline(t), tempFile(t)
	refused := func(want error) {
		t.Helper()
		before, _ := os.ReadFile(path)
		_, err := outbox.Open(path, conn, usual())
		expect.Is(t, err, want)
		after, _ := os.ReadFile(path)
		expect.Equal(t, "untouched", bytes.Equal(before, after), true)
	}
	box := open(t, path, conn, usual())
	refused(outbox.ErrLocked) // while it has no entry to save
	fill(t, box, 0, 1, 1)
	expect.OK(t, box.Close(t.Context()))

	other, err := ledgerconn.Open(t.Context(), ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"other": offlineChain}})
	expect.OK(t, err)
	defer other.Close(t.Context())
	_, err = outbox.Open(path, other, usual())
	expect.Says(t, err, `entries for the chain "dev"`)

	expect.OK(t, os.WriteFile(path, bytes.Repeat([]byte("not an outbox\n"), 2000), 0o600))
	refused(outbox.ErrDamaged)

	expect.OK(t, os.Remove(path))
	newer, err := boltfile.Open(path, boltfile.Format{Version: 3}, false)
	expect.OK(t, err)
	expect.OK(t, newer.Close())
	refused(outbox.ErrVersion)
}

func TestDamageIsFoundOrHarmless(t *testing.T) {
	path := tempFile(t)
	box := open(t, path, offline(t), usual())
	fill(t, box, 0, 300, 50)
	expect.OK(t, box.Close(t.Context()))
	want, err := contents(path)
	expect.OK(t, err)
	sound, err := os.ReadFile(path)
	expect.OK(t, err)
	used, found := len(bytes.TrimRight(sound, "\x00")), 0
	for round := range uint64(300) {
		random, data := rand.New(rand.NewPCG(*seed, round)), bytes.Clone(sound)
		switch at := random.IntN(used); round % 5 {
		case 0:
			data = data[:at]
		case 1:
			clear(data[at&^4095:][:4096])
		case 2: // in the header of a page
			data[at&^4095+random.IntN(80)] ^= 1 << random.IntN(8)
		case 3:
			data[random.IntN(2)*4096+random.IntN(80)] ^= 1 << random.IntN(8)
		default:
			data[at] ^= 1 << random.IntN(8)
		}
		expect.OK(t, os.WriteFile(path, data, 0o600))
		if got, err := contents(path); errors.Is(err, outbox.ErrDamaged) {
			found++
		} else if got != want {
			t.Fatalf("round %d lost or changed entries: %v", round, err)
		}
	}
	expect.Between(t, "damage found", found, 100, 299)
}

// go test ./ledgerconn/outbox -run '^$' -bench . -benchtime 1x
func BenchmarkQueue(b *testing.B) {
	const alone, total = 500, 100_000
	for b.Loop() {
		conn, path := offline(b), tempFile(b)
		box, start := open(b, path, conn, usual()), time.Now()
		fill(b, box, 0, alone, 1)
		b.ReportMetric(alone/time.Since(start).Seconds(), "submits/s-alone")
		start = time.Now()
		fill(b, box, alone, total-alone, 256)
		b.ReportMetric((total-alone)/time.Since(start).Seconds(), "submits/s-256")
		expect.OK(b, box.Close(b.Context()))

		start = time.Now()
		box = open(b, path, conn, usual())
		b.ReportMetric(float64(time.Since(start).Milliseconds()), "reopen-ms")
		expect.Equal(b, "queued", box.Status()[0].Queued, total)
	}
}
