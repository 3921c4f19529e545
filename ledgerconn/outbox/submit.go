package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto/kzg4844"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

const maxKey, maxSize = 256, 2 << 20

// ConflictError says that a key already stands for other content.
type ConflictError struct{ Saved Entry }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("it was used at %s for other content, which is %s", e.Saved.SubmittedAt.UTC().Format(time.RFC3339), e.Saved.State)
}

// Submit returns once the intent is on disk. It needs no network.
//
// If the key is known, nothing is added or sent: the same content gives the
// entry as it stands, in flight or ended, and other content a [*ConflictError].
// After any other error, submit again under the same key.
func (o *Outbox) Submit(key string, intent Intent) (Entry, error) {
	return o.submit(key, intent, nil)
}

// SubmitSigned is Submit for a transaction that is already signed. It is sent
// in its turn among its account's entries, with the nonce that it has.
func (o *Outbox) SubmitSigned(key, chain string, tx *types.Transaction) (Entry, error) {
	tx, from, err := dialect.Adopt(tx)
	if err != nil {
		return Entry{}, o.explain(key, err)
	}
	to := cmp.Or(tx.To(), new(common.Address))
	return o.submit(key, Intent{Chain: chain, From: from, To: *to, Value: tx.Value(), Data: tx.Data(), Gas: tx.Gas()}, tx)
}

func (o *Outbox) check(key string, i Intent, given *types.Transaction) error {
	_, signable := o.signers[i.From]
	switch {
	case o.stopping.Err() != nil:
		return ErrClosed
	case key == "" || len(key) > maxKey || text.Clean(key, maxKey) != key:
		return fmt.Errorf("a key must be printable text of 1 to %d bytes, with no space at its ends or doubled", maxKey)
	case o.chains[i.Chain] == nil:
		return fmt.Errorf("the Conn has no chain %.40q", i.Chain)
	case len(i.Data)+blobBytes(i.Sidecar) > maxSize || given != nil && given.Size() > maxSize:
		return fmt.Errorf("it is over the limit of %d MiB", maxSize>>20)
	case i.Value.Sign() < 0 || i.Value.BitLen() > 256:
		return errors.New("its value is negative or too large")
	case given != nil:
	case i.Pool != "" && i.From != (common.Address{}):
		return errors.New("it has both a From and a Pool")
	case i.Pool != "" && o.cfg.Pools[i.Pool] == nil:
		return fmt.Errorf("the Config has no pool %.40q", i.Pool)
	case i.Pool == "" && i.From == (common.Address{}):
		return errors.New("it needs a From or a Pool")
	case i.Pool == "" && !signable:
		return fmt.Errorf("%s is not among the Config's Accounts", i.From)
	case i.To == (common.Address{}):
		return errors.New("its To is the zero address")
	case slices.ContainsFunc(append([]common.Address{i.From}, o.cfg.Pools[i.Pool]...), func(sender common.Address) bool {
		return fees.Content{Authorizations: i.Authorizations}.AuthorizationBy(sender) != nil
	}):
		return errors.New("it has an authorization by its own sender, which is bound to a nonce: send that with Ledger.Send")
	}
	return nil
}

func blobBytes(sidecar *types.BlobTxSidecar) int {
	if sidecar == nil {
		return 0
	}
	return len(sidecar.Blobs) * len(kzg4844.Blob{})
}

func (o *Outbox) submit(key string, i Intent, given *types.Transaction) (Entry, error) {
	i.Value = new(big.Int).Set(cmp.Or(i.Value, new(big.Int)))
	if i.Pool != "" && i.From != (common.Address{}) {
		if _, err := o.Get(key); err == nil { // it may be the entry's own Intent, which has both
			i.From = common.Address{}
		}
	}
	if err := o.check(key, i, given); err != nil {
		return Entry{}, o.explain(key, err)
	}
	content, options, err := txmgr.UserOptions(i.Options).Apply(fees.Content{To: &i.To, Value: i.Value, Data: i.Data, Gas: i.Gas})
	if err != nil {
		return Entry{}, o.explain(key, err)
	}
	if i.Pool != "" {
		i.From, _ = o.chains[i.Chain].pools.choose(i.Pool, o.cfg.Pools[i.Pool])
	}
	ctx := context.Background()
	entry := store.Entry{
		Chain: i.Chain, From: i.From,
		Key: key, Content: content, Options: options, Pool: i.Pool, Given: given, Expiry: i.Expiry,
		State: txmgr.Queued, SubmittedAt: time.Now(),
	}
	var saved store.Entry
	err = o.withQueue(ctx, entry.Account, func(*txmgr.Queue) (err error) {
		saved, err = o.store.Insert(ctx, entry, o.cfg.MaxQueued)
		return err
	})
	if err != nil {
		return Entry{}, o.explain(key, err)
	}
	o.notify(anyKey)
	if !sameContent(saved, entry) {
		return Entry{}, o.explain(key, &ConflictError{entryOf(saved)})
	}
	return entryOf(saved), nil
}

// sameContent reports whether two submissions under one key are for the same payment.
func sameContent(a, b store.Entry) bool {
	sameSender := a.Pool == b.Pool && (a.Pool != "" || a.From == b.From)
	sameGiven := (a.Given == nil) == (b.Given == nil) && (a.Given == nil || a.Given.Hash() == b.Given.Hash())
	return a.Chain == b.Chain && sameSender && sameGiven && a.Content.SameEffect(b.Content) && a.Content.Gas == b.Content.Gas
}
