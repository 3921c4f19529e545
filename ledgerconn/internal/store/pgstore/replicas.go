package pgstore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
)

const (
	// commandTime is how long a command waits to be taken. That is enough for another replica to take over its account.
	commandTime = 15 * time.Second
	// answerTime is how much longer it waits for its answer.
	answerTime      = 5 * time.Second
	answerPollEvery = 25 * time.Millisecond
	// maxTaken bounds the commands that one Take returns.
	maxTaken = 64
)

// Report publishes this replica's report, and returns all.
func (s *Store) Report(ctx context.Context, self store.Replica) ([]store.Replica, error) {
	report, err := json.Marshal(self)
	if err != nil {
		return nil, err
	}
	all, err := query(ctx, s.work, pgx.RowTo[store.Replica], `
		WITH own AS (
			INSERT INTO rpcrotor.replicas VALUES ($1, $2, now() + $3) ON CONFLICT (id) DO UPDATE SET report = $2, expires_at = now() + $3
		)
		SELECT report::json FROM rpcrotor.replicas WHERE id <> $1 AND expires_at > now()`, s.id, string(report), store.LeaseTime)
	if err != nil {
		return nil, err
	}
	all = append(all, self)
	slices.SortFunc(all, func(a, b store.Replica) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// Ask withdraws a command that gets no answer in time.
func (s *Store) Ask(ctx context.Context, c store.Command) (store.Answer, error) {
	id, err := queryOne(ctx, s.requests, pgx.RowTo[int64], `
		INSERT INTO rpcrotor.commands (chain, sender, action, key, expires_at) VALUES ($1, $2, $3, $4, now() + $5) RETURNING id`,
		c.Chain, senderOf(c.Account), c.Action, c.Key, commandTime)
	if err != nil {
		return store.Answer{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, commandTime+answerTime)
	defer cancel()
	for background.Sleep(waiting, answerPollEvery) {
		// A poll that fails is only repeated.
		answers, _ := query(waiting, s.requests, pgx.RowTo[store.Answer], `DELETE FROM rpcrotor.commands WHERE id = $1 AND answer IS NOT NULL RETURNING answer::json`, id)
		if len(answers) > 0 {
			return answers[0], nil
		}
	}
	withdrawn, _ := exec(context.WithoutCancel(ctx), s.requests, `DELETE FROM rpcrotor.commands WHERE id = $1 AND NOT taken`, id)
	if withdrawn > 0 {
		return store.Answer{}, fmt.Errorf("%w: no replica sends for the account, so nothing was done", store.ErrUnavailable)
	}
	return store.Answer{}, fmt.Errorf("%w: the replica that sends for the account did not say whether it was done", store.ErrUnavailable)
}

// Asked lists the accounts for which commands are waiting.
func (s *Store) Asked(ctx context.Context) ([]store.Account, error) {
	return query(ctx, s.work, readAccount, `SELECT DISTINCT chain, sender FROM rpcrotor.commands WHERE NOT taken AND expires_at > now()`)
}

// Take returns the oldest commands first.
func (s *Store) Take(ctx context.Context) ([]store.Command, error) {
	read := func(row pgx.CollectableRow) (c store.Command, err error) {
		var sender string
		err = row.Scan(&c.ID, &c.Chain, &sender, &c.Action, &c.Key)
		c.From = common.HexToAddress(sender)
		return c, err
	}
	return query(ctx, s.work, read, `
		WITH taken AS (
			UPDATE rpcrotor.commands SET taken = true WHERE NOT taken AND id IN (
				SELECT id FROM rpcrotor.commands c JOIN rpcrotor.accounts a USING (chain, sender)
				WHERE NOT taken AND c.expires_at > now() AND a.holder = $1 AND a.expires_at > now() ORDER BY id LIMIT $2
			) RETURNING id, chain, sender, action, key
		)
		SELECT * FROM taken ORDER BY id`, s.id, maxTaken)
}

// Answer stores the result of a command, for the replica that asked.
func (s *Store) Answer(ctx context.Context, id int64, a store.Answer) error {
	answer, err := json.Marshal(a)
	if err == nil {
		_, err = exec(ctx, s.work, `UPDATE rpcrotor.commands SET answer = $2 WHERE id = $1`, id, string(answer))
	}
	return err
}
