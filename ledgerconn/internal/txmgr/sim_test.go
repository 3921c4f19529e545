package txmgr

import (
	"context"
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

var (
	histories = flag.Int("histories", 2000, "how many histories the simulation runs")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first history")
	trace     = flag.Bool("trace", false, "print each change of an entry; use it with -histories 1")
)

// For the full run: go test ./ledgerconn/internal/txmgr -run Histories -histories 100000 -v
func TestHistoriesPayOnceAndEnd(t *testing.T) {
	var (
		next, failures atomic.Int64
		workers        sync.WaitGroup
		mu             sync.Mutex
		tally          = map[string]int{}
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(*histories) && failures.Load() < 5; i = next.Add(1) {
				seed := *firstSeed + uint64(i) - 1
				s := newSimulation(seed)
				s.run()
				mu.Lock()
				for what, n := range s.tally {
					tally[what] += n
				}
				mu.Unlock()
				if s.violation != "" {
					failures.Add(1)
					t.Errorf("with -seed %d -histories 1: %s", seed, s.violation)
				}
			}
		})
	}
	workers.Wait()
	t.Log(tally)
	if *histories < 1000 || t.Failed() {
		return
	}
	for _, what := range []string{
		string(Mined), string(Reverted), string(Rejected), string(Replaced), string(Expired),
		"crashes", "restores", "reorgs", "outside", "held", "retries", "direct", "batches", "bursts", "crowded out", "moves",
	} {
		if tally[what] == 0 {
			t.Errorf("no history had any of %q, so the simulation does not test that", what)
		}
	}
}

// intent is what the test knows of one payment, whatever the journal says.
type intent struct {
	name string
	// forgotten says that a restored backup lacks a retry of it, so it may show the end of an earlier try.
	forgotten bool
	// For a direct payment:
	content fees.Content
	payment *Payment
	nonces  []uint64 // of its sends
}

// simulation is one history: faults at random for a while, and then none.
type simulation struct {
	simChain
	faulty                 bool
	failRate, lieRate      float64
	listsPools, hidesPools bool
	resend, raise          bool
	poolsFull              bool // which they call underpriced
	samePayee              bool
	broadcasts             bool
	share                  uint64 // how many of the account's transactions a pool takes, or 0 for any number
	restored               bool

	disk, backup simDisk
	process      *simProcess
	account      *Account
	queue        *Queue
	busy         bool // in meanwhile
	syncing      bool

	intents map[string]*intent
	owners  map[common.Hash]*intent // of each transaction that pays
	directs []*intent               // of this process
	sending *intent                 // the direct payment that is being sent
	retry   *intent                 // the one that was refused, and that its caller tries again
	names   int

	tally     map[string]int
	violation string
}

func newSimulation(seed uint64) *simulation {
	s := &simulation{intents: map[string]*intent{}, owners: map[common.Hash]*intent{}, tally: map[string]int{}}
	r := rand.New(rand.NewPCG(seed, 15))
	s.simChain = simChain{random: r, now: time.Unix(1e9, 0), finalDepth: []uint64{0, 2, 6, 20}[r.IntN(4)], behaviours: map[common.Address]behaviour{}, undone: map[uint64]bool{}}
	s.blocks = []*simBlock{{time: s.now, balance: 1e17}}
	s.failRate, s.lieRate = []float64{0, 0.05, 0.3}[r.IntN(3)], []float64{0, 0.2, 0.7}[r.IntN(3)]
	s.listsPools, s.hidesPools, s.samePayee = s.chance(0.5), s.chance(0.1), s.chance(0.25)
	s.resend, s.raise = s.chance(0.8), s.chance(0.5)
	prunedIndex, prunedState := s.chance(0.3), s.chance(0.5)
	for range 1 + r.IntN(3) {
		var nodes []*simNode
		for range 1 + r.IntN(3) {
			n := &simNode{view: s.view, pool: map[uint64]*types.Transaction{}, minBump: []int64{10, 10, 25}[r.IntN(3)], indexLag: r.Uint64N(3)}
			if prunedIndex {
				n.indexDepth, n.noReceipts = 1+r.Uint64N(3), s.chance(0.4)
			}
			if prunedState {
				n.stateDepth, n.saysZero = 1+r.Uint64N(4), s.chance(0.3)
			}
			nodes = append(nodes, n)
		}
		s.endpoints = append(s.endpoints, nodes)
	}
	for range r.IntN(4) { // the account has a past
		s.mine(simTx{tx: s.outsideTx(s.tip().count)})
	}
	s.broadcasts, s.share = s.chance(0.3), []uint64{0, 0, 1, usualShare}[r.IntN(4)]
	s.disk.moved = map[string]bool{}
	s.start()
	return s
}

func (s *simulation) violate(format string, args ...any) {
	if s.violation == "" {
		s.violation = fmt.Sprintf("at block %d: ", s.head()) + fmt.Sprintf(format, args...)
	}
}

func (s *simulation) log(format string, args ...any) {
	if *trace {
		fmt.Printf("block %d (final %d, count %d): %s\n", s.head(), s.final, s.tip().count, fmt.Sprintf(format, args...))
	}
}

func sign(_ context.Context, _ *big.Int, tx *types.Transaction) (*types.Transaction, error) {
	return tx, nil
}

// start begins a new process on the disk.
func (s *simulation) start() {
	p := &simProcess{simulation: s}
	m := New(context.Background(), p, 30*time.Second)
	m.now = func() time.Time { return s.now }
	m.newTag = func() uint64 { return s.random.Uint64N(fees.Tags) }
	m.sleep = func(context.Context, time.Duration) error {
		s.mine()
		return p.reach()
	}
	m.together = func(tasks ...func() error) (first error) {
		for _, task := range tasks {
			if err := task(); first == nil {
				first = err
			}
		}
		return first
	}
	m.spawn = func(f func()) {
		if s.account.dispatching && len(s.account.waiting) == 1 && !s.account.waiting[0].finished() { // its caller is waiting for it
			f()
		} else {
			p.spawned = append(p.spawned, f)
		}
	}
	always := func(context.Context) error { return nil }
	s.process, s.account, s.directs, s.retry = p, m.Own(simAccount), nil, nil
	s.queue, _ = s.account.Attach(context.Background(), QueueConfig{
		Journal: p, Inherited: uint64(len(s.disk.entries)), Signer: sign, Ready: always, Pace: always, Abort: context.Background(),
		Siblings: func(context.Context, string) ([]*Queue, error) { return nil, nil },
		Resend:   func(Payment) bool { return s.resend },
		Raise:    func(e Payment) bool { return s.raise && s.now.Sub(e.SignedAt) > 5*time.Second },
	})
}

func (s *simulation) run() {
	s.faulty = true
	for range 10 + s.random.IntN(70) {
		s.disturb()
		s.work()
		if s.process.dead {
			s.restart()
		}
	}

	s.faulty, s.paused, s.minTip, s.deposit = false, false, 0, 1e17
	for _, n := range s.nodes() {
		n.lags, n.swallows = 0, false
	}
	s.log("the faults stop")
	clear(s.disk.moved)
	_ = s.queue.SetPaused(context.Background(), false)
	const limit = 1500
	for step := 0; s.violation == "" && slices.ContainsFunc(s.disk.entries, func(e Payment) bool { return !e.Final() }); step++ {
		if step == limit {
			s.violate("entries have not ended %d blocks after the faults stopped: %s", limit, s.describeUnfinished())
		}
		s.mine()
		s.work()
		if step%20 == 19 {
			s.doWhatTheReasonsAsk()
		}
	}
	for range 30 { // whatever can still be mined gets its chance
		s.mine()
	}
	s.checkEnd()
}

func (s *simulation) describeUnfinished() string {
	var lines []string
	for _, e := range s.disk.entries {
		if !e.Final() {
			lines = append(lines, fmt.Sprintf("%s is %s with nonce %d: %q", e.Key, e.State, e.Nonce, e.Reason))
		}
	}
	return fmt.Sprintf("the count is %d; %s", s.tip().count, strings.Join(lines[:min(len(lines), 4)], "; "))
}

// work is one round of the outbox.
func (s *simulation) work() {
	ctx := context.Background()
	s.sync()
	s.runSpawned()
	_, _ = s.queue.Advance(ctx)
	var overdue []Payment
	for _, e := range s.disk.entries {
		if e.State == Queued && e.overdue(s.now) && !s.disk.moved[e.Key] {
			overdue = append(overdue, e.Snapshot())
		}
	}
	_ = s.queue.Expire(ctx, overdue)
	s.checkPaidOnce()
}

// runSpawned does what the manager has left to goroutines.
func (s *simulation) runSpawned() {
	spawned := s.process.spawned
	s.process.spawned, s.sending = nil, &intent{}
	for _, f := range spawned {
		f()
	}
	s.sending = nil
}

func (s *simulation) sync() {
	s.syncing = true
	_, _ = s.account.Sync(context.Background())
	s.syncing = false
}

// meanwhile is what can happen in the middle of a call.
func (s *simulation) meanwhile(p *simProcess) {
	if s.busy {
		return
	}
	s.busy = true
	switch roll := s.random.IntN(400); {
	case roll < 2:
		p.dead = true
	case roll < 12:
		s.mine()
	case roll < 14:
		s.reorgChain()
	case roll < 18:
		s.operate()
	case roll < 30 && !s.syncing && s.sending == nil:
		s.sync()
	}
	s.busy = false
}

func (s *simulation) reorgChain() {
	s.tally["reorgs"]++
	s.reorg()
	s.log("a reorg")
}

// disturb is what happens between two rounds.
func (s *simulation) disturb() {
	nodes := s.nodes()
	n := nodes[s.random.IntN(len(nodes))]
	switch roll := s.random.IntN(100); {
	case roll < 22:
		s.submit()
	case roll < 23:
		for range 2 * usualShare {
			s.submit()
		}
	case roll < 30:
		s.sendDirectly()
	case roll < 34:
		s.checkDirect()
	case roll < 40:
		s.operate()
	case roll < 47:
		n.lags = 1 + s.random.IntN(15)
	case roll < 50:
		n.swallows = !n.swallows
	case roll < 55:
		s.reorgChain()
	case roll < 58:
		s.dropPending()
	case roll < 63:
		s.useOutsideWallet()
	case roll < 65:
		s.paused = !s.paused
	case roll < 68:
		s.minTip = []int64{0, 2 * simTip, 1e9}[s.random.IntN(3)]
	case roll < 70:
		s.deposit = []int64{-1e18, 1e17}[s.random.IntN(2)]
	case roll < 74:
		s.backup = s.disk.clone()
		s.log("a backup")
	case roll < 77:
		s.process.dead = true
	case roll < 80:
		s.sendBurst()
	case roll < 83: // the other accounts of the pool give back what they could not pay
		clear(s.disk.moved)
	}
	if s.chance(0.7) {
		s.mine()
	}
}

// restart begins a new process after a downtime, at times from a backup.
func (s *simulation) restart() {
	s.tally["crashes"]++
	s.log("a crash")
	for range []int{0, 1, 5, 90}[s.random.IntN(4)] {
		s.mine()
	}
	if len(s.backup.entries) > 0 && s.chance(0.3) {
		s.tally["restores"]++
		s.settle() // a restored file can learn only of the transactions that the chain shows
		for i, old := range s.backup.entries {
			now := s.disk.entries[i]
			sameTry := len(old.Variants) > 0 && now.variant(old.Variants[0].Tx.Hash()) != nil || old.Final() && old.FinalAt.Equal(now.FinalAt)
			if old.State != Queued && !sameTry {
				s.intents[old.Key].forgotten = true
			}
		}
		s.disk, s.restored = s.backup.clone(), true
		s.log("the backup is restored")
	}
	s.start()
}

func (s *simulation) newIntent() *intent {
	s.names++
	i := &intent{name: fmt.Sprint("payment ", s.names)}
	to := common.BigToAddress(big.NewInt(int64(0x10000 + s.names)))
	i.content = fees.Content{To: &to, Value: big.NewInt(1000)}
	switch roll := s.random.IntN(20); {
	case s.samePayee:
		to = common.HexToAddress("0x54090")
	case roll < 6:
		s.behaviours[to], i.content.Data = behaviour(roll), []byte{1}
	case roll < 9:
		to, i.content.Data = common.HexToAddress("0x70ce0"), fmt.Append(nil, "send", s.names)
		s.behaviours[to] = pausable
	}
	s.intents[i.name] = i
	return i
}

func (s *simulation) submit() {
	i := s.newIntent()
	e := Payment{Key: i.name, Sequence: uint64(len(s.disk.entries) + 1), Content: i.content, State: Queued, SubmittedAt: s.now}
	if s.chance(0.15) {
		e.Expiry = s.now.Add(time.Duration(s.random.IntN(15)) * time.Second)
	}
	if s.chance(0.1) && s.behaviours[*e.Content.To] != noCode {
		e.Content.Gas = simGas
	}
	if s.chance(0.05) {
		e.Options.Deadline = s.now.Add(time.Duration(s.random.IntN(15)) * time.Second)
	}
	if s.chance(0.5) {
		e.Pool = "pool"
	}
	s.disk.entries = append(s.disk.entries, e)
}

// sendDirectly acts as the docs say: it makes a payment again only if it got nothing to wait on.
func (s *simulation) sendDirectly() {
	s.tally["direct"]++
	s.sending = s.retry
	if s.sending == nil {
		s.sending = s.newIntent()
	}
	i := s.sending
	content := i.content
	if s.behaviours[*content.To] == works && s.chance(0.3) { // so that it may keep the nonce
		content.Gas = simGas
	}
	sent, _ := s.account.Send(context.Background(), content, Options{}, sign)
	s.log("the direct %s was %s", i.name, sent.Outcome)
	s.sending, s.retry = nil, i
	if sent.MayBeMined() {
		i.payment, s.retry = sent.Payment, nil
		s.directs = append(s.directs, i)
	} else if s.behaviours[*i.content.To] != works {
		s.retry = nil
	}
}

// sendBurst is several direct payments whose callers all wait at once. None of them is tried again.
func (s *simulation) sendBurst() {
	ctx, a := context.Background(), s.account
	var intents []*intent
	s.sending = &intent{}
	for range 2 + s.random.IntN(2*usualShare) {
		s.names++
		to := common.BigToAddress(big.NewInt(int64(0x10000 + s.names)))
		i := &intent{name: fmt.Sprint("payment ", s.names), content: fees.Content{To: &to, Value: big.NewInt(1000)}}
		d, err := a.prepare(ctx, i.content)
		if err != nil {
			continue
		}
		s.intents[i.name], intents = i, append(intents, i)
		signAs := func(_ context.Context, _ *big.Int, tx *types.Transaction) (*types.Transaction, error) {
			if s.chance(s.failRate / 4) {
				return nil, errSimFailed
			}
			if *tx.To() == to {
				s.owners[tx.Hash()], i.nonces = i, []uint64{tx.Nonce()}
			}
			return tx, nil
		}
		a.waiting = append(a.waiting, &request{ctx: ctx, draft: d, sign: signAs, done: make(chan struct{})})
	}
	requests := slices.Clone(a.waiting)
	a.dispatch()
	s.sending = nil
	s.tally["bursts"]++
	for n, r := range requests {
		if !r.finished() {
			s.violate("%s got no answer", intents[n].name)
		} else if r.result.MayBeMined() {
			intents[n].payment = r.result.Payment
			s.directs = append(s.directs, intents[n])
		}
	}
}

// checkDirect is one poll of a caller's wait.
func (s *simulation) checkDirect() {
	if len(s.directs) == 0 {
		return
	}
	ctx, i := context.Background(), s.directs[s.random.IntN(len(s.directs))]
	defer s.account.Watch(i.payment)()
	s.syncing = true
	progress, _ := s.account.Check(ctx, ctx, i.payment)
	s.syncing = false
	switch {
	case progress.Receipt != nil && *progress.Mined.To() != simAccount && s.owners[progress.Receipt.TxHash] != i:
		s.violate("the wait for %s got the receipt of another payment", i.name)
	case progress.Final && progress.Inclusion.Result == Displaced && s.timesPaid()[i] > 0 && i.nonces[0] == i.payment.Nonce:
		s.violate("%s was called replaced, and it was paid", i.name)
	case progress.Gap != nil:
		s.closeGap(progress.Gap)
	}
}

func (s *simulation) closeGap(gap *Gap) {
	s.sending = &intent{}
	if len(gap.Dropped) > 0 && s.chance(0.5) {
		_, _ = s.account.SendSigned(context.Background(), gap.Dropped[0].Tx)
	} else {
		_, _ = s.account.Cancel(context.Background(), gap.Nonce, sign)
	}
	s.sending = nil
}

func (s *simulation) outsideTx(nonce uint64) *types.Transaction {
	s.names++
	to := common.HexToAddress("0x0d51de")
	return types.NewTx(&types.DynamicFeeTx{Nonce: nonce, To: &to, Value: big.NewInt(int64(s.names)), Gas: simGas, GasTipCap: big.NewInt(2e9), GasFeeCap: big.NewInt(3e9)})
}

// useOutsideWallet spends the account's next nonce from elsewhere.
func (s *simulation) useOutsideWallet() {
	s.tally["outside"]++
	nonce := s.tip().count
	s.log("a wallet uses the account")
	switch s.random.IntN(5) {
	case 0:
		s.mine(simTx{tx: s.outsideTx(nonce), authorization: true})
	case 1: // out of turn, so it uses no nonce
		s.mine(simTx{tx: s.outsideTx(nonce + 1 - min(nonce+1, 2*s.random.Uint64N(2))), authorization: true})
	case 2: // it speeds up an entry, which pays that
		for _, e := range s.disk.entries {
			if e.State == Pending && e.Nonce == nonce && !e.cancelling() {
				content := e.Content
				content.Gas = simGas + s.head()
				tx := content.Transaction(common.Big1, nonce, fees.Offer{Tip: big.NewInt(2e9), Cap: big.NewInt(3e9)})
				s.owners[tx.Hash()] = s.intents[e.Key]
				s.mine(simTx{tx: tx, failed: s.fails(tx)})
				return
			}
		}
	case 3:
		s.endpoints[0][0].pool[nonce] = s.outsideTx(nonce)
	default:
		s.mine(simTx{tx: s.outsideTx(nonce)})
	}
}

// operate gives any command for any entry. Those that make no sense must be refused.
func (s *simulation) operate() {
	if len(s.disk.entries) == 0 {
		return
	}
	ctx, e := context.Background(), s.disk.entries[s.random.IntN(len(s.disk.entries))]
	switch s.random.IntN(8) {
	case 4:
		s.log("speed up %s: %v", e.Key, s.queue.SpeedUp(ctx, e.Key))
	case 5:
		_ = s.queue.SetPaused(ctx, s.chance(0.3))
	case 6, 7:
		_, _ = s.queue.HandOver(ctx, func(Payment) (common.Address, bool) { return common.Address{}, s.chance(0.5) })
	case 0:
		// Before the chain has been read, nothing can tell that a forgotten run paid a queued entry.
		if state := &s.account.state; state.counted && !state.anyUnexplained() && !s.account.stale {
			s.log("cancel %s: %v", e.Key, s.queue.Cancel(ctx, e.Key))
		}
	case 1:
		s.log("resend %s: %v", e.Key, s.queue.Resend(ctx, e.Key))
	default:
		err := s.queue.Retry(ctx, e.Key)
		s.log("retry %s: %v", e.Key, err)
		if err == nil && e.Final() {
			s.tally["retries"]++
		}
	}
}

// doWhatTheReasonsAsk is the operator after the faults. It does only what an entry's reason or a wait's error tells it to.
func (s *simulation) doWhatTheReasonsAsk() {
	ctx := context.Background()
	for _, e := range s.disk.entries {
		switch {
		case e.Final():
		case e.Held && s.finalFor(s.intents[e.Key]):
			s.tally["held"]++
			_ = s.queue.Resolve(ctx, e.Key, s.timesPaid()[s.intents[e.Key]] > 0)
		case strings.Contains(e.Reason, "resend or cancel it"):
			_ = s.queue.Resend(ctx, e.Key)
		case strings.Contains(e.Reason, "or you cancel them"):
			_ = s.queue.Cancel(ctx, e.Key)
		case strings.Contains(e.Reason, "which is not an entry"):
			// The outbox closes a gap itself, unless the policy forbids that, or the nonce is a direct payment's.
			next := s.account.state.holder(s.tip().count, nil)
			if next != nil || !s.resend || e.Nonce > s.tip().count+maxGap {
				s.closeGap(&Gap{Nonce: s.tip().count})
			}
		}
	}
}

// finalFor reports that no block which is not final holds a transaction of the intent.
func (s *simulation) finalFor(i *intent) bool {
	return !slices.ContainsFunc(s.blocks[s.final+1:], func(b *simBlock) bool {
		return slices.ContainsFunc(b.txs, func(t simTx) bool { return s.owners[t.tx.Hash()] == i })
	})
}

// timesPaid counts each intent's successful transactions on the chain.
func (s *simulation) timesPaid() map[*intent]int {
	paid := map[*intent]int{}
	for _, b := range s.blocks {
		for _, t := range b.txs {
			if i := s.owners[t.tx.Hash()]; i != nil && !t.failed {
				paid[i]++
			}
		}
	}
	return paid
}

func (s *simulation) checkPaidOnce() {
	for i, times := range s.timesPaid() {
		// The retry of a refused direct payment waits for one block, not for finality, as the docs say. Entries have no such exception.
		excused := slices.ContainsFunc(i.nonces, func(nonce uint64) bool { return s.undone[nonce] && nonce != i.nonces[len(i.nonces)-1] })
		if times > 1 && excused {
			s.tally["direct payments repeated after a false refusal and a reorg"] = 1
		} else if times > 1 {
			s.violate("%s was paid %d times", i.name, times)
		}
	}
}

// checkSend sees each transaction as it leaves.
func (s *simulation) checkSend(tx *types.Transaction) {
	s.log("send of nonce %d to %s with cap %d", tx.Nonce(), tx.To().Hex()[34:], tx.GasFeeCap())
	if *tx.To() == simAccount {
		return
	}
	if s.sending == nil {
		if !slices.ContainsFunc(s.disk.entries, func(e Payment) bool { return e.variant(tx.Hash()) != nil }) && s.owners[tx.Hash()] == nil {
			s.violate("a transaction with nonce %d left before it was saved", tx.Nonce())
		}
		if s.behaviours[*tx.To()] == noCode {
			s.violate("an entry with data was sent to an address without code")
		}
	} else if s.sending.name != "" {
		if owner := s.owners[tx.Hash()]; owner != nil && owner != s.sending {
			s.violate("%s and %s have the same transaction", owner.name, s.sending.name)
		}
		s.owners[tx.Hash()] = s.sending
		s.sending.nonces = append(s.sending.nonces, tx.Nonce())
	}
}

// checkChange sees each change of an entry as it is saved.
func (s *simulation) checkChange(old, e Payment) {
	if old.State != e.State || old.Reason != e.Reason || len(old.Variants) != len(e.Variants) || old.Final() != e.Final() {
		s.log("%s: %s, nonce %d, %d variants, final %v: %s", e.Key, e.State, e.Nonce, len(e.Variants), e.Final(), e.Reason)
	}
	i := s.intents[e.Key]
	for _, v := range e.Variants {
		if owner := s.owners[v.Tx.Hash()]; !v.Empty && owner != nil && owner != i {
			s.violate("%s and %s have the same transaction", owner.name, i.name)
		} else if !v.Empty {
			s.owners[v.Tx.Hash()] = i
		}
	}
	if len(e.Variants) > MaxVariants+1 {
		s.violate("%s has %d variants", e.Key, len(e.Variants))
	}
	if s.disk.moved[e.Key] {
		s.violate("%s was changed by an account that it had left", e.Key)
	}
	if old.State == Queued && e.State == InDoubt {
		s.checkNewNonce(e)
	}
	if e.Final() && !old.Final() {
		paid := s.timesPaid()[i] > 0
		if e.State == Mined && (!paid || !s.finalFor(i)) {
			s.violate("%s ended as mined, and no final block has paid it", e.Key)
		}
		if e.State == Rejected && s.behaviours[*e.Content.To] == works && e.Reason != cancelledNote {
			s.violate("%s was rejected, and nothing is wrong with it: %s", e.Key, e.Reason)
		}
	}
}

func (s *simulation) checkNewNonce(e Payment) {
	ahead := 0
	for _, other := range s.disk.entries {
		if other.Final() && other.Inclusion.Result != "" && other.Nonce >= e.Nonce {
			s.violate("%s got nonce %d, and %s has ended with nonce %d", e.Key, e.Nonce, other.Key, other.Nonce)
		}
		if (other.State == Pending || other.State == InDoubt) && other.Nonce < e.Nonce && other.Nonce >= s.account.state.count && !other.Released && !other.included() {
			ahead++
		}
	}
	if ahead > MaxInFlight && len(s.undone) == 0 { // a reorg can bring back any number
		s.violate("%s was sent behind %d entries that are not mined", e.Key, ahead)
	}
}

func (s *simulation) checkEnd() {
	s.checkPaidOnce()
	paid := s.timesPaid()
	for _, e := range s.disk.entries {
		s.tally[string(e.State)]++
		if i := s.intents[e.Key]; (paid[i] > 0) != (e.State == Mined) && !i.forgotten {
			s.violate("%s ended as %s (%s), and was paid %d times", e.Key, e.State, e.Reason, paid[i])
		}
	}
}
