// Package history gives a PostgreSQL outbox a long past, for benchmarks.
package history

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/pgtest"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox/postgres"
	"github.com/rpcrotor/rpcrotor/ledgerconn/signer"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// Database returns the URL of a new database that has so many finished entries, and a change for
// each. They are copies of one real payment with its receipt, under keys in no order, on a chain named "past".
func Database(ctx context.Context, server *pgtest.Server, finished int) (string, error) {
	url, err := server.CreateDatabase()
	if err != nil || finished == 0 {
		return url, err
	}
	if err := payOnce(ctx, url); err != nil {
		return "", err
	}
	for _, step := range []struct {
		sql  string
		args []any
	}{
		{`INSERT INTO rpcrotor.entries
		  SELECT md5(i::text), nextval('rpcrotor.entry_sequence'), version, chain, sender, state, 'finished', NULL, now(),
		         replace(record, '"key":"first"', format('"key":"%s","final_at":%s', md5(i::text), to_json(now())))
		  FROM rpcrotor.entries, generate_series(1, $1::int) i`, []any{finished}},
		{`INSERT INTO rpcrotor.changes
		  SELECT cursor - i, record FROM (SELECT * FROM rpcrotor.changes ORDER BY cursor LIMIT 1) first, generate_series(1, $1::int) i`, []any{finished}},
		{`DELETE FROM rpcrotor.entries WHERE key = 'first'`, nil},
		// A database that grew over time has had these.
		{`VACUUM ANALYZE`, nil},
		{`CHECKPOINT`, nil},
	} {
		if err := pgtest.Exec(url, step.sql, step.args...); err != nil {
			return "", err
		}
	}
	return url, nil
}

func payOnce(ctx context.Context, url string) error {
	nodes, err := providertest.Start(1)
	if err != nil {
		return err
	}
	defer nodes.Close()
	defer nodes.MineEvery(200 * time.Millisecond)()
	conn, err := ledgerconn.Open(ctx, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"past": {URLs: []string{nodes.URLs()}}}})
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	payer := signer.Key(nodes.Accounts[0].Key)
	box, err := postgres.Open(ctx, url, conn, outbox.Config{Accounts: []ledgerconn.Account{payer}, Resend: outbox.ResendSameBytes, Raise: outbox.NeverRaise})
	if err != nil {
		return err
	}
	defer box.Close(ctx)
	if _, err := box.Submit("first", outbox.Intent{Chain: "past", From: payer.Address, To: common.Address{1}, Value: common.Big1}); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, err = box.Wait(waiting, "first")
	return err
}
