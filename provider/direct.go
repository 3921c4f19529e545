package provider

import (
	"context"
	"fmt"
	"slices"

	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// directHandle is an alias so that the embedded field is not exported.
type directHandle = direct.Handle

// directEndpoints implements direct.Endpoints, which documents its methods.
type directEndpoints struct{ client *RPC }

func (d directEndpoints) Readers() []string {
	nodes := cheapestTiers(d.client.rotor.Usable(rotation.Call[*node]{Rank: new(view).rank}))
	var names []string
	for _, n := range nodes[:min(len(nodes), maxWitnesses)] {
		names = append(names, n.label)
	}
	return names
}

func (d directEndpoints) Writers() (count int, private bool) {
	list := d.client.roster.Load()
	for _, n := range list.nodes {
		if n.spec.WriteOnly == list.relays {
			count++
		}
	}
	return count, list.relays
}

func (d directEndpoints) named(name string) *node {
	for _, n := range d.client.nodes() {
		if n.label == name {
			return n
		}
	}
	return nil
}

func (d directEndpoints) Ask(ctx context.Context, endpoint string, calls []rpc.BatchElem) {
	p := parcel{batch: len(calls) > 1, oneAttempt: true}
	var refusal error
	for _, call := range calls {
		r, err := d.client.prepare(call.Result, call.Method, call.Args)
		if err != nil {
			refusal = err
		} else if !r.isRead() {
			refusal = fmt.Errorf("%s is not a read", call.Method)
		}
		p.requests = append(p.requests, r)
	}
	n := d.named(endpoint)
	if n == nil {
		refusal = fmt.Errorf("%w: %s is not on the list", ErrUnavailable, endpoint)
	}
	var responses []response
	if refusal != nil {
		responses, _ = p.refuse(refusal)
	} else {
		responses, _ = d.client.read(ctx, p, n)
	}
	for i, resp := range responses {
		calls[i].Error = resp.err
		if resp.err == nil {
			calls[i].Error = p.requests[i].store(resp.result, calls[i].Result)
		}
	}
}

func (d directEndpoints) Send(ctx context.Context, tx *types.Transaction, avoid []string) (string, error) {
	raw, err := encode(tx)
	if err != nil {
		return "", err
	}
	r, err := d.client.prepare(nil, "eth_sendRawTransaction", []any{hexutil.Bytes(raw)})
	if err != nil {
		return "", r.refuse(err)
	}
	responses, _ := d.client.dispatch(ctx, parcel{requests: []*request{r}, avoid: slices.Clone(avoid)})
	return responses[0].sentTo, responses[0].err
}

func (d directEndpoints) Demote(endpoint, reason string) {
	if n := d.named(endpoint); n != nil {
		n.writes.demote(reason)
	}
}

func (directEndpoints) WithoutQuorum(ctx context.Context) context.Context {
	return context.WithValue(ctx, quorumKey{}, nil)
}
