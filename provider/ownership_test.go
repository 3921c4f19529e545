package provider_test

import (
	"bytes"
	"context"
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

func TestIteratorsReadTheirQueryWhenMade(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		q := ethereum.FilterQuery{FromBlock: big.NewInt(1), ToBlock: big.NewInt(9), Addresses: []common.Address{{0xaa}}}
		scan, follow := c.ScanLogs(t.Context(), q), c.FollowLogs(within(t, time.Second), ethereum.FilterQuery{Addresses: q.Addresses}, provider.Checkpoint{})
		q.FromBlock.SetInt64(10)
		q.ToBlock.SetInt64(19)
		q.Addresses[0] = common.Address{0xbb}
		w.all("eth_getBlockByHash", fakenode.Result(`{"number":"0x64"}`))
		w.all("eth_getLogs", func(rw http.ResponseWriter, r *fakenode.Request) {
			if asked := string(r.Calls[0].Params); !strings.Contains(asked, `["0xaa`) || strings.Contains(asked, `"fromBlock":"0xa"`) {
				t.Errorf("it asked for %s", asked)
			}
			fakenode.Answer(rw, r)
		})
		for _, err := range scan {
			expect.OK(t, err)
		}
		for _, err := range follow {
			if err != nil {
				expect.Is(t, err, context.DeadlineExceeded)
			}
		}
		expect.Equal(t, "reads of logs", w.total("eth_getLogs"), 2)
	})
}

func TestEachReaderOfBlocksOwnsItsList(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		tx := common.Hash{0xa1}
		w.all("eth_getBlockByNumber", func(rw http.ResponseWriter, r *fakenode.Request) {
			r.Send(rw, []string{strings.Replace(r.Replies()[0], `"hash"`, fmt.Sprintf(`"transactions":["%s"],"hash"`, tx), 1)})
		})
		c := w.dial()
		w.mine(time.Second, 0)
		var readers sync.WaitGroup
		for range 2 {
			readers.Go(func() {
				for b, err := range c.FollowBlocks(t.Context()) {
					if err != nil || b.Transactions[0] != tx {
						t.Errorf("block %d has %v: %v", b.Number, b.Transactions, err)
					}
					if clear(b.Transactions); b.Number > 105 {
						break
					}
				}
			})
		}
		readers.Wait()
	})
}

// go-ethereum keeps the hash and sender of a Transaction that is decoded into again.
func TestCallerMayReuseItsTransaction(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c, tx := w.dial(), new(types.Transaction)
		w.all("eth_getTransactionCount", fakenode.Result(`"0x0"`))
		send := func(nonce uint64) error {
			expect.OK(t, tx.UnmarshalBinary(rawOf(payment(nonce))))
			tx.Hash()
			return c.SendTransaction(t.Context(), tx)
		}
		expect.OK(t, send(0))
		expect.OK(t, send(1))
		w.all(sendRaw, fakenode.Body(502, ""))
		expect.Equal(t, "one that reached no pool", provider.OutcomeOf(send(2)), provider.Unknown)
		w.Break(0, fakenode.ErrRefused)
		nonce, err := c.PendingNonceAt(t.Context(), crypto.PubkeyToAddress(payer.Key.PublicKey))
		expect.OK(t, err)
		expect.Equal(t, "nonce", nonce, 2)
	})
}

func TestParamsAreTheCallersAgainOnReturn(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		c := w.dial()
		w.all(getBalance, fakenode.After(time.Millisecond, func(w http.ResponseWriter, r *fakenode.Request) {
			for _, call := range r.Calls {
				expect.Equal(t, "bytes written after the return arrived", bytes.Contains(call.Params, []byte("spoilt")), false)
			}
			fakenode.Answer(w, r)
		}))
		var all sync.WaitGroup
		for i := range 32 {
			all.Go(func() {
				for range 100 {
					params := fmt.Appendf(nil, `["%s","latest"]`, someone)
					ctx, cancel := context.WithCancel(t.Context())
					if i%4 == 0 {
						<-time.After(time.Millisecond) // in step with the others
						go cancel()
					}
					_ = c.CallContext(ctx, nil, getBalance, provider.Params(params))
					copy(params[4:], "spoilt")
					cancel()
				}
			})
		}
		all.Wait()
	})
}
