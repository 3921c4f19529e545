package pgstore

import (
	"math"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/jackc/pgx/v5"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/store"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// entryRow is a row of the table entries. The schema's functions take it as JSON.
type entryRow struct {
	Key      string      `json:"key"`
	Sequence uint64      `json:"sequence"`
	Version  uint64      `json:"version"`
	Chain    string      `json:"chain"`
	Sender   string      `json:"sender"`
	State    txmgr.State `json:"state"`
	Stage    store.Stage `json:"stage"`
	SendBy   *time.Time  `json:"send_by"`
	FinalAt  *time.Time  `json:"final_at"`
	Record   string      `json:"record"`
}

func rowOf(e store.Entry) (entryRow, error) {
	record, err := store.EncodeEntry(e)
	row := entryRow{
		Key: e.Key, Sequence: e.Sequence, Version: e.Version, Chain: e.Chain, Sender: senderOf(e.Account),
		State: e.State, Stage: e.Stage(), Record: string(record),
	}
	if row.Stage == store.StageQueued && !e.SendBy().IsZero() {
		row.SendBy = new(sendByColumn(e))
	}
	if e.Final() {
		row.FinalAt = new(e.FinalAt.UTC())
	}
	return row, err
}

// sendByColumn is the entry's SendBy as PostgreSQL keeps it: in microseconds, and not in the year 0.
func sendByColumn(e store.Entry) time.Time {
	return time.UnixMicro(max(e.SendBy().UnixMicro(), 0)).UTC()
}

// changeRow is a row of the table new_changes.
type changeRow struct {
	OldStage store.Stage `json:"old_stage"`
	Stage    store.Stage `json:"stage"`
	Record   string      `json:"record"`
}

func senderOf(a store.Account) string { return hexutil.Encode(a.From[:]) }

// readEntry reads the columns sequence and record.
func readEntry(row pgx.CollectableRow) (store.Entry, error) {
	var (
		sequence uint64
		record   []byte
	)
	if err := row.Scan(&sequence, &record); err != nil {
		return store.Entry{}, err
	}
	return decodeEntry(sequence, record)
}

// decodeEntry takes the sequence from its column, as an entry's first record is made before it has one.
func decodeEntry(sequence uint64, record []byte) (store.Entry, error) {
	e, err := store.DecodeEntry(record)
	e.Sequence = sequence
	return e, err
}

// readAccount reads the columns chain and sender.
func readAccount(row pgx.CollectableRow) (store.Account, error) {
	var chain, sender string
	err := row.Scan(&chain, &sender)
	return store.Account{Chain: chain, From: common.HexToAddress(sender)}, err
}

// bigint brings a caller's number into the range of that type.
func bigint(n uint64) int64 { return int64(min(n, math.MaxInt64)) }
