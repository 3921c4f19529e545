// Package storetest is the conformance suite that every store.Store must pass.
package storetest

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Run tests an implementation. For each test, newStorage makes empty storage, and returns a function that opens it.
func Run(t *testing.T, newStorage func(*testing.T) (open func() store.Store)) {
	for name, test := range map[string]func(*suite){
		"a key is inserted once":                insertsOnce,
		"every field outlasts a restart":        keepsEveryField,
		"a save is at a version, and whole":     savesAtAVersion,
		"a lease is exclusive and fenced":       fencesLeases,
		"entries are found by their state":      findsByState,
		"overdue and old entries are found":     findsByTime,
		"a queued entry moves at its version":   movesEntries,
		"the feed has every change of state":    feedsChanges,
		"a mark keeps its first value":          keepsMarks,
		"entries are listed in pages":           listsPages,
		"a day's limit holds under a race":      limitsDays,
		"a context that has ended changes none": obeysContexts,
	} {
		t.Run(name, func(t *testing.T) {
			s := &suite{T: t, ctx: t.Context(), open: newStorage(t)}
			s.store = s.open()
			defer func() { expect.OK(t, s.store.Close()) }()
			test(s)
		})
	}
}

type suite struct {
	*testing.T
	ctx   context.Context
	open  func() store.Store
	store store.Store
}

var (
	alice = store.Account{Chain: "dev", From: common.Address{1}}
	bob   = store.Account{Chain: "dev", From: common.Address{2}}
	epoch = time.Unix(1e9, 0).UTC()
)

var roomy = store.Quota{MaxQueued: 1000}

func queued(account store.Account, key string) store.Entry {
	content := fees.Content{To: &common.Address{9}, Value: big.NewInt(5)}
	return store.Entry{Account: account, Key: key, Content: content, State: txmgr.Queued, SubmittedAt: epoch}
}

func sentAt(p txmgr.Payment, nonce uint64, state txmgr.State) txmgr.Payment {
	p.State, p.Nonce = state, nonce
	p.Variants = []txmgr.Variant{{Tx: types.NewTx(&types.LegacyTx{Nonce: nonce}), Sends: 1}}
	return p
}

func (s *suite) insert(e store.Entry) txmgr.Payment {
	s.Helper()
	saved, err := s.store.Insert(s.ctx, e, roomy)
	expect.OK(s, err)
	return saved.Payment
}

func (s *suite) get(key string) txmgr.Payment {
	s.Helper()
	saved, err := s.store.Get(s.ctx, key)
	expect.OK(s, err)
	return saved.Payment
}

func (s *suite) lease(account store.Account) store.Lease {
	s.Helper()
	lease, err := s.store.Lease(s.ctx, account)
	expect.OK(s, err)
	return lease
}

func (s *suite) save(lease store.Lease, entries ...txmgr.Payment) {
	s.Helper()
	expect.OK(s, lease.Save(s.ctx, txmgr.Record{}, entries))
}

func (s *suite) restart() {
	expect.OK(s, s.store.Close())
	s.store = s.open()
}

func keysOf(payments []txmgr.Payment) string {
	var keys []string
	for _, p := range payments {
		keys = append(keys, p.Key)
	}
	return strings.Join(keys, " ")
}

func (s *suite) collect(entries iter.Seq2[store.Entry, error]) (payments []txmgr.Payment) {
	for e, err := range entries {
		expect.OK(s, err)
		payments = append(payments, e.Payment)
	}
	return payments
}

func insertsOnce(s *suite) {
	two := store.Quota{MaxQueued: 2}
	var twins sync.WaitGroup
	for range 20 {
		twins.Go(func() {
			saved, err := s.store.Insert(s.ctx, queued(alice, "a"), two)
			expect.Equal(s, "the error and sequence of each of 20 inserts", fmt.Sprint(err, saved.Sequence), fmt.Sprint(nil, s.get("a").Sequence))
		})
	}
	twins.Wait()
	second := s.insert(queued(bob, "b"))
	expect.Equal(s, "the next key has a higher sequence", second.Sequence > s.get("a").Sequence, true)
	counts, err := s.store.Counts(s.ctx, "dev")
	expect.OK(s, err)
	expect.Equal(s, "the queued entries", counts.Queued, 2)
	_, err = s.store.Insert(s.ctx, queued(alice, "c"), two)
	expect.Is(s, err, store.ErrFull)
	saved, err := s.store.Insert(s.ctx, queued(bob, "a"), two)
	expect.OK(s, err)
	expect.Equal(s, "the account of a repeat, with the queue full", saved.Account, alice)
	_, err = s.store.Get(s.ctx, "c")
	expect.Is(s, err, store.ErrUnknownKey)
	last, err := s.store.LastSequence(s.ctx)
	expect.OK(s, err)
	expect.Equal(s, "the last sequence", last, second.Sequence)
}

func limitsDays(s *suite) {
	quota := store.Quota{MaxQueued: 1000, PerDay: big.NewInt(52)} // room for ten entries
	var racers sync.WaitGroup
	for i := range 40 {
		racers.Go(func() { _, _ = s.store.Insert(s.ctx, queued(alice, fmt.Sprint(i/2)), quota) })
	}
	racers.Wait()
	s.restart()
	accepted := s.collect(s.store.All(s.ctx))
	expect.Equal(s, "the entries accepted, of 20 that were each inserted twice", len(accepted), 10)

	insert := func(account store.Account, key string, days int) error {
		e := queued(account, key)
		e.SubmittedAt = epoch.AddDate(0, 0, days)
		_, err := s.store.Insert(s.ctx, e, quota)
		return err
	}
	expect.Is(s, insert(alice, "one more", 0), store.ErrOverLimit)
	expect.Is(s, insert(alice, "by a slow clock", -1), store.ErrOverLimit)
	expect.OK(s, insert(alice, accepted[0].Key, 0))
	expect.OK(s, insert(bob, "of another account", 0))
	expect.OK(s, insert(alice, "one more", 1))
}

func listsPages(s *suite) {
	lease := s.lease(alice)
	for i, state := range []txmgr.State{txmgr.Mined, txmgr.Queued, txmgr.Pending, txmgr.Mined, txmgr.Queued} {
		if p := s.insert(queued(alice, fmt.Sprint(i))); state != txmgr.Queued {
			s.save(lease, sentAt(p, uint64(i), state))
		}
	}
	pages := func(limit int, states ...txmgr.State) string {
		var found []string
		for after := uint64(0); ; {
			page, more, err := s.store.List(s.ctx, states, after, limit)
			expect.OK(s, err)
			found = append(found, keysOf(store.Payments(page)))
			if !more {
				return strings.Join(found, "; ")
			}
			after = page[len(page)-1].Sequence
		}
	}
	expect.Equal(s, "the pages of every state", pages(2, store.States...), "0 1; 2 3; 4")
	expect.Equal(s, "the pages of the mined", pages(2, txmgr.Mined), "0 3")
	expect.Equal(s, "the pages of the expired", pages(2, txmgr.Expired), "")
	for _, key := range []string{"5", "6", "7"} {
		e := queued(alice, key)
		e.Content.Data = make([]byte, store.MaxPageBytes/4)
		s.insert(e)
	}
	expect.Equal(s, "the pages with large entries", pages(100, txmgr.Queued), "1 4 5 6; 7")
}

func keepsEveryField(s *suite) {
	e := queued(alice, "a")
	e.Content.Data, e.Content.Gas, e.Expiry = []byte{1, 2}, 7, epoch.Add(time.Hour)
	e.Given = types.NewTx(&types.LegacyTx{Nonce: 3, Gas: 1})
	var err error
	e.Content, e.Options, err = txmgr.UserOptions{
		Urgent: true, Tip: 1, FeeCap: 2, Private: true, Broadcast: true, Deadline: epoch.Add(time.Minute),
		AccessList:     types.AccessList{{Address: common.Address{3}, StorageKeys: []common.Hash{{4}}}},
		Authorizations: []types.SetCodeAuthorization{{Address: common.Address{5}, Nonce: 6}},
	}.Apply(e.Content)
	expect.OK(s, err)
	e.Pool = "payers"
	p := sentAt(s.insert(e), 3, txmgr.Reverted)
	logs := []*types.Log{{Address: common.Address{7}, Topics: []common.Hash{{8}}, Data: []byte{9}}}
	p.Pinned, p.Receipt = true, &txmgr.Receipt{Receipt: &types.Receipt{GasUsed: 10, Logs: logs}, Failed: true, Fee: big.NewInt(11)}
	p.Variants = append(p.Variants, txmgr.Variant{Tx: types.NewTx(&types.LegacyTx{Nonce: 3, Gas: 2}), Empty: true, Sends: 4, Refusals: 2})
	p.Reason, p.CancelNote, p.Cancel = "why", "note", txmgr.ByRefusal
	p.Held, p.Unproven, p.Accepted, p.Released, p.ResendOnce, p.RaiseOnce, p.Requeue = true, true, true, true, true, true, true
	p.ClearedBelow, p.Since, p.Sends = 11, 12, 13
	p.Inclusion = txmgr.Inclusion{Result: txmgr.Failed, Hash: common.Hash{1}, Block: 14, BlockHash: common.Hash{2}}
	p.SignedAt, p.SentAt, p.FinalAt = epoch.Add(time.Second), epoch.Add(2*time.Second), epoch.Add(3*time.Second)
	record := txmgr.Record{Floor: 4, Unknown: []txmgr.Span{{First: 1, End: 2, Through: 3}}, Paused: true}
	expect.OK(s, s.lease(alice).Save(s.ctx, record, []txmgr.Payment{p}))
	p.Version++

	s.restart()
	got := s.get("a")
	got = got.Snapshot()
	// By reflection, so that a field which is added later cannot be forgotten here, in Snapshot or in the store.
	for field, want := range reflect.ValueOf(p).Fields() {
		if field.IsExported() {
			expect.Equal(s, field.Name+" is set by this test", !want.IsZero(), true)
			expect.Equal(s, field.Name, describe(reflect.ValueOf(got).FieldByName(field.Name)), describe(want))
		}
	}
	loaded, _, err := s.lease(alice).Load(s.ctx)
	expect.OK(s, err)
	expect.Equal(s, "the account's record", fmt.Sprint(loaded), fmt.Sprint(record))
}

// describe prints a field by its meaning, not by its pointers.
func describe(v reflect.Value) string {
	switch v := v.Interface().(type) {
	case *types.Transaction:
		return v.Hash().Hex()
	case []txmgr.Variant:
		var all strings.Builder
		for _, variant := range v {
			fmt.Fprintln(&all, variant.Tx.Hash(), variant.Empty, variant.Sends, variant.Refusals)
		}
		return all.String()
	case fees.Content:
		return fmt.Sprint(v.To, v.Value, hex.EncodeToString(v.Data), v.Gas, v.AccessList, v.Authorizations)
	case *txmgr.Receipt:
		encoded, _ := v.MarshalJSON()
		return fmt.Sprint(string(encoded), v.Failed, v.Fee)
	case time.Time:
		return v.UTC().String()
	default:
		return fmt.Sprint(v)
	}
}

func savesAtAVersion(s *suite) {
	a, b := s.insert(queued(alice, "a")), s.insert(queued(alice, "b"))
	lease := s.lease(alice)
	b.Reason = "first"
	s.save(lease, b)

	a.Reason, b.Reason = "second", "second"
	expect.Is(s, lease.Save(s.ctx, txmgr.Record{Floor: 9}, []txmgr.Payment{a, b}), txmgr.ErrConflict)
	record, _, err := lease.Load(s.ctx)
	expect.OK(s, err)
	expect.Equal(s, "the reasons and the floor after a refused save", fmt.Sprintf("%q %q %d", s.get("a").Reason, s.get("b").Reason, record.Floor), `"" "first" 0`)
}

func fencesLeases(s *suite) {
	a, b := s.insert(queued(alice, "a")), s.insert(queued(bob, "b"))
	old := s.lease(alice)
	_, err := s.store.Lease(s.ctx, alice)
	expect.Is(s, err, store.ErrLeased)
	expect.Is(s, old.Save(s.ctx, txmgr.Record{}, []txmgr.Payment{b}), txmgr.ErrConflict)
	s.save(s.lease(bob), b)

	expect.OK(s, old.Confirm(s.ctx))
	expect.OK(s, old.Release(s.ctx))
	<-old.Ended()
	current := s.lease(alice)
	expect.Is(s, old.Confirm(s.ctx), store.ErrLeaseLost)
	expect.Is(s, old.Save(s.ctx, txmgr.Record{}, []txmgr.Payment{a}), store.ErrLeaseLost)
	expect.OK(s, old.Release(s.ctx)) // which must not end the new one
	s.save(current, a)
}

func findsByState(s *suite) {
	p := map[string]txmgr.Payment{}
	for key := range strings.FieldsSeq("final first mined held pending second doubt third") {
		p[key] = s.insert(queued(alice, key))
	}
	finished := s.insert(queued(bob, "other"))
	finished.State, finished.FinalAt = txmgr.Rejected, epoch
	s.save(s.lease(bob), finished)
	final, held := sentAt(p["final"], 0, txmgr.Mined), p["held"]
	final.FinalAt, held.Held = epoch, true
	lease := s.lease(alice)
	s.save(lease, final, held, sentAt(p["mined"], 1, txmgr.Mined), sentAt(p["pending"], 2, txmgr.Pending), sentAt(p["doubt"], 3, txmgr.InDoubt))

	_, withNonces, err := lease.Load(s.ctx)
	expect.OK(s, err)
	expect.Equal(s, "the entries that Load gives", keysOf(withNonces), "mined pending doubt")
	next, err := lease.Queued(s.ctx, 0, 2)
	expect.OK(s, err)
	expect.Equal(s, "the first two queued", keysOf(next), "first second")
	next, err = lease.Queued(s.ctx, next[1].Sequence, 2)
	expect.OK(s, err)
	expect.Equal(s, "the queued after those", keysOf(next), "third")
	counts, err := s.store.Counts(s.ctx, "dev")
	expect.OK(s, err)
	expect.Equal(s, "the counts", counts, store.Counts{Queued: 4, Held: 1, InFlight: 2})
	accounts, err := s.store.Unfinished(s.ctx)
	expect.OK(s, err)
	expect.Equal(s, "the accounts with work", fmt.Sprint(accounts), fmt.Sprint([]store.Account{alice}))
	var groups []string
	all := s.collect(s.store.All(s.ctx))
	for _, group := range [][]txmgr.Payment{all[:2], all[2:6], all[6:]} {
		groups = append(groups, strings.Join(slices.Sorted(strings.FieldsSeq(keysOf(group))), " "))
	}
	expect.Equal(s, "all entries: in flight, queued and ended", strings.Join(groups, "; "), "doubt pending; first held second third; final mined other")
}

func findsByTime(s *suite) {
	for _, minutes := range []int{3, 1, 2} {
		e := queued(alice, fmt.Sprint("in", minutes))
		e.Expiry = epoch.Add(time.Duration(minutes) * time.Minute)
		s.insert(e)
	}
	overdue := s.collect(s.store.Overdue(s.ctx, epoch.Add(2*time.Minute)))
	expect.Equal(s, "the entries overdue after two minutes", keysOf(overdue), "in1 in2")

	for i := range overdue {
		overdue[i].State, overdue[i].FinalAt = txmgr.Expired, overdue[i].Expiry
	}
	s.save(s.lease(alice), overdue...)
	expect.Equal(s, "those overdue once they have ended", keysOf(s.collect(s.store.Overdue(s.ctx, epoch.Add(time.Hour)))), "in3")
	for _, want := range []int{1, 0} {
		deleted, err := s.store.Forget(s.ctx, epoch.Add(90*time.Second))
		expect.OK(s, err)
		expect.Equal(s, "entries forgotten", deleted, want)
	}
	expect.Equal(s, "the entries left", keysOf(s.collect(s.store.All(s.ctx))), "in3 in2")
}

func movesEntries(s *suite) {
	a, b := s.insert(queued(alice, "a")), s.insert(queued(alice, "b"))
	from, to := s.lease(alice), s.lease(bob)
	s.save(from, b)
	expect.Is(s, from.Move(s.ctx, []txmgr.Payment{a, b}, bob.From), txmgr.ErrConflict)
	expect.OK(s, from.Move(s.ctx, []txmgr.Payment{a}, bob.From))
	moved, err := to.Queued(s.ctx, 0, 10)
	expect.OK(s, err)
	expect.Equal(s, "the queue that it moved to", keysOf(moved), "a")
	for _, stale := range []txmgr.Payment{a, moved[0]} {
		expect.Is(s, from.Save(s.ctx, txmgr.Record{}, []txmgr.Payment{sentAt(stale, 0, txmgr.InDoubt)}), txmgr.ErrConflict)
	}
}

func feedsChanges(s *suite) {
	s.insert(queued(alice, "a"))
	lease := s.lease(alice)
	inBlock := txmgr.Inclusion{Result: txmgr.Succeeded, Block: 1, BlockHash: common.Hash{1}}
	for _, step := range []txmgr.Payment{
		{State: txmgr.Pending}, {State: txmgr.Pending, Reason: "which is no change of state"}, {State: txmgr.Mined, Inclusion: inBlock},
		{State: txmgr.InDoubt}, {State: txmgr.Mined, Inclusion: inBlock}, {State: txmgr.Mined, Inclusion: inBlock, FinalAt: epoch},
	} {
		p := sentAt(s.get("a"), 0, step.State)
		p.Reason, p.Inclusion, p.FinalAt = step.Reason, step.Inclusion, step.FinalAt
		s.save(lease, p)
	}
	s.restart()
	var (
		steps   []string
		cursors = []uint64{0}
	)
	for {
		page, err := s.store.Changes(s.ctx, cursors[len(cursors)-1], 2)
		expect.OK(s, err)
		if len(page) == 0 {
			break
		}
		for _, c := range page {
			steps, cursors = append(steps, fmt.Sprintf("%s>%s,%d,%v,%v", c.Previous, c.State, c.Inclusion.Block, c.Reorged, c.Final)), append(cursors, c.Cursor)
		}
	}
	expect.Equal(s, "the steps, with block, reorged and final", strings.Join(steps, " "),
		">queued,0,false,false queued>pending,0,false,false pending>mined,1,false,false mined>in_doubt,0,true,false in_doubt>mined,1,false,false mined>mined,1,false,true")

	last, err := s.store.LastCursor(s.ctx)
	expect.OK(s, err)
	expect.Equal(s, "the last cursor", last, cursors[len(cursors)-1])
	for deleted := 1; deleted > 0; {
		deleted, _ = s.store.Forget(s.ctx, time.Now().Add(time.Hour))
	}
	for cursor, want := range map[uint64]error{cursors[1]: store.ErrCursor, last + 1: store.ErrCursor, last: nil} {
		_, err := s.store.Changes(s.ctx, cursor, 1)
		expect.Equal(s, "the error of a cursor that is forgotten, unknown, or the last", err, want)
	}
}

func keepsMarks(s *suite) {
	for _, initial := range []uint64{0, 1} {
		value, err := s.store.Mark(s.ctx, "mark", initial)
		expect.OK(s, err)
		expect.Equal(s, fmt.Sprint("a mark that began at 0, when asked for with ", initial), value, 0)
		s.restart()
	}
	expect.OK(s, s.store.SetMark(s.ctx, "mark", math.MaxUint64))
	value, err := s.store.Mark(s.ctx, "mark", 0)
	expect.OK(s, err)
	expect.Equal(s, "the mark once it is set", value, math.MaxUint64)
}

func obeysContexts(s *suite) {
	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.store.Insert(ended, queued(alice, "a"), roomy)
	expect.Is(s, err, context.Canceled)
	_, err = s.store.Get(s.ctx, "a")
	expect.Equal(s, "the key is unknown", errors.Is(err, store.ErrUnknownKey), true)
}
