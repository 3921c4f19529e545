package txmgr

import (
	"context"
	"errors"
	"maps"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// This file is the Backend and the Journal of one simulated process. Once that has crashed, their calls fail and do nothing.

var errSimFailed = errors.New("the call failed")

const (
	simGas = 21_000
	simTip = 1000
)

var endpointNames = []string{"a", "b", "c"}

type simProcess struct {
	*simulation
	dead    bool
	demoted []string
	spawned []func()
}

// reach is the start of every call. Meanwhile the chain may move, the process may crash, and other goroutines may run.
func (p *simProcess) reach() error {
	if p.faulty && !p.dead {
		p.meanwhile(p)
	}
	if p.dead || p.faulty && p.chance(p.failRate) {
		return errSimFailed
	}
	return nil
}

// behind returns any node of an endpoint, as a load balancer would.
func (p *simProcess) behind(endpoint int) *simNode {
	return p.endpoints[endpoint][p.random.IntN(len(p.endpoints[endpoint]))]
}

func (p *simProcess) anyNode() (*simNode, error) {
	err := p.reach()
	return p.behind(p.random.IntN(len(p.endpoints))), err
}

// nodeWith returns a node that has a block.
func (p *simProcess) nodeWith(block uint64) (*simNode, error) {
	n, err := p.anyNode()
	if err == nil && block > n.head() {
		err = errSimFailed
	}
	return n, err
}

// eachEndpoint visits one node of each endpoint that answers.
func (p *simProcess) eachEndpoint(visit func(name string, n *simNode)) {
	for i := range p.endpoints {
		if p.reach() == nil {
			visit(endpointNames[i], p.behind(i))
		}
	}
}

func (*simProcess) BlockTime() time.Duration             { return simBlockTime }
func (*simProcess) Follow(chan<- struct{}) (stop func()) { return func() {} }
func (p *simProcess) Writers() (int, bool)               { return len(p.endpoints), false }
func (p *simProcess) Demote(endpoint, _ string)          { p.demoted = []string{endpoint} }

func (*simProcess) RevertReason(context.Context, *Receipt) string { return "it reverted" }

func (p *simProcess) Head(context.Context) (uint64, error) {
	n, err := p.anyNode()
	return n.head(), err
}

func (p *simProcess) Header(_ context.Context, number uint64) (Header, error) {
	n, err := p.anyNode()
	if err != nil {
		return Header{}, err
	} else if number > n.head() {
		return Header{}, ethereum.NotFound
	}
	return Header{Hash: n.blocks[number].hash, Time: n.blocks[number].time}, nil
}

func (p *simProcess) FinalBlock(context.Context, time.Duration) (uint64, error) {
	n, err := p.anyNode()
	return n.final, err
}

func (p *simProcess) FinalHashes(_ context.Context, numbers []uint64) ([]common.Hash, error) {
	n, err := p.anyNode()
	if err != nil || n.final < slices.Max(numbers) {
		return nil, ErrNotFinal
	}
	var hashes []common.Hash
	for _, number := range numbers {
		hashes = append(hashes, n.blocks[number].hash)
	}
	return hashes, nil
}

func (p *simProcess) Count(context.Context, common.Address) (uint64, error) {
	n, err := p.anyNode()
	return n.tip().count, err
}

func (p *simProcess) CountAt(_ context.Context, _ common.Address, block uint64) (uint64, error) {
	n, err := p.nodeWith(block)
	switch {
	case err != nil:
		return 0, err
	case n.stateDepth == 0 || n.head()-block < n.stateDepth:
		return n.blocks[block].count, nil
	case n.saysZero:
		return 0, nil
	}
	return 0, errSimFailed
}

func (p *simProcess) CountAtHash(_ context.Context, _ common.Address, hash common.Hash) (uint64, error) {
	n, err := p.anyNode()
	i := slices.IndexFunc(n.blocks, func(b *simBlock) bool { return b.hash == hash })
	if err != nil || i < 0 {
		return 0, errSimFailed
	}
	return n.blocks[i].count, nil
}

func (p *simProcess) Uses(_ context.Context, _ common.Address, first, last uint64) ([]Use, error) {
	n, err := p.nodeWith(last)
	if err != nil {
		return nil, err
	}
	var uses []Use
	for number := first; number <= last; number++ {
		for _, t := range n.blocks[number].txs {
			use := Use{Nonce: t.tx.Nonce(), Hash: t.tx.Hash(), Block: number, BlockHash: n.blocks[number].hash, Authorization: t.authorization}
			if !t.authorization {
				use.Content, use.FeeCap = fees.ContentOf(t.tx), t.tx.GasFeeCap()
			}
			uses = append(uses, use)
		}
	}
	return uses, nil
}

func (p *simProcess) Receipts(_ context.Context, hashes []common.Hash) ([]*Receipt, error) {
	receipts := make([]*Receipt, len(hashes))
	n, err := p.anyNode()
	for i, hash := range hashes {
		if number, t, ok := n.indexed(hash); ok && err == nil {
			receipts[i] = n.receipt(number, t)
		}
	}
	return receipts, err
}

func (p *simProcess) EveryReceipt(_ context.Context, hash common.Hash) (receipts []*Receipt) {
	p.eachEndpoint(func(_ string, n *simNode) {
		if number, t, ok := n.indexed(hash); ok {
			receipts = append(receipts, n.receipt(number, t))
		}
	})
	return receipts
}

func (p *simProcess) BlockReceipt(_ context.Context, use Use) *Receipt {
	n, err := p.anyNode()
	number, t, ok := n.find(use.Hash)
	if err != nil || !ok || n.noReceipts || n.blocks[number].hash != use.BlockHash {
		return nil
	}
	return n.receipt(number, t)
}

func (p *simProcess) HasCode(_ context.Context, address common.Address, block uint64) (bool, error) {
	_, err := p.nodeWith(block)
	b, contract := p.behaviours[address]
	return contract && b != noCode, err
}

func (p *simProcess) Nonces(context.Context, common.Address) (latest, pending uint64, err error) {
	n, err := p.anyNode()
	pending = p.behind(p.random.IntN(len(p.endpoints))).pending()
	if p.faulty && p.chance(p.lieRate/4) {
		pending = []uint64{0, pending + 1, pending + 3, pending + 1000}[p.random.IntN(4)]
	}
	return n.tip().count, pending, err
}

func (p *simProcess) Pools(context.Context, common.Address) (pools []Pool) {
	p.eachEndpoint(func(_ string, n *simNode) {
		pool := Pool{Pending: n.pending(), Listed: p.listsPools}
		if pool.Listed {
			pool.Nonces = slices.Collect(maps.Keys(n.pool))
		}
		pools = append(pools, pool)
	})
	return pools
}

func (p *simProcess) Balance(context.Context, common.Address) (*big.Int, error) {
	n, err := p.anyNode()
	return big.NewInt(n.tip().balance), err
}

func (p *simProcess) Market(context.Context) (fees.Market, error) {
	quote := fees.Quote{BaseFee: big.NewInt(simTip), Tip: big.NewInt(simTip)}
	return fees.Market{Chain: common.Big1, Quote: quote, MinTip: common.Big1, Ceiling: big.NewInt(1e10)}, p.reach()
}

func (p *simProcess) Estimate(ctx context.Context, from common.Address, content fees.Content) (uint64, error) {
	if p.faulty && p.chance(p.lieRate) { // a node that lags lacks what the call depends on
		return 0, &Verdict{Err: errSimFailed, Words: "it reverts on old state", Certain: true}
	}
	return p.EstimateAt(ctx, from, content, 0)
}

func (p *simProcess) EstimateAt(_ context.Context, _ common.Address, content fees.Content, block uint64) (uint64, error) {
	if _, err := p.nodeWith(block); err != nil {
		return 0, err
	}
	if b := p.behaviours[*content.To]; b == reverts || b == pausable && p.paused {
		return 0, &Verdict{Err: errSimFailed, Words: "it reverts", Certain: true}
	}
	return simGas, nil
}

func (p *simProcess) Lookup(_ context.Context, lists [][]common.Hash) []Sighting {
	sightings := make([]Sighting, len(lists))
	p.eachEndpoint(func(name string, n *simNode) {
		for i, list := range lists {
			if slices.ContainsFunc(list, n.shows) && !p.hidesPools {
				sightings[i].Holders = append(sightings[i].Holders, name)
			} else {
				sightings[i].Others = append(sightings[i].Others, name)
			}
		}
	})
	return sightings
}

func (n *simNode) shows(hash common.Hash) bool {
	for _, tx := range n.pool {
		if tx.Hash() == hash {
			return true
		}
	}
	_, _, ok := n.indexed(hash)
	return ok
}

func (p *simProcess) RecentMarket() (fees.Market, bool) {
	market, err := p.Market(context.Background())
	return market, err == nil
}

func (p *simProcess) Delegated(context.Context, common.Address) (bool, error) {
	return p.share == 1 && !p.hidesPools, p.reach() // an endpoint may not tell, and then a refusal must
}

func (p *simProcess) BlobFeeCap(context.Context) (*big.Int, error) { return common.Big1, p.reach() }
func (*simProcess) OtherWrites() uint64                            { return 0 }

// Send gives each transaction its own fate. A broadcast goes to every endpoint, and is answered by the one that got furthest.
func (p *simProcess) Send(_ context.Context, txs []*types.Transaction, route direct.Route) []Answer {
	answers := slices.Repeat([]Answer{{Outcome: provider.NotSent, Err: errSimFailed, Words: "no endpoint is up"}}, len(txs))
	if p.reach() != nil {
		return answers
	}
	avoid := route.Avoid
	if len(avoid) == 0 {
		avoid = p.demoted
	}
	chosen := max(slices.IndexFunc(endpointNames[:len(p.endpoints)], func(name string) bool { return !slices.Contains(avoid, name) }), 0)
	if p.faulty && p.chance(p.failRate) { // the endpoint took only a part of the batch
		txs = txs[:1+p.random.IntN(len(txs))]
	}
	if len(txs) > 1 {
		p.tally["batches"]++
	}
	for _, tx := range txs {
		p.checkSend(tx)
	}
	reach := []provider.Outcome{provider.NotSent, provider.Rejected, provider.Unknown, provider.Accepted}
	for endpoint := range p.endpoints {
		if endpoint != chosen && !p.broadcasts {
			continue
		}
		n := p.behind(endpoint)
		for i, tx := range txs {
			answer := p.deliver(n, tx)
			answer.Endpoint = endpointNames[endpoint]
			if answer.Outcome != provider.Accepted {
				answer.Err, answer.Words = errSimFailed, "it was not taken"
			}
			if slices.Index(reach, answer.Outcome) > slices.Index(reach, answers[i].Outcome) {
				answers[i] = answer
			}
		}
	}
	_ = p.reach() // while the reply is on its way
	return answers
}

// deliver gives a node's answer, or one of the untrue ones that endpoints give.
func (p *simProcess) deliver(n *simNode, tx *types.Transaction) Answer {
	if !p.faulty || !p.chance(p.lieRate) {
		return p.admit(n, tx)
	}
	switch p.random.IntN(3) {
	case 0: // it is forwarded, whatever the answer
		p.admit(n, tx)
	case 1:
		if p.behaviours[*tx.To()] != refused {
			p.limbo = append(p.limbo, tx)
		}
	}
	return []Answer{
		{Outcome: provider.Accepted}, // a false "already known"
		{Outcome: provider.Unknown},
		{Outcome: provider.Unknown, Judged: true},
		{Outcome: provider.Rejected}, // a throttle
		{Outcome: provider.Rejected, Judged: true, Certain: true},
		{Outcome: provider.Rejected, Judged: true, Refusal: dialect.NoFunds},
		{Outcome: provider.Rejected, Judged: true, Refusal: dialect.FeeTooLow},
	}[p.random.IntN(7)]
}

// admit is a node's pool.
func (p *simProcess) admit(n *simNode, tx *types.Transaction) Answer {
	held := n.pool[tx.Nonce()]
	switch {
	case held != nil && held.Hash() == tx.Hash() && p.hidesPools: // as Monad does
		return Answer{Outcome: provider.Rejected, Judged: true, Refusal: dialect.NonceInPool}
	case n.shows(tx.Hash()):
		return Answer{Outcome: provider.Accepted}
	case tx.Nonce() < n.tip().count:
		return Answer{Outcome: provider.Unknown, Judged: true, Refusal: dialect.NonceUsed}
	case p.behaviours[*tx.To()] == refused:
		return Answer{Outcome: provider.Rejected, Judged: true}
	case p.share > 0 && tx.Nonce() >= n.tip().count+p.share:
		p.tally["crowded out"]++
		return Answer{Outcome: provider.Rejected, Refusal: dialect.PoolFull}
	case p.poolsFull:
		return Answer{Outcome: provider.Rejected, Judged: true, Refusal: dialect.FeeTooLow}
	case tx.Cost().Cmp(big.NewInt(n.tip().balance)) > 0:
		return Answer{Outcome: provider.Rejected, Judged: true, Refusal: dialect.NoFunds}
	case held != nil && tx.GasTipCap().Cmp(fees.Bump(held.GasTipCap(), n.minBump)) < 0:
		if p.hidesPools {
			return Answer{Outcome: provider.Rejected, Judged: true, Refusal: dialect.NonceInPool}
		}
		return Answer{Outcome: provider.Rejected, Judged: true, Refusal: dialect.ReplacementUnderpriced}
	}
	n.pool[tx.Nonce()] = tx
	return Answer{Outcome: provider.Accepted}
}

// simDisk is what a journal holds.
type simDisk struct {
	record  Record
	entries []Payment // by sequence, from 1
	// moved holds the keys of the entries that now belong to another account of their pool.
	moved map[string]bool
}

func (d simDisk) clone() simDisk {
	d.record.Unknown = slices.Clone(d.record.Unknown)
	d.entries, d.moved = slices.Clone(d.entries), maps.Clone(d.moved)
	return d
}

func (p *simProcess) Load(context.Context) (Record, []Payment, error) {
	var entries []Payment
	for _, e := range p.disk.entries {
		if e.State != Queued && !e.Final() {
			entries = append(entries, e.Snapshot())
		}
	}
	return p.disk.clone().record, entries, nil
}

func (p *simProcess) Queued(_ context.Context, after uint64, limit int) (entries []Payment, _ error) {
	for _, e := range p.disk.entries[min(int(after), len(p.disk.entries)):] {
		if e.State == Queued && !e.Held && !p.disk.moved[e.Key] && len(entries) < limit {
			entries = append(entries, e.Snapshot())
		}
	}
	return entries, nil
}

func (p *simProcess) Move(_ context.Context, entries []Payment, _ common.Address) error {
	if p.dead {
		return errSimFailed
	}
	for _, e := range entries {
		saved := &p.disk.entries[e.Sequence-1]
		if saved.Version != e.Version {
			return ErrConflict
		}
		if slices.Contains(slices.Collect(maps.Values(p.owners)), p.intents[e.Key]) && !p.restored {
			p.violate("%s moved after it was signed", e.Key)
		}
		saved.Version++
		p.disk.moved[e.Key] = true
		p.tally["moves"]++
	}
	return nil
}

func (p *simProcess) Get(_ context.Context, key string) (Payment, error) {
	if p.disk.moved[key] {
		return Payment{}, errSimFailed
	}
	return p.disk.entries[slices.IndexFunc(p.disk.entries, func(e Payment) bool { return e.Key == key })].Snapshot(), nil
}

func (p *simProcess) Save(_ context.Context, record Record, entries []Payment) error {
	fails := p.faulty && p.chance(p.failRate/8)
	if p.dead || fails && p.chance(0.5) {
		return errSimFailed
	}
	for _, e := range entries {
		if p.disk.entries[e.Sequence-1].Version != e.Version {
			return ErrConflict
		}
	}
	for _, e := range entries {
		p.checkChange(p.disk.entries[e.Sequence-1], e)
		e.Version++
		p.disk.entries[e.Sequence-1] = e
	}
	p.disk.record = simDisk{record: record}.clone().record
	if fails { // it was saved, and the reply was lost
		return errSimFailed
	}
	return nil
}
