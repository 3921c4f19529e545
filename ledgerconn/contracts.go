package ledgerconn

import (
	"context"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/abiarg"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/provider"
)

// Contracts reads, calls and deploys a chain's contracts, in a lane apart from the Ledger's.
type Contracts struct{ dispatcher }

// Register reads a JSON ABI, or an artifact as Foundry, Hardhat or solc saves
// it. From then on, reverts with its custom errors are decoded anywhere on the chain.
// The name is for error messages, and picks the contract from solc's combined or standard JSON.
func (c *Contracts) Register(name string, artifact []byte) (Contract, error) {
	parsed, err := parseArtifact(name, artifact)
	if err != nil {
		return Contract{}, invalid("contract %s: %w", name, err)
	}
	c.errors.add(parsed.abi)
	return Contract{d: c.dispatcher, name: name, artifact: &parsed}, nil
}

// Contract is a registered contract. It is a value: At and With return changed copies.
//
// A function is named by its name or, if that is overloaded, by its signature,
// as in "transfer(address,uint256)". An argument may be any Go value that
// fits: any integer for a uint256, a struct for a tuple, a string for an address.
type Contract struct {
	d        dispatcher
	name     string
	artifact *artifact
	address  common.Address
	opts     CallOpts
}

// CallOpts holds what a call needs beside its arguments.
type CallOpts struct {
	Value *big.Int // wei to send with it
	Gas   uint64   // as in Tx
	// From and Block apply to Read: the caller, and the block if not the newest.
	From  common.Address
	Block *big.Int
	// Snapshot, if set, is the block that Read reads. Reads with no From, Value or Gas then share calls, and take no worker.
	Snapshot *provider.Snapshot
	// Overrides changes accounts for the length of a Read, to ask what it would return then.
	Overrides map[common.Address]ethereum.OverrideAccount
	// Options applies to transactions.
	Options
}

// At returns the contract at an address.
func (c Contract) At(address common.Address) Contract {
	c.address = address
	return c
}

// With returns the contract with other options.
func (c Contract) With(opts CallOpts) Contract {
	for _, n := range []**big.Int{&opts.Value, &opts.Block} {
		if *n != nil {
			*n = new(big.Int).Set(*n)
		}
	}
	c.opts = opts
	return c
}

// Read calls a function without a transaction. Result points to a value of the
// function's return type, or to a struct with a field for each if it has several.
func (c Contract) Read(ctx context.Context, result any, function string, args ...any) error {
	method, call, err := c.call(function, args)
	if err != nil {
		return err
	}
	if v := reflect.ValueOf(result); result != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		return invalid("%s.%s: the result must be a pointer, not %T", c.name, method.Sig, result)
	}
	msg := ethereum.CallMsg{From: c.opts.From, To: call.To, Value: call.Value, Gas: call.Gas, Data: call.Data}
	out, err := c.run(ctx, msg)
	switch {
	case err != nil || result == nil || len(method.Outputs) == 0:
		return err
	case len(out) == 0:
		return invalid("%s.%s returned nothing: is there such a contract at %s?", c.name, method.Sig, c.address)
	}
	if err := abiarg.Unpack(method.Outputs, out, result); err != nil {
		return invalid("%s.%s: %w", c.name, method.Sig, err)
	}
	return nil
}

func (c Contract) run(ctx context.Context, msg ethereum.CallMsg) ([]byte, error) {
	var caller ethereum.ContractCaller = c.d.client
	block := rpc.BlockNumberOrHashWithNumber(rpc.LatestBlockNumber)
	if c.opts.Block != nil {
		block = rpc.BlockNumberOrHashWithNumber(rpc.BlockNumber(c.opts.Block.Int64()))
	}
	if snap := c.opts.Snapshot; snap != nil {
		if id, _ := c.d.client.ChainID(ctx); id != nil && id.Uint64() != snap.ChainID() {
			return nil, invalid("the Snapshot is of chain %d, and contract %s is on chain %d", snap.ChainID(), c.name, id)
		}
		caller, block = snap, rpc.BlockNumberOrHashWithHash(snap.Hash(), false)
		// Hundreds of such reads share one request, so a worker for each would bound nothing.
		if msg.From == (common.Address{}) && msg.Value == nil && msg.Gas == 0 && len(c.opts.Overrides) == 0 {
			out, err := snap.CallContract(ctx, msg, c.opts.Block)
			return out, c.d.explain(err)
		}
	}
	return read(ctx, c.d, func(ctx context.Context) ([]byte, error) {
		if len(c.opts.Overrides) == 0 {
			return caller.CallContract(ctx, msg, c.opts.Block)
		}
		var out hexutil.Bytes
		err := c.d.client.CallContext(ctx, &out, "eth_call", dialect.MessageOf(msg), block.String(), c.opts.Overrides)
		return out, err
	})
}

// Chain returns the name of the contract's chain in its Conn.
func (c Contract) Chain() string {
	if c.artifact == nil {
		return ""
	}
	return c.d.name
}

// Tx returns a call of a function as a transaction, with its calldata in Data. It needs no network.
func (c Contract) Tx(function string, args ...any) (Tx, error) {
	_, call, err := c.call(function, args)
	if err != nil {
		return Tx{}, err
	}
	return Tx{To: c.address, Value: call.Value, Data: call.Data, Gas: call.Gas, Options: c.opts.Options}, nil
}

// Build returns an unsigned transaction that calls a function; see [Ledger.Build].
func (c Contract) Build(ctx context.Context, from common.Address, function string, args ...any) (*types.Transaction, error) {
	call, err := c.transaction(ctx, function, args)
	if err != nil {
		return nil, err
	}
	return c.d.build(ctx, from, call, c.opts.Options)
}

// Send calls a function in a transaction; see [Ledger.Send]. A call that
// would revert fails with [ErrReverted], and is not sent.
func (c Contract) Send(ctx context.Context, from Account, function string, args ...any) (*Pending, error) {
	call, err := c.transaction(ctx, function, args)
	if err != nil {
		return nil, unsent(err)
	}
	return c.d.send(ctx, from, call, c.opts.Options)
}

// BuildDeploy returns an unsigned transaction that deploys the contract.
func (c Contract) BuildDeploy(ctx context.Context, from common.Address, args ...any) (*types.Transaction, error) {
	creation, err := c.creation(args)
	if err != nil {
		return nil, err
	}
	return c.d.build(ctx, from, creation, c.opts.Options)
}

// Deploy deploys the contract; see [Ledger.Send]. Its address is the receipt's ContractAddress.
func (c Contract) Deploy(ctx context.Context, from Account, args ...any) (*Pending, error) {
	creation, err := c.creation(args)
	if err != nil {
		return nil, unsent(err)
	}
	return c.d.send(ctx, from, creation, c.opts.Options)
}

var errUnregistered = invalid("the Contract did not come from Register")

func (c Contract) creation(args []any) (fees.Content, error) {
	if c.artifact == nil {
		return fees.Content{}, errUnregistered
	}
	code, err := c.artifact.bytecode.decode()
	if err != nil {
		return fees.Content{}, invalid("contract %s: %w", c.name, err)
	}
	packed, err := abiarg.Pack(c.artifact.abi.Constructor.Inputs, args)
	if err != nil {
		return fees.Content{}, invalid("the constructor of %s: %w", c.name, err)
	}
	return fees.Content{Value: c.opts.Value, Gas: c.opts.Gas, Data: append(code, packed...)}, nil
}

// checkPlaced fails unless the contract is registered, and has an address.
func (c Contract) checkPlaced() error {
	if c.artifact == nil {
		return errUnregistered
	}
	if c.address == (common.Address{}) {
		return invalid("contract %s has no address: give it one with At", c.name)
	}
	return nil
}

func (c Contract) call(function string, args []any) (method abi.Method, call fees.Content, err error) {
	if err := c.checkPlaced(); err != nil {
		return method, call, err
	}
	if method, err = c.method(function, len(args)); err != nil {
		return method, call, err
	}
	packed, err := abiarg.Pack(method.Inputs, args)
	if err != nil {
		return method, call, invalid("%s.%s: %w", c.name, method.Sig, err)
	}
	return method, fees.Content{To: &c.address, Value: c.opts.Value, Gas: c.opts.Gas, Data: slices.Concat(method.ID, packed)}, nil
}

// transaction is call, for an address that holds code: a call to any other
// succeeds, and its value is lost. A caller who sets the gas may know of a deployment under way.
func (c Contract) transaction(ctx context.Context, function string, args []any) (fees.Content, error) {
	_, call, err := c.call(function, args)
	if err != nil || call.Gas != 0 {
		return call, err
	}
	if seenAt, ok := c.d.contracts.Get(c.address); ok && time.Since(seenAt) < knownContractAge {
		return call, nil
	}
	code, err := readForSend(ctx, c.d.chain, func(ctx context.Context) ([]byte, error) { return c.d.client.CodeAt(ctx, c.address, nil) })
	if err != nil {
		return call, err
	}
	if len(code) == 0 {
		return call, invalid("there is no contract at %s", c.address)
	}
	c.d.contracts.Add(c.address, time.Now())
	return call, nil
}

// So many addresses are taken to hold code for so long after it was seen, which saves each send a round trip.
const maxKnownContracts, knownContractAge = 1024, 10 * time.Minute

func (c Contract) method(function string, args int) (abi.Method, error) {
	var named []abi.Method
	for _, m := range c.artifact.abi.Methods {
		if m.RawName == function || m.Sig == function {
			named = append(named, m)
		}
	}
	if len(named) == 0 {
		return abi.Method{}, invalid("contract %s has no function %q; it has %s", c.name, function, signatures(slices.Collect(maps.Values(c.artifact.abi.Methods))))
	}
	fitting := named
	if len(named) > 1 {
		fitting = slices.DeleteFunc(slices.Clone(named), func(m abi.Method) bool { return len(m.Inputs) != args })
	}
	if len(fitting) != 1 {
		return abi.Method{}, invalid("%s.%s is overloaded: name one of %s", c.name, function, signatures(named))
	}
	return fitting[0], nil
}

func signatures(methods []abi.Method) string {
	sigs := make([]string, len(methods))
	for i, m := range methods {
		sigs[i] = m.Sig
	}
	slices.Sort(sigs)
	return strings.Join(sigs[:min(len(sigs), 30)], ", ")
}
