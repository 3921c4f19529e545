package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const (
	blocks, blockTime = 40, 250 * time.Millisecond
	// Polls are timed by the chain's pace, so two runs differ a little.
	pollingNoise = 1.15
	maxResident  = 200
)

func compareSubscribers(program string) error {
	var calls [2]int
	var resident float64
	for i, subscribers := range []int{1, 1000} {
		var err error
		calls[i], resident, err = follow(program, subscribers)
		if err != nil {
			return err
		}
		fmt.Printf("%d WebSockets, each subscribed to heads and to its own filter of logs: %d upstream calls for %d blocks, %.0f MiB resident.\n", subscribers, calls[i], blocks, resident)
	}
	if float64(calls[1]) > pollingNoise*float64(calls[0]) || resident >= maxResident {
		return errors.New("the target for subscribers was missed")
	}
	return nil
}

// follow counts the upstream calls from before the first subscription until every subscriber has had every block and its log.
func follow(program string, subscribers int) (calls int, residentMiB float64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	nodes, err := providertest.Start(1)
	if err != nil {
		return 0, 0, err
	}
	defer nodes.Close()
	url, stop, err := serve(program, nodes.URLs())
	if err != nil {
		return 0, 0, err
	}
	defer stop()

	before := nodes.Endpoints[0].Calls()
	notifications := make(chan json.RawMessage, 2*blocks*subscribers)
	for i := range subscribers {
		client, err := rpc.DialContext(ctx, strings.Replace(url, "http", "ws", 1))
		if err != nil {
			return 0, 0, err
		}
		defer client.Close()
		own := common.BigToHash(big.NewInt(int64(i + 1)))
		_, headsErr := client.EthSubscribe(ctx, notifications, "newHeads")
		_, logsErr := client.EthSubscribe(ctx, notifications, "logs", map[string][][]common.Hash{"topics": {{{}, own}}})
		if err := cmp.Or(headsErr, logsErr); err != nil {
			return 0, 0, err
		}
	}
	from := nodes.Accounts[0]
	ticker := time.NewTicker(blockTime)
	defer ticker.Stop()
	for nonce := range uint64(blocks) {
		oneLog := common.FromHex("5f5f5fa1")
		tx, _ := from.Sign(from.Address, types.NewTx(&types.LegacyTx{Nonce: nonce, Gas: 100_000, GasPrice: big.NewInt(1e11), Data: oneLog}))
		if err := nodes.Truth.SendTransaction(ctx, tx); err != nil {
			return 0, 0, err
		}
		<-ticker.C
		nodes.Mine()
	}
	for range cap(notifications) {
		select {
		case <-notifications:
		case <-ctx.Done():
			return 0, 0, errors.New("a notification is missing")
		}
	}
	return nodes.Endpoints[0].Calls() - before, metric(http.DefaultClient, url, "process_resident_memory_bytes") / (1 << 20), nil
}
