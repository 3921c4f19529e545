package interop

import (
	"errors"
	"testing"

	"github.com/gagliardetto/solana-go"
	"github.com/gagliardetto/solana-go/programs/system"
	"github.com/gagliardetto/solana-go/rpc"
	"github.com/gagliardetto/solana-go/rpc/jsonrpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// The client and its transactions are real. The node is scripted.
func TestSolanaGoOnAScriptedNode(t *testing.T) {
	node := fakenode.New()
	node.Speaks = dialect.Solana
	a, b := newFront(t, node, "sendTransaction"), newFront(t, node, "sendTransaction")
	ctx := t.Context()
	rotor, err := provider.DialRPC(ctx, provider.Solana, a.URL+","+b.URL)
	expect.OK(t, err)
	defer rotor.Close()
	client := rpc.NewWithCustomRPCClient(jsonrpc.NewClientWithOpts("http://rpcrotor", &jsonrpc.RPCClientOpts{HTTPClient: rotor.HTTPClient()}))

	wallet := solana.NewWallet()
	transfer := func(version solana.MessageVersion) *solana.Transaction {
		tx, err := solana.NewTransaction([]solana.Instruction{system.NewTransferInstruction(1, wallet.PublicKey(), solana.NewWallet().PublicKey()).Build()}, solana.Hash{1})
		expect.OK(t, err)
		_, err = tx.Message.SetVersion(version)
		expect.OK(t, err)
		_, err = tx.Sign(func(solana.PublicKey) *solana.PrivateKey { return &wallet.PrivateKey })
		expect.OK(t, err)
		return tx
	}
	a.lossy.Store(true)
	for _, version := range []solana.MessageVersion{solana.MessageVersionLegacy, solana.MessageVersionV0, solana.MessageVersionV1} {
		tx := transfer(version)
		signature, err := client.SendTransaction(ctx, tx)
		expect.OK(t, err)
		expect.Equal(t, "the signature of a send whose reply was lost", signature, tx.Signatures[0])
	}
	expect.Equal(t, "sends", [2]int64{a.sends.Load(), b.sends.Load()}, [2]int64{3, 0})

	a.Set(providertest.HTMLPage())
	balance, err := client.GetBalance(ctx, wallet.PublicKey(), rpc.CommitmentConfirmed)
	expect.OK(t, err)
	expect.Equal(t, "balance", balance.Value, 100)

	a.Set(providertest.Down())
	node.On("sendTransaction", fakenode.Error(-32002, "Transaction simulation failed: Blockhash not found"))
	tx := transfer(solana.MessageVersionV0)
	_, err = client.SendTransaction(ctx, tx)
	refusal, _ := errors.AsType[*provider.WriteError](err)
	expect.Equal(t, "a refusal, through the SDK", refusal != nil && refusal.Outcome == provider.Rejected && refusal.ID == tx.Signatures[0].String(), true)
}
