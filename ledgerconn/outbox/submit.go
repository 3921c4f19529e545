package outbox

import (
	"cmp"
	"context"
	"errors"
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

// Submit returns once the intent is on disk. It needs no network.
//
// If the key is known, nothing is added or sent: the same content gives the
// entry as it stands, in flight or ended, and other content a [*ConflictError].
// A mistake gives an [*InvalidError]. After any other error, submit again under the same key.
func (o *Outbox) Submit(key string, intent Intent) (Entry, error) {
	return o.submit(key, intent, nil, o.insert)
}

// SubmitThrough is Submit with another way into the store. It is for package postgres.
func (o *Outbox) SubmitThrough(key string, intent Intent, insert func(store.Entry, store.Quota) (store.Entry, error)) (Entry, error) {
	return o.submit(key, intent, nil, insert)
}

// SubmitSigned is Submit for a transaction that is already signed. It is sent
// in its turn among its account's entries, with the nonce that it has.
func (o *Outbox) SubmitSigned(key, chain string, tx *types.Transaction) (Entry, error) {
	tx, from, err := dialect.Adopt(tx)
	if err != nil {
		return Entry{}, o.explain(key, err)
	}
	to := cmp.Or(tx.To(), new(common.Address))
	return o.submit(key, Intent{Chain: chain, From: from, To: *to, Value: tx.Value(), Data: tx.Data(), Gas: tx.Gas()}, tx, o.insert)
}

func validKey(key string) bool {
	return key != "" && len(key) <= maxKey && text.Clean(key, maxKey) == key
}

func unknownChain(name string) error { return invalid("Chain", "there is no chain %.40q", name) }

func unknownAccount(address common.Address) error {
	return invalid("From", "%s is not among the outbox's Accounts", address)
}

// lastTime is the latest that a record can hold, in any time zone.
var lastTime = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// check finds the mistakes of an intent in itself.
func check(key string, i Intent, given *types.Transaction) error {
	switch {
	case !validKey(key):
		return invalid("Key", "a key must be printable text of 1 to %d bytes, with no space at its ends or doubled", maxKey)
	case len(i.Data)+blobBytes(i.Sidecar) > maxSize || given != nil && given.Size() > maxSize:
		return invalid("Data", "it is over the limit of %d MiB", maxSize>>20)
	case i.Value.Sign() < 0 || i.Value.BitLen() > 256:
		return invalid("Value", "its value is negative or too large")
	case i.Expiry.After(lastTime):
		return invalid("Expiry", "its Expiry is too far ahead: leave it out for none")
	case i.Deadline.After(lastTime):
		return invalid("Deadline", "its Deadline is too far ahead: leave it out for none")
	case given != nil:
	case i.Pool != "" && i.From != (common.Address{}):
		return invalid("Pool", "it has both a From and a Pool")
	case i.Pool == "" && i.From == (common.Address{}):
		return invalid("From", "it needs a From or a Pool")
	case i.To == (common.Address{}):
		return invalid("To", "its To is the zero address")
	}
	return nil
}

// admit checks an intent against the Conn and the Config.
func (o *Outbox) admit(i Intent, given *types.Transaction) error {
	_, signable := o.signers[i.From]
	authorizes := func(sender common.Address) bool {
		return fees.Content{Authorizations: i.Authorizations}.AuthorizationBy(sender) != nil
	}
	switch {
	case o.chains[i.Chain] == nil:
		return unknownChain(i.Chain)
	case given != nil:
	case i.Private && !o.chains[i.Chain].manager.HasRelay(): // it would hold up its account for good
		return invalid("Private", "it is private, and its chain has no write-only relay")
	case i.Pool != "" && o.cfg.Pools[i.Pool] == nil:
		return invalid("Pool", "there is no pool %.40q", i.Pool)
	case i.Pool == "" && !signable:
		return unknownAccount(i.From)
	case authorizes(i.From) || slices.ContainsFunc(o.cfg.Pools[i.Pool], authorizes):
		return invalid("Options", "it has an authorization by its own sender, which is bound to a nonce: send that with Ledger.Send")
	}
	return o.cfg.Limits[i.From].check(i)
}

func blobBytes(sidecar *types.BlobTxSidecar) int {
	if sidecar == nil {
		return 0
	}
	return len(sidecar.Blobs) * len(kzg4844.Blob{})
}

// inserter is the Insert of a store, with its context.
type inserter = func(store.Entry, store.Quota) (store.Entry, error)

func (o *Outbox) submit(key string, i Intent, given *types.Transaction, insert inserter) (Entry, error) {
	i.Value = new(big.Int).Set(cmp.Or(i.Value, new(big.Int)))
	if i.Pool != "" && i.From != (common.Address{}) {
		if _, err := o.Get(key); err == nil { // it may be the entry's own Intent, which has both
			i.From = common.Address{}
		}
	}
	if err := cmp.Or(o.stopping.Err(), check(key, i, given)); err != nil {
		return Entry{}, o.explain(key, err)
	}
	content, options, err := txmgr.UserOptions(i.Options).Apply(fees.Content{To: &i.To, Value: i.Value, Data: i.Data, Gas: i.Gas})
	if err != nil {
		return Entry{}, o.explain(key, invalid("Options", "%v", err))
	}
	entry := store.Entry{
		Chain: i.Chain, From: i.From,
		Key: key, Content: content, Options: options, Pool: i.Pool, Given: given, Expiry: i.Expiry,
		State: txmgr.Queued, SubmittedAt: time.Now(),
	}
	saved, err := o.insertIfAdmitted(entry, o.admit(i, given), insert)
	if err != nil {
		return Entry{}, o.explain(key, err)
	}
	if !sameContent(saved, entry) {
		return Entry{}, o.explain(key, &ConflictError{entryOf(saved)})
	}
	return entryOf(saved), nil
}

// insertIfAdmitted returns what is stored under the entry's key. A key that is known is never refused:
// the Config may have changed since it was taken, and its caller would conclude that it is not being paid.
func (o *Outbox) insertIfAdmitted(entry store.Entry, refusal error, insert inserter) (store.Entry, error) {
	if refusal != nil {
		saved, err := o.store.Get(context.Background(), entry.Key)
		if errors.Is(err, ErrUnknownKey) {
			err = refusal
		}
		return saved, err
	}
	quota := store.Quota{MaxQueued: o.cfg.MaxQueued, PerDay: o.cfg.Limits[entry.From].PerDay}
	if entry.Pool != "" {
		entry.From, _ = o.chains[entry.Chain].pools.choose(entry.Pool, o.cfg.Pools[entry.Pool])
	}
	saved, err := insert(entry, quota)
	if errors.Is(err, store.ErrOverLimit) {
		err = invalid("Value", "it would take the account over its limit of %s wei for one day, which starts again at midnight UTC", quota.PerDay)
	}
	return saved, err
}

// insert stores an entry and, if this process is its account's sender, lets that see it at once.
func (o *Outbox) insert(entry store.Entry, quota store.Quota) (store.Entry, error) {
	ctx := context.Background()
	s, err := o.useSender(ctx, entry.Account)
	if err == nil {
		defer s.wake()
	} else if !sentElsewhere(err) {
		return store.Entry{}, err
	}
	saved, err := o.store.Insert(ctx, entry, quota)
	if err == nil && o.replica == nil { // a replica hears of it through the feed
		o.notify(anyKey)
	}
	return saved, err
}

// sameContent reports whether two submissions under one key are for the same payment.
func sameContent(a, b store.Entry) bool {
	sameSender := a.Pool == b.Pool && (a.Pool != "" || a.From == b.From)
	sameGiven := (a.Given == nil) == (b.Given == nil) && (a.Given == nil || a.Given.Hash() == b.Given.Hash())
	return a.Chain == b.Chain && sameSender && sameGiven && a.Content.SameEffect(b.Content) && a.Content.Gas == b.Content.Gas
}
