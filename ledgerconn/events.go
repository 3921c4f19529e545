package ledgerconn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/abiarg"
)

// Events decodes the logs in which a contract emitted an event, and passes over all others,
// such as the same event of another contract. The event is named as a function is.
//
// E is a struct with a field for each of the event's arguments, named as abigen would: "to" goes
// into To. An indexed string, array or struct is only its hash, and needs a field of type common.Hash.
func Events[E any](c Contract, event string, logs []*types.Log) ([]E, error) {
	e, err := c.event(event)
	if err != nil {
		return nil, err
	}
	var decoded []E
	for _, log := range logs {
		if log == nil || log.Address != c.address || len(log.Topics) == 0 || log.Topics[0] != e.ID {
			continue
		}
		var one E
		if err := abiarg.UnpackLog(e.Inputs, log.Topics[1:], log.Data, &one); err != nil {
			return nil, invalid("%s.%s, in log %d: %w", c.name, e.Sig, log.Index, err)
		}
		decoded = append(decoded, one)
	}
	return decoded, nil
}

// Topic returns the first topic of an event's logs, for a filter.
func (c Contract) Topic(event string) (common.Hash, error) {
	e, err := c.event(event)
	return e.ID, err
}

func (c Contract) event(name string) (abi.Event, error) {
	if err := c.checkPlaced(); err != nil {
		return abi.Event{}, err
	}
	var sigs []string
	var named []abi.Event
	for _, key := range slices.Sorted(maps.Keys(c.artifact.abi.Events)) {
		e := c.artifact.abi.Events[key]
		sigs = append(sigs, e.Sig)
		if e.RawName == name || e.Sig == name {
			named = append(named, e)
		}
	}
	switch {
	case len(named) != 1:
		return abi.Event{}, invalid("%q names %d events of contract %s, which has %s", name, len(named), c.name, fmt.Sprint(sigs[:min(len(sigs), 30)]))
	case named[0].Anonymous:
		return abi.Event{}, invalid("%s.%s is anonymous, so its logs cannot be told from others", c.name, named[0].Sig)
	}
	return named[0], nil
}
