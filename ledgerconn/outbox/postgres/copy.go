package postgres

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/boltstore"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/pgstore"
)

// These name random numbers, by which a copy that was cut short knows its own work.
const (
	originMark      = "origin"      // a file has it, and a database once its copy has committed
	destinationMark = "destination" // a database has it, and a file once it is sealed for that
)

// Copy moves the outbox in a file, which nothing may have open, into a database that has had no entries and has no replica running.
//
// It seals the file before the database commits, so that there is no moment at which both
// could send. outbox.Open then fails with outbox.ErrCopied. If Copy is cut short, call it again.
func Copy(ctx context.Context, path, url string) error {
	if err := copyFile(ctx, path, url); err != nil {
		return fmt.Errorf("copying outbox %s: %w", path, err)
	}
	return nil
}

func copyFile(ctx context.Context, path, url string) error {
	if _, err := os.Stat(path); err != nil { // or it would be made
		return err
	}
	db, err := pgstore.Open(ctx, url)
	if err != nil {
		return fmt.Errorf("the database: %w", err)
	}
	defer db.Close()
	file, err := boltstore.Open(path, false)
	if err != nil {
		return err
	}
	defer file.Close()

	origin, err := file.Mark(ctx, originMark, rand.Uint64()|1)
	if err != nil {
		return err
	}
	copied, err := db.Mark(ctx, originMark, 0)
	if err != nil {
		return err
	}
	if copied != origin {
		if err := importFile(ctx, file, db); err != nil {
			return err
		}
	} else if err := checkSealed(ctx, file); err != nil {
		return err
	}
	return file.SetSeal(ctx, boltstore.Copied)
}

// checkSealed keeps a file from being reported as copied although it may have changed since it was.
func checkSealed(ctx context.Context, file *boltstore.Store) error {
	seal, err := file.Seal(ctx)
	if err == nil && seal == boltstore.Unsealed {
		return errors.New("the database came from another copy of this file, and two cannot be merged")
	}
	return err
}

func importFile(ctx context.Context, file *boltstore.Store, db *pgstore.Store) error {
	seal, err := file.Seal(ctx)
	if err != nil {
		return err
	}
	destination, err := db.Mark(ctx, destinationMark, rand.Uint64()|1)
	if err != nil {
		return err
	}
	sealedFor, err := file.Mark(ctx, destinationMark, 0)
	if err != nil {
		return err
	}
	// A commit whose reply was lost leaves the seal at Copying.
	if seal == boltstore.Copied || seal == boltstore.Copying && sealedFor != destination {
		return errors.New("it has already been copied into another database, which may have paid its entries")
	}
	extras, err := file.Extras(ctx)
	if err != nil {
		return err
	}
	return db.Import(ctx, file, extras, func() error {
		if err := file.SetMark(ctx, destinationMark, destination); err != nil {
			return err
		}
		return file.SetSeal(ctx, boltstore.Copying)
	})
}
