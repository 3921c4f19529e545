// Command payouts pays 500 token transfers from a pool of keys, through endpoints that keep failing, and prints
// the results from the outbox's feed. Its endpoints are real go-ethereum nodes in this process. docs/payments.md explains it.
package main

import (
	"context"
	"fmt"
	"io"
	"math/big"
	"os"
	"path/filepath"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

const payouts = 500

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "payouts:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	w, err := newWorld(ctx)
	if err != nil {
		return err
	}
	defer w.close(ctx)

	dir, err := os.MkdirTemp("", "payouts-") // a real service keeps its file for good
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var pool []common.Address
	for _, account := range w.payers {
		pool = append(pool, account.Address)
	}
	box, err := outbox.Open(filepath.Join(dir, "payouts.db"), w.conn, outbox.Config{
		Accounts: w.payers, Pools: map[string][]common.Address{"payers": pool},
		Resend: outbox.ResendSameBytes, Raise: outbox.RaiseAfter(time.Minute),
	})
	if err != nil {
		return err
	}
	defer box.Close(ctx)

	if err := submit(box, w.token); err != nil {
		return err
	}
	if err := report(ctx, box, w.token, out); err != nil {
		return err
	}
	return w.audit(ctx, out)
}

func payee(invoice int) common.Address {
	return common.BigToAddress(big.NewInt(int64(0x10000 + invoice)))
}

// submit can be run again after a crash, because each invoice has a key of its own.
func submit(box *outbox.Outbox, token ledgerconn.Contract) error {
	for invoice := 1; invoice <= payouts; invoice++ {
		intent, err := outbox.Call(token, "transfer", payee(invoice), invoice)
		if err != nil {
			return err
		}
		intent.Pool = "payers"
		if _, err := box.Submit(fmt.Sprint("invoice ", invoice), intent); err != nil {
			return err
		}
	}
	return nil
}

type transfer struct {
	From, To common.Address
	Value    *big.Int
}

// report prints each result as it comes. A real service would save change.Cursor with each, and pass it to Feed after a restart.
func report(ctx context.Context, box *outbox.Outbox, token ledgerconn.Contract, out io.Writer) error {
	paid := map[string]bool{}
	for change, err := range box.Feed(ctx, 0) {
		if err != nil {
			return err
		}
		if change.Reorged {
			delete(paid, change.Key)
		}
		switch {
		case change.State == outbox.Mined && !paid[change.Key]:
			paid[change.Key] = true
			if err := printPayout(box, token, change, out); err != nil {
				return err
			}
		case change.State != outbox.Mined && change.State.Ended() && change.Final:
			return fmt.Errorf("%s is %s: %s", change.Key, change.State, change.Reason)
		}
		if len(paid) == payouts {
			break
		}
	}
	return nil
}

func printPayout(box *outbox.Outbox, token ledgerconn.Contract, change outbox.Change, out io.Writer) error {
	entry, err := box.Get(change.Key)
	if err != nil || entry.Receipt == nil { // a reorg has taken it back since, which the feed will tell
		return err
	}
	transfers, err := ledgerconn.Events[transfer](token, "Transfer", entry.Receipt.Logs)
	for _, t := range transfers {
		fmt.Fprintf(out, "%s: %s paid %v to %s in block %d, for a fee of %v wei\n", change.Key, t.From, t.Value, t.To, change.Block, change.Fee)
	}
	return err
}
