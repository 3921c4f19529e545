package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Format describes a file.
type Format struct {
	Version uint64
	// Buckets maps each bucket to the version that brought it.
	Buckets map[string]uint64
	// Migrate brings a file of an earlier version up to Version, in one transaction. Its new buckets exist by then.
	Migrate func(tx Tx, from uint64) error
	// Check is given how many values each bucket has, all of which match their checksums.
	Check func(tx Tx, counts map[string]uint64) error
}

const formatBucket = "format"

var versionKey = []byte("version")

// Open reads the whole file, and changes nothing in one that it refuses.
// Unless it is to be read only, a file that is absent or empty is made, and an older one is migrated.
func Open(path string, format Format, readOnly bool) (*File, error) {
	if info, err := os.Stat(path); err != nil && (readOnly || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	} else if err == nil && (!info.Mode().IsRegular() || readOnly && info.Size() == 0) {
		return nil, ErrDamaged
	}
	var file *os.File
	s := new(File)
	err := guard(func() (err error) {
		s.db, err = bolt.Open(path, 0o600, &bolt.Options{
			Timeout: 250 * time.Millisecond, ReadOnly: readOnly, FreelistType: bolt.FreelistMapType,
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				file, err = os.OpenFile(name, flag, mode)
				return file, err
			},
		})
		return err
	})
	switch _, system := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, ErrLocked
	case errors.Is(err, ErrDamaged):
		_ = file.Close()
		return nil, err
	case system || errors.Is(diskError(err), ErrDiskFull):
		return nil, diskError(err)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	s.db.MaxBatchDelay = batchDelay
	var version uint64 // 0 for a new file
	err = checkHeaders(file, s.db.Info().PageSize)
	if err == nil {
		err = s.View(func(tx Tx) (err error) {
			version, err = format.check(tx)
			return err
		})
	}
	if err == nil && readOnly && version == 0 {
		err = ErrDamaged
	}
	if err == nil && !readOnly {
		err = file.Chmod(0o600)
	}
	if err == nil && !readOnly && version < format.Version {
		err = s.Update(func(tx Tx) error { return format.upgrade(tx, version) })
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// checkHeaders wants both of bbolt's header pages sound. With one broken, bbolt
// falls back to the other without a word, which can undo the last change.
func checkHeaders(file *os.File, pageSize int) error {
	const offset, length = 16, 56
	for page := range 2 {
		header := make([]byte, length+8)
		if _, err := file.ReadAt(header, int64(page*pageSize+offset)); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		sum := fnv.New64a()
		if _, _ = sum.Write(header[:length]); sum.Sum64() != binary.NativeEndian.Uint64(header[length:]) {
			return fmt.Errorf("%w: a header does not match its checksum", ErrDamaged)
		}
	}
	return nil
}

// check verifies every record, and returns the file's version, or 0 if it is new.
func (f Format) check(tx Tx) (version uint64, err error) {
	if first, _ := tx.tx.Cursor().First(); first == nil && tx.tx.ID() <= 1 {
		return 0, nil
	}
	if !tx.Has(formatBucket) {
		return 0, ErrDamaged
	}
	version = tx.Number(formatBucket, versionKey)
	if version > f.Version {
		return 0, fmt.Errorf("%w: it is version %d, and this program reads up to %d", ErrVersion, version, f.Version)
	} else if version == 0 {
		return 0, ErrDamaged
	}
	counts := map[string]uint64{}
	for bucket, since := range f.Buckets {
		if since > version {
			continue
		}
		var previous []byte
		for key := range tx.From(bucket, nil, nil) {
			// The first also ends a loop of pages. The second tests the pages above it, which have no checksum.
			if string(key) <= string(previous) || tx.tx.Bucket([]byte(bucket)).Get(key) == nil {
				return 0, fmt.Errorf("%w: its records are out of order", ErrDamaged)
			}
			counts[bucket]++
			previous = key
		}
	}
	return version, f.Check(tx, counts)
}

// upgrade makes the buckets that a file of an earlier version lacks, and migrates it unless it is new.
func (f Format) upgrade(tx Tx, from uint64) error {
	for _, bucket := range append(slices.Sorted(maps.Keys(f.Buckets)), formatBucket) {
		if _, err := tx.tx.CreateBucketIfNotExists([]byte(bucket)); err != nil {
			return err
		}
	}
	if from > 0 {
		if err := f.Migrate(tx, from); err != nil {
			return err
		}
	}
	return tx.SetNumber(formatBucket, versionKey, f.Version)
}
