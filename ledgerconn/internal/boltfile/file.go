// Package boltfile is a bbolt file in which every value carries a checksum, as
// bbolt checks only its own header. It knows nothing of what the values mean.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rpcrotor/rpcrotor/internal/syserr"
)

// The failures that a caller can act on.
var (
	ErrLocked   = errors.New("another process holds the file")
	ErrDamaged  = errors.New("the file is damaged, or is not an outbox")
	ErrVersion  = errors.New("the file has a newer format")
	ErrDiskFull = errors.New("the disk is full")
)

// File is an open file.
type File struct {
	db *bolt.DB
	// committed is closed when the latest change to have run is on disk, or has failed.
	committed atomic.Pointer[chan struct{}]
}

// Tx is a view of the file, or a change to it. Its methods panic on damage, and View and Update return that as an error.
type Tx struct{ tx *bolt.Tx }

// Close waits for the transactions under way.
func (s *File) Close() error { return s.db.Close() }

// View reads.
func (s *File) View(f func(Tx) error) error {
	return s.db.View(func(tx *bolt.Tx) error { return guard(func() error { return f(Tx{tx}) }) })
}

// Update returns once the change is on disk. Concurrent changes share a sync, so f may run more than once.
func (s *File) Update(f func(Tx) error) error {
	// bbolt closes a batch after batchDelay even while another is syncing, so that small batches
	// would queue up, each for a sync of its own. Changes that wait here first make one batch.
	if earlier := s.committed.Load(); earlier != nil {
		<-*earlier
	}
	committed := make(chan struct{})
	defer close(committed)
	err := s.db.Batch(func(tx *bolt.Tx) error {
		s.committed.Store(&committed)
		return guard(func() error { return f(Tx{tx}) })
	})
	return diskError(err)
}

// batchDelay is how long a change waits for others to share its sync.
const batchDelay = 500 * time.Microsecond

func diskError(err error) error {
	if syserr.DiskFull(err) {
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return err
}

// guard turns bbolt's panics at a broken page, and faults past the end of a cut file, into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, p)
		}
	}()
	return f()
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

func unseal(key, sealed []byte) []byte {
	if len(sealed) < crc32.Size || binary.BigEndian.Uint32(sealed) != checksum(key, sealed[crc32.Size:]) {
		panic("a record does not match its checksum")
	}
	return sealed[crc32.Size:]
}

// Get returns a value, or nil. Like all that a Tx returns, it is valid only within that.
func (t Tx) Get(bucket string, key []byte) []byte {
	if sealed := t.tx.Bucket([]byte(bucket)).Get(key); sealed != nil {
		return unseal(key, sealed)
	}
	return nil
}

// Put sets a value.
func (t Tx) Put(bucket string, key, value []byte) error {
	sealed := binary.BigEndian.AppendUint32(make([]byte, 0, crc32.Size+len(value)), checksum(key, value))
	return t.tx.Bucket([]byte(bucket)).Put(key, append(sealed, value...))
}

// Delete removes a value.
func (t Tx) Delete(bucket string, key []byte) error { return t.tx.Bucket([]byte(bucket)).Delete(key) }

// Number returns a value that SetNumber wrote, or 0.
func (t Tx) Number(bucket string, key []byte) uint64 {
	if value := t.Get(bucket, key); value != nil {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

// SetNumber sets a value to a number.
func (t Tx) SetNumber(bucket string, key []byte, n uint64) error {
	return t.Put(bucket, key, binary.BigEndian.AppendUint64(nil, n))
}

// From yields the pairs whose keys have the prefix, in order, from the first that is not below start.
func (t Tx) From(bucket string, prefix, start []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := t.tx.Bucket([]byte(bucket)).Cursor()
		for k, v := c.Seek(slices.Concat(prefix, start)); k != nil && bytes.HasPrefix(k, prefix) && yield(k, unseal(k, v)); {
			k, v = c.Next()
		}
	}
}

// Has reports whether the file has a bucket. One of an earlier version may not.
func (t Tx) Has(bucket string) bool { return t.tx.Bucket([]byte(bucket)) != nil }
