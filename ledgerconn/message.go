package ledgerconn

import (
	"context"
	"maps"
	"math/big"

	"github.com/ethereum/go-ethereum/accounts"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/signer/core/apitypes"

	"github.com/rpcrotor/rpcrotor/provider"
)

// Message is something to sign off the chain.
type Message struct {
	Raw  []byte      // with any prefix that its standard adds
	Hash common.Hash // the Keccak-256 of Raw, which is what a key signs
}

func messageOf(raw []byte) Message { return Message{raw, crypto.Keccak256Hash(raw)} }

// PersonalMessage returns the EIP-191 message for the data, as personal_sign makes it.
func (*Contracts) PersonalMessage(data []byte) Message {
	_, raw := accounts.TextAndHash(data)
	return messageOf([]byte(raw))
}

// TypedMessage returns the EIP-712 message for the data. It refuses a domain
// that names another chain. The EIP712Domain type may be left out.
func (c *Contracts) TypedMessage(ctx context.Context, data apitypes.TypedData) (Message, error) {
	return read(ctx, c.dispatcher, func(ctx context.Context) (Message, error) {
		if named := (*big.Int)(data.Domain.ChainId); named != nil {
			if chain, err := c.client.ChainID(ctx); err != nil {
				return Message{}, err
			} else if named.Cmp(chain) != 0 {
				return Message{}, invalid("the message's domain is chain %d, and this is chain %d", named, chain)
			}
		}
		_, raw, err := apitypes.TypedDataAndHash(withDomainType(data))
		if err != nil {
			return Message{}, invalid("the typed data is malformed: %w", err)
		}
		return messageOf([]byte(raw)), nil
	})
}

func withDomainType(data apitypes.TypedData) apitypes.TypedData {
	const domain = "EIP712Domain"
	if data.Types == nil || data.Types[domain] != nil {
		return data
	}
	data.Types = maps.Clone(data.Types)
	given := data.Domain.Map()
	for _, field := range []apitypes.Type{
		{Name: "name", Type: "string"}, {Name: "version", Type: "string"}, {Name: "chainId", Type: "uint256"},
		{Name: "verifyingContract", Type: "address"}, {Name: "salt", Type: "bytes32"},
	} {
		if _, ok := given[field.Name]; ok {
			data.Types[domain] = append(data.Types[domain], field)
		}
	}
	return data
}

// RegisterMessage makes a builder of messages in a format of your own. The
// function that it returns runs raw as a read on the pool, so raw may be run
// twice. It reads the chain through the client that it is given, and not through a dispatcher.
func RegisterMessage[A any](c *Contracts, raw func(context.Context, *provider.Client, A) ([]byte, error)) func(context.Context, A) (Message, error) {
	return func(ctx context.Context, arg A) (Message, error) {
		built, err := read(ctx, c.dispatcher, func(ctx context.Context) ([]byte, error) { return raw(ctx, c.client, arg) })
		if err != nil {
			return Message{}, err
		}
		return messageOf(built), nil
	}
}
