package outbox

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"os"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/boltstore"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// openFile opens a file for sending.
func openFile(path string) (*boltstore.Store, error) {
	file, err := boltstore.Open(path, false)
	if err != nil {
		return nil, err
	}
	seal, err := file.Seal(context.Background())
	if err != nil || seal != boltstore.Unsealed {
		_ = file.Close()
		return nil, cmp.Or(err, ErrCopied)
	}
	return file, nil
}

// Read is Entries for a file that no Outbox has open. It changes nothing.
func Read(path string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		s, err := boltstore.Open(path, true)
		if err != nil {
			yield(Entry{}, fmt.Errorf("outbox %s: %w", path, err))
			return
		}
		defer s.Close()
		list(s)(yield)
	}
}

// Edit is [Outbox.Do] for a file that no Outbox has open, and returns the entry. It needs no
// network and no key: whatever the action has to send goes out once the file is opened again.
func Edit(path string, action Action, key string) (Entry, error) {
	saved, err := edit(context.Background(), path, action, key)
	if err != nil {
		return Entry{}, fmt.Errorf("outbox %s: key %.80q: %w", path, key, err)
	}
	return entryOf(saved), nil
}

func edit(ctx context.Context, path string, action Action, key string) (e store.Entry, err error) {
	if _, err := os.Stat(path); err != nil { // or it would be made
		return e, err
	}
	file, err := openFile(path)
	if err != nil {
		return e, err
	}
	defer file.Close()
	e, err = file.Get(ctx, key)
	if err != nil {
		return e, err
	}
	last, err := file.LastSequence(ctx)
	if err != nil {
		return e, err
	}
	lease, err := file.Lease(ctx, e.Account)
	if err != nil {
		return e, err
	}
	queue, err := txmgr.Offline(ctx, e.From, lease, last, e.Given == nil)
	if err != nil {
		return e, err
	}
	if err := action.apply(ctx, queue, key); err != nil {
		return e, err
	}
	return file.Get(ctx, key)
}
