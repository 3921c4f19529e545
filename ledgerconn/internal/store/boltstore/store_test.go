package boltstore_test

import (
	"path/filepath"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/boltstore"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) func() store.Store {
		path := filepath.Join(t.TempDir(), "outbox.db")
		return func() store.Store {
			s, err := boltstore.Open(path, false)
			expect.OK(t, err)
			return s
		}
	})
}
