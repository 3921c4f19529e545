package provider_test

import (
	"math/big"
	"reflect"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	bindv1 "github.com/ethereum/go-ethereum/accounts/abi/bind"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv1"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv2"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func TestClientHasEveryEthclientMethod(t *testing.T) {
	theirs, ours := reflect.ValueOf(new(ethclient.Client)), reflect.ValueOf(new(provider.Client))
	for method := range theirs.Type().Methods() {
		expect.Equal(t, method.Name, ours.MethodByName(method.Name).Type(), theirs.MethodByName(method.Name).Type())
	}
}

func TestBindingsWorkWhileEndpointsFail(t *testing.T) {
	chain := providertest.New(t, 3)
	chain.MineEvery(50 * time.Millisecond)
	c := dial(t, chain.URLs())
	auth := &bind.TransactOpts{From: chain.Accounts[0].Address, Signer: chain.Accounts[0].Sign, Context: t.Context()}
	chain.Endpoints[0].Set(providertest.LoseWriteReplies())

	address, tx, v1, err := vaultv1.DeployVault(auth, c, "vault", big.NewInt(1))
	expect.OK(t, err)
	_, err = bindv1.WaitDeployed(t.Context(), c, tx)
	expect.OK(t, err)

	chain.Endpoints[0].Set(providertest.HTMLPage())
	chain.Endpoints[1].Set(providertest.Down())
	v2 := vaultv2.NewVault()
	instance := v2.Instance(c, address)
	for range 3 { // until the endpoint that shows a page is set aside
		_, err = bind.Call(instance, nil, v2.PackName(), v2.UnpackName)
		expect.OK(t, err)
	}
	tx, err = bind.Transact(instance, auth, v2.PackStore(big.NewInt(42)))
	expect.OK(t, err)
	receipt, err := bind.WaitMined(t.Context(), c, tx.Hash())
	expect.OK(t, err)

	for _, opts := range []*bind.CallOpts{nil, {Pending: true}, {BlockHash: receipt.BlockHash}, {BlockNumber: receipt.BlockNumber}} {
		value, err := v1.Value(opts)
		expect.OK(t, err)
		expect.Equal(t, "value", value.Int64(), 42)
	}
	events, err := v1.FilterStored(nil, nil)
	expect.OK(t, err)
	expect.Equal(t, "an event", events.Next() && events.Event.Value.Int64() == 42, true)

	_, err = v1.Store(auth, big.NewInt(2e9))
	data, _ := ethclient.RevertErrorData(err)
	custom, err := v2.UnpackError(data)
	expect.OK(t, err)
	expect.Equal(t, "custom error", custom.(*vaultv2.VaultTooLarge).Given.Int64(), 2e9)

	_, err = c.TransactionReceipt(t.Context(), common.Hash{1})
	expect.Equal(t, "NotFound", err, ethereum.NotFound)
	_, err = c.BlockByNumber(t.Context(), big.NewInt(1e9))
	expect.Equal(t, "NotFound", err, ethereum.NotFound)
}
