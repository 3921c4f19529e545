package outbox_test

import (
	"context"
	"errors"
	"math/big"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

func expectInvalid(t *testing.T, err error, field string) {
	t.Helper()
	if mistake, ok := errors.AsType[*outbox.InvalidError](err); !ok || mistake.Field != field {
		t.Errorf("got the error %v; expected an InvalidError for %s", err, field)
	}
}

func TestLimitsBoundWhatAnAccountAccepts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, cfg := tempFile(t), usual()
		cfg.Limits = map[common.Address]outbox.Limits{payer.Address: {To: []common.Address{recipient(0)}, PerPayment: big.NewInt(10), PerDay: big.NewInt(15)}}
		box := open(t, path, offline(t), cfg)
		pay := func(key string, to int, wei int64, data ...byte) error {
			_, err := box.Submit(key, outbox.Intent{Chain: "dev", From: payer.Address, To: recipient(to), Value: big.NewInt(wei), Data: data})
			return err
		}
		expectInvalid(t, pay("a", 1, 1), "To")
		expectInvalid(t, pay("a", 0, 11), "Value")
		expect.OK(t, pay("a", 0, 10, 0xff))
		expectInvalid(t, pay("b", 0, 6), "Value")
		expect.OK(t, box.Cancel("a"))
		expectInvalid(t, pay("b", 0, 6), "Value")
		_, err := box.SubmitSigned("b", "dev", payer.Transfer(0, recipient(1), common.Big1))
		expectInvalid(t, err, "To")
		expect.OK(t, box.Close(t.Context()))

		cfg.Limits[payer.Address] = outbox.Limits{PerPayment: big.NewInt(6), PerDay: big.NewInt(15)}
		box = open(t, path, offline(t), cfg)
		expect.OK(t, pay("a", 0, 10, 0xff)) // a repeat, although it would now be refused
		expectInvalid(t, box.Retry("a"), "Data")
		expectInvalid(t, pay("b", 0, 0, 0xff), "Data")
		expectInvalid(t, pay("b", 0, 6), "Value")
		expect.OK(t, box.Close(t.Context()))
		time.Sleep(24 * time.Hour)
		box = open(t, path, offline(t), cfg)
		expect.OK(t, pay("b", 0, 6))

		expect.OK(t, box.Cancel("b"))
		expect.OK(t, box.Close(t.Context()))
		cfg.Limits[payer.Address] = outbox.Limits{PerDay: big.NewInt(5)}
		expectInvalid(t, open(t, path, offline(t), cfg).Retry("b"), "Value")

		cfg.Pools = map[string][]common.Address{"payers": {payer.Address}}
		expect.Says(t, cfg.Check(), "has limits", "pool")
	})
}

func TestEditsOfAStoppedFileTakeEffectAtTheNextOpen(t *testing.T) {
	r := newRig(t, usual())
	for i := range 2 {
		r.submit(i, payment(i))
		r.reaches(i, outbox.Pending)
	}
	_, err := outbox.Edit(r.path, outbox.ActionSpeedUp, keyOf(0))
	expect.Is(t, err, outbox.ErrLocked)
	expect.OK(t, r.Close(t.Context()))

	_, err = outbox.Edit(r.path, outbox.ActionRetry, keyOf(0))
	expect.Is(t, err, outbox.ErrRefused)
	for i, action := range []outbox.Action{outbox.ActionSpeedUp, outbox.ActionCancel} {
		e, err := outbox.Edit(r.path, action, keyOf(i))
		expect.OK(t, err)
		expect.Equal(t, "the state after "+string(action), e.State.Ended(), false)
	}
	r.restart(usual())
	r.until(0, func(e outbox.Entry) bool { return len(e.Transactions) == 2 && e.State == outbox.Pending })
	r.until(1, func(e outbox.Entry) bool { return e.Sends == 2 && e.State == outbox.Pending })
	r.untilCancellationIsPooled(1)
	r.nodes.MineEvery(20 * time.Millisecond)
	r.reaches(1, outbox.Replaced)
	expectPaidOnce(t, r.nodes, 0)
}

func TestAConsumerGetsEachChangeAtLeastOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempFile(t)
		var got []string
		for i, failures := range []int{0, 1000, 2} {
			box := open(t, path, offline(t), usual())
			if i == 0 {
				_, err := box.Submit("before it existed", payment(9))
				expect.OK(t, err)
			}
			consumer, err := box.Consumer("books")
			expect.OK(t, err)
			_, err = box.Submit(keyOf(i), payment(i))
			expect.OK(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			consumer.Run(ctx, func(_ context.Context, changes []outbox.Change) error {
				if failures > 0 {
					failures--
					return errors.New("not now")
				}
				for _, c := range changes {
					got = append(got, c.Key)
				}
				return nil
			})
			cancel()
			expect.OK(t, box.Close(t.Context()))
		}
		expect.Equal(t, "the changes that it took", strings.Join(got, ", "), "payment 0, payment 1, payment 2")
	})
}
