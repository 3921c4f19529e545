package ledgerconn_test

import (
	"context"
	"fmt"
	"math/big"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/math"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/signer/core/apitypes"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/positions"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

func TestContractLifeWhileEndpointsFail(t *testing.T) {
	nodes, chain, me := onRealNodes(t, 3)
	ctx, a, b := t.Context(), nodes.Endpoints[0], nodes.Endpoints[1]
	stop := nodes.MineEvery(30 * time.Millisecond)

	a.Set(providertest.LoseWriteReplies())
	vault := registerVault(t, chain)
	vault = vault.At(mined(t)(vault.Deploy(ctx, me, "savings", 7)).ContractAddress)

	a.Set(providertest.Down())
	b.Set(providertest.RateLimit())
	stored := mined(t)(vault.Send(ctx, me, "store", 42))
	var (
		value *big.Int
		name  string
		sums  struct{ Sum, Count *big.Int }
	)
	expect.OK(t, vault.Read(ctx, &value, "value"))
	expect.Equal(t, "value", value.Int64(), 42)
	expect.OK(t, vault.With(ledgerconn.CallOpts{Block: new(big.Int).Sub(stored.BlockNumber, common.Big1)}).Read(ctx, value, "value"))
	expect.Equal(t, "value before", value.Int64(), 7)
	expect.OK(t, vault.Read(ctx, &name, "name()"))
	expect.Equal(t, "name", name, "savings")
	type order struct {
		Tag    common.Hash
		Who    string `abi:"owner"`
		Amount int
	}
	expect.OK(t, vault.Read(ctx, &sums, "total", []order{{Who: someone.Hex(), Amount: 2}, {Who: someone.Hex(), Amount: 3}}, -1))
	expect.Equal(t, "sums", fmt.Sprint(sums), "{-5 2}")
	expect.Says(t, vault.Read(ctx, &name, "value"), "*big.Int", "does not fit in *string")
	expect.Says(t, vault.At(someone).Read(ctx, &value, "value"), "is there such a contract")
	_, err := vault.At(someone).With(ledgerconn.CallOpts{Value: common.Big1}).Send(ctx, me, "deposit")
	expect.Says(t, err, "no contract at")

	_, err = vault.Send(ctx, me, "store", 2_000_000_000)
	expect.Is(t, err, ledgerconn.ErrReverted)
	e := detailsOf(t, err)
	expect.Equal(t, "custom error", e.Revert.Reason, "TooLarge(given: 2000000000, limit: 1000000000)")
	expect.Equal(t, "details", fmt.Sprintln(e.RPCCode, e.Class, e.Outcome, provider.OutcomeOf(err)), "3 answer not_sent not_sent\n")
	expect.Equal(t, "Panic", detailsOf(t, vault.Read(ctx, &value, "divide", 1, 0)).Revert.Reason, "panic: division or modulo by zero")

	forced, err := vault.With(ledgerconn.CallOpts{Gas: 500_000}).Send(ctx, me, "withdraw", 1)
	expect.OK(t, err)
	receipt, err := forced.Wait(ctx)
	expect.Equal(t, "the receipt of a revert", receipt.TxHash, forced.Hash())
	expect.Equal(t, "its reason, by replay", detailsOf(t, err).Revert.Reason, "rate limit: not found in deposits")

	// A fee cap below the base fee leaves a transaction in the pool.
	stop()
	unsigned, err := vault.Build(ctx, me.Address, "store", 43)
	expect.OK(t, err)
	stuck, err := chain.Ledger.SendSigned(ctx, underpriced(t, me, unsigned))
	expect.OK(t, err)
	nodes.MineEvery(30 * time.Millisecond)
	_, err = stuck.Wait(ctx, ledgerconn.RetryAttempts(3))
	expect.Is(t, err, ledgerconn.ErrNotMined)
	faster, err := stuck.SpeedUp(ctx, me.Signer)
	expect.OK(t, err)
	expect.Equal(t, "the first handle gets the receipt", mined(t)(stuck, nil).TxHash, faster.Hash())
	expect.OK(t, vault.Read(ctx, &value, "value"))
	expect.Equal(t, "value", value.Int64(), 43)
	_, err = faster.SpeedUp(ctx, me.Signer)
	expect.Says(t, err, "already mined")
}

func TestWrongArgumentIsNamed(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		vault := registerVault(t, s.Chain).At(someone)
		type order struct {
			Owner  common.Address
			Amount int
			Tag    []byte
		}
		for want, call := range map[string][]any{
			"argument 1 (uint256 value_): want uint256, got string": {"store", "1"},
			"-1 does not fit in uint256":                            {"store", -1},
			"does not fit in uint256":                               {"store", new(big.Int).Lsh(common.Big1, 256)},
			"want uint256, got nil":                                 {"store", (*big.Int)(nil)},
			"got float64":                                           {"store", 1e18},
			"takes 2 arguments, and was given 1":                    {"divide", 1},
			"argument 2 (int8 sign): 128 does not fit":              {"total", []order{}, 128},
			"item 0: field tag: want a length of 32, got 0":         {"total", []order{{}}, -128},
			"has no field Owner":                                    {"total", []struct{}{{}}, 1},
			"fails its checksum":                                    {"deposits", "0xAbcdefabcdefabcdefabcdefabcdefabcdefabcd"},
			`no function "stor"; it has deposit()`:                  {"stor"},
		} {
			err := vault.Read(t.Context(), nil, call[0].(string), call[1:]...)
			expect.Is(t, err, ledgerconn.ErrInvalid)
			expect.Says(t, err, want)
		}
		expect.Equal(t, "calls", s.Nodes[0].Calls("eth_call"), 0)
	})
}

func TestArtifactsAsToolsSaveThem(t *testing.T) {
	abi, bin := fixture(t, "Vault.abi"), fixture(t, "Vault.bin")
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		for artifact, problem := range map[string]string{
			`{"_format":"hh-sol-artifact-1","abi":` + abi + `,"bytecode":"0x` + bin + `","deployedBytecode":"0x00"}`:               "",
			`{"abi":` + abi + `,"bytecode":{"object":"0x` + bin + `","linkReferences":{}},"metadata":{}}`:                          "",
			"\uFEFF\r\n" + `{"abi":` + abi + `,"evm":{"bytecode":{"object":"` + bin + `"}}}` + "\r\n":                              "",
			`{"abi":` + abi + `,"bin":"` + bin + `"}`:                                                                              "",
			`{"contracts":{"a.sol:Other":{"abi":[]},"a.sol:Vault":{"abi":` + abi + `,"bin":"` + bin + `"}},"version":"0.8.30"}`:    "",
			`{"contracts":{"a.sol":{"Other":{"abi":[]},"Vault":{"abi":` + abi + `,"evm":{"bytecode":{"object":"` + bin + `"}}}}}}`: "",
			`{"contracts":{"a.sol:Vault":{"abi":[]},"b.sol:Vault":{"abi":[]}}}`:                                                    "2 contracts of that name",
			"\uFEFF " + abi: "no bytecode",
			`{"abi":` + abi + `,"bytecode":"0x73__$abc$__"}`: "linked",
			`{"_format":"hh-sol-dbg-1"}`:                     `"abi" list`,
			`pragma solidity`:                                "not a JSON ABI",
			`[{"type":"function","inputs":[{"type":"x"}]}]`:  "malformed",
		} {
			vault, err := s.Contracts.Register("Vault", []byte(artifact))
			if err == nil {
				tx, buildErr := vault.BuildDeploy(t.Context(), someone, "", 0)
				if err = buildErr; err == nil {
					expect.Equal(t, "code", tx.To() == nil && strings.HasPrefix(common.Bytes2Hex(tx.Data()), bin), true)
				}
			}
			if problem == "" {
				expect.OK(t, err)
			} else {
				expect.Says(t, err, problem)
			}
		}
	})
}

func TestOverloadsAndRevertDataInOtherShapes(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		c, err := s.Contracts.Register("C", []byte(`[{"type":"error","name":"Nope","inputs":[]},
			{"type":"function","name":"f","inputs":[]},{"type":"function","name":"f","inputs":[{"type":"bool"}]},{"type":"function","name":"f","inputs":[{"type":"uint8"}]}]`))
		expect.OK(t, err)
		c = c.At(someone)
		expect.Says(t, c.Read(t.Context(), nil, "f", 1), "overloaded: name one of f(), f(bool), f(uint8)")
		selector := fmt.Sprintf("%#x", crypto.Keccak256([]byte("Nope()"))[:4])
		for _, data := range []string{`"Reverted ` + selector + `"`, `{"originalError":{"message":"revert","data":"` + selector + `"}}`} {
			s.on("eth_call", fakenode.Body(200, `{"id":$ID,"error":{"code":-32015,"message":"VM execution error.","data":`+data+`}}`))
			expect.Equal(t, data, detailsOf(t, c.Read(t.Context(), nil, "f(uint8)", 1)).Revert.Name, "Nope")
		}
	})
}

func TestMessages(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		expect.Equal(t, "EIP-191", string(s.Contracts.PersonalMessage([]byte("hi")).Raw), "\x19Ethereum Signed Message:\n2hi")

		// The example of EIP-712, which is on chain 1.
		mail := apitypes.TypedData{
			Types: apitypes.Types{
				"Person": {{Name: "name", Type: "string"}, {Name: "wallet", Type: "address"}},
				"Mail":   {{Name: "from", Type: "Person"}, {Name: "to", Type: "Person"}, {Name: "contents", Type: "string"}},
			},
			PrimaryType: "Mail",
			Domain:      apitypes.TypedDataDomain{Name: "Ether Mail", Version: "1", ChainId: math.NewHexOrDecimal256(1), VerifyingContract: "0xCcCCccccCCCCcCCCCCCcCcCccCcCCCcCcccccccC"},
			Message: apitypes.TypedDataMessage{
				"from":     map[string]any{"name": "Cow", "wallet": "0xCD2a3d9F938E13CD947Ec05AbC7FE734Df8DD826"},
				"to":       map[string]any{"name": "Bob", "wallet": "0xbBbBBBBbbBBBbbbBbbBbbbbBBbBbbbbBbBbbBBbB"},
				"contents": "Hello, Bob!",
			},
		}
		_, err := s.Contracts.TypedMessage(t.Context(), mail)
		expect.Says(t, err, "chain 1, and this is chain 1337")
		s.Nodes[0].Chain.Store(1)
		mainnet := openAll(t, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"main": {URLs: []string{s.URLs()}, Options: []provider.Option{provider.WithDialer(s.Dial)}}}})
		typed, err := chainOf(t, mainnet, "main").Contracts.TypedMessage(t.Context(), mail)
		expect.OK(t, err)
		expect.Equal(t, "EIP-712", typed.Hash.Hex(), "0xbe609aee343fb3c4b28e1df9e632fca64fcfaede20f02e86244efddf30957bd2")

		runs := 0
		build := ledgerconn.RegisterMessage(s.Contracts, func(ctx context.Context, c *provider.Client, words []string) ([]byte, error) {
			runs++
			head, err := c.BlockNumber(ctx)
			return fmt.Append(nil, words[0], head), err
		})
		own, err := build(t.Context(), []string{"at "})
		expect.OK(t, err)
		expect.Equal(t, "own format", string(own.Raw), "at 100")
		_, err = build(t.Context(), nil)
		expect.Is(t, err, ledgerconn.ErrPanic)
		expect.Equal(t, "class", detailsOf(t, err).Class, rotation.Local)
		expect.Equal(t, "runs, as a bug is not retried", runs, 2)
	})
}

func TestWithKeepsTheAmountThatItWasGiven(t *testing.T) {
	inBubble(t, 1, ledgerconn.ChainConfig{}, func(t *testing.T, s scripted) {
		c, err := s.Contracts.Register("C", []byte(`[{"type":"function","name":"pay","inputs":[],"stateMutability":"payable"}]`))
		expect.OK(t, err)
		amount := big.NewInt(1)
		c = c.At(someone).With(ledgerconn.CallOpts{Value: amount, Gas: 50_000})
		amount.SetInt64(1000)
		p, err := c.Send(t.Context(), payer, "pay")
		expect.OK(t, err)
		expect.Equal(t, "paid", p.Tx().Value().Int64(), 1)
	})
}

func TestThousandsOfReadsOfASnapshotAreNotBusy(t *testing.T) {
	nodes := providertest.New(t, 1)
	nodes.Endpoints[0].Set(providertest.Slow(20 * time.Millisecond))
	conn, err := ledgerconn.Open(t.Context(), ledgerconn.Config{Workers: 6, Queue: 8, Chains: map[string]ledgerconn.ChainConfig{"dev": {URLs: []string{nodes.URLs()}}}})
	expect.OK(t, err)
	defer conn.Close(t.Context())
	chain, _ := conn.Chain("dev")
	market, err := chain.Contracts.Register("Market", []byte(positions.Artifact))
	expect.OK(t, err)
	owner := nodes.Accounts[0]
	_, err = market.Deploy(t.Context(), ledgerconn.Account{Address: owner.Address, Signer: owner.Sign})
	expect.OK(t, err)
	block := nodes.Mine()
	snap, err := chain.Provider.Snapshot(t.Context(), nil)
	expect.OK(t, err)
	nodes.Mine()

	market = market.At(crypto.CreateAddress(owner.Address, 0)).With(ledgerconn.CallOpts{Snapshot: snap})
	before := nodes.Endpoints[0].Calls("eth_call")
	var reads sync.WaitGroup
	for id := range uint64(2000) {
		reads.Go(func() {
			debt := new(big.Int)
			if err := market.Read(t.Context(), debt, "debt", id); err != nil || debt.Uint64() != id+block {
				t.Errorf("position %d has a debt of %v at block %d, and the error %v", id, debt, block, err)
			}
		})
	}
	reads.Wait()
	expect.Between(t, "eth_calls", nodes.Endpoints[0].Calls("eth_call")-before, 8, 400)
}
