package ledgerconn_test

import (
	"context"
	"math/big"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// BenchmarkIsolation reads a contract on a healthy chain, first alone, and then
// while another chain hangs with full lanes and 10,000 of its receipt waits fall due together.
//
//	go test ./ledgerconn -run '^$' -bench Isolation -benchtime 1x -count 5
func BenchmarkIsolation(b *testing.B) {
	const waits, due, window = 10_000, 8 * time.Second, 2 * time.Second
	nodes := providertest.New(b, 1)
	sick, err := providertest.Serve(fakenode.New())
	expect.OK(b, err)
	b.Cleanup(sick.Close)
	conn := openAll(b, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{
		"healthy": {URLs: []string{nodes.URLs()}, RetryTimeout: 20 * time.Millisecond},
		"sick":    {URLs: []string{sick.URL}, RetryTimeout: due},
	}})
	healthy, stuck := chainOf(b, conn, "healthy"), chainOf(b, conn, "sick")
	vault := registerVault(b, healthy)
	deployment, err := vault.Deploy(b.Context(), accountOf(nodes.Accounts[0]), "", 7)
	nodes.Mine()
	vault = vault.At(mined(b)(deployment, err).ContractAddress)

	p99 := func() time.Duration {
		var took []time.Duration
		for end := time.Now().Add(window); time.Now().Before(end); {
			start, value := time.Now(), new(big.Int)
			expect.OK(b, vault.Read(b.Context(), value, "value"))
			took = append(took, time.Since(start))
			expect.Equal(b, "value", value.Int64(), 7)
		}
		slices.Sort(took)
		return took[len(took)*99/100]
	}
	for b.Loop() {
		sick.Heal()
		p99()
		idle, before := p99(), memoryInUse()

		ctx, cancel := context.WithCancel(b.Context())
		var load sync.WaitGroup
		first := time.Now()
		for range waits {
			load.Go(func() { _, _ = stuck.Ledger.Receipt(ctx, hash) })
		}
		for sick.Calls(getReceipt) < waits || conn.Stats().Running > 0 {
			<-time.After(10 * time.Millisecond)
		}
		perWait := (memoryInUse() - before) / waits

		sick.Set(providertest.Hang())
		stuckVault := registerVault(b, stuck).At(someone)
		for range 1100 {
			load.Go(func() { _, _ = stuck.Ledger.Balance(ctx, someone) })
			load.Go(func() { _ = stuckVault.Read(ctx, nil, "value") })
		}
		<-time.After(time.Until(first.Add(due - window/10)))
		loaded := p99()
		expect.Equal(b, "queued", conn.Stats().Queued, 2*1024)
		cancel()
		load.Wait()

		b.ReportMetric(float64(idle.Microseconds()), "idle-p99-µs")
		b.ReportMetric(float64(loaded.Microseconds()), "loaded-p99-µs")
		b.ReportMetric(float64(loaded)/float64(idle), "ratio")
		b.ReportMetric(perWait/1024, "KiB/wait")
	}
}

func memoryInUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
