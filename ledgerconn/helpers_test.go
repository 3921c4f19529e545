package ledgerconn_test

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

const (
	getReceipt = "eth_getTransactionReceipt"
	sendRaw    = "eth_sendRawTransaction"
)

var (
	someone = common.HexToAddress("0x1234")
	payment = ledgerconn.Tx{To: someone, Value: big.NewInt(1)}
	key     = crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("payer")))
	payer   = accountOf(providertest.Account{Address: crypto.PubkeyToAddress(key.PublicKey), Key: key})
)

func accountOf(a providertest.Account) ledgerconn.Account {
	return ledgerconn.Account{Address: a.Address, Signer: a.Sign}
}

func openAll(t testing.TB, cfg ledgerconn.Config) *ledgerconn.Conn {
	t.Helper()
	conn, err := ledgerconn.Open(t.Context(), cfg)
	expect.OK(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	})
	return conn
}

func chainOf(t testing.TB, conn *ledgerconn.Conn, name string) *ledgerconn.Chain {
	t.Helper()
	chain, err := conn.Chain(name)
	expect.OK(t, err)
	return chain
}

// onRealNodes opens a chain that polls quickly.
func onRealNodes(t *testing.T, endpoints int) (*providertest.Chain, *ledgerconn.Chain, ledgerconn.Account) {
	return onRealNodesWith(t, endpoints, ledgerconn.ChainConfig{})
}

func onRealNodesWith(t *testing.T, endpoints int, cfg ledgerconn.ChainConfig) (*providertest.Chain, *ledgerconn.Chain, ledgerconn.Account) {
	nodes := providertest.New(t, endpoints)
	cfg.URLs, cfg.RetryTimeout, cfg.RetryAttempts = []string{nodes.URLs()}, 20*time.Millisecond, 120
	conn := openAll(t, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": cfg}})
	return nodes, chainOf(t, conn, "dev"), accountOf(nodes.Accounts[0])
}

// scripted is a chain of scripted nodes in memory, on the bubble's clock.
type scripted struct {
	*fakenode.Network
	*ledgerconn.Chain
	conn *ledgerconn.Conn
}

func (s scripted) on(method string, script fakenode.Script) {
	for _, n := range s.Nodes {
		n.On(method, script)
	}
}

func inBubble(t *testing.T, nodes int, cfg ledgerconn.ChainConfig, f func(*testing.T, scripted)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := scripted{Network: fakenode.NewNetwork(t, nodes)}
		s.on("eth_estimateGas", fakenode.Result(`"0x5208"`))
		s.on("eth_getTransactionCount", fakenode.Result(`"0x5"`))
		s.on("eth_feeHistory", feeHistory(10, 1, 2, 9))
		cfg.URLs, cfg.Options = []string{s.URLs()}, append(cfg.Options, provider.WithDialer(s.Dial))
		s.conn = openAll(t, ledgerconn.Config{Chains: map[string]ledgerconn.ChainConfig{"dev": cfg}})
		s.Chain = chainOf(t, s.conn, "dev")
		synctest.Wait()
		f(t, s)
	})
}

// signingIn returns the payer, with a signer that takes so long.
func signingIn(t *testing.T, takes time.Duration) ledgerconn.Account {
	return ledgerconn.Account{Address: payer.Address, Signer: func(from common.Address, tx *types.Transaction) (*types.Transaction, error) {
		background.Sleep(t.Context(), takes)
		return payer.Signer(from, tx)
	}}
}

func gwei(n int64) *big.Int { return big.NewInt(n * 1e9) }

func feeHistory(base int64, tips ...int64) fakenode.Script {
	var rewards []string
	for _, tip := range tips {
		rewards = append(rewards, fmt.Sprintf(`["%#x"]`, gwei(tip)))
	}
	return fakenode.Result(fmt.Sprintf(`{"oldestBlock":"0x1","baseFeePerGas":["0x1","%#x"],"reward":[%s]}`, gwei(base), strings.Join(rewards, ",")))
}

// receiptIn is a receipt in a block whose hash is given as the scripted node numbers them: one more than the block's.
func receiptIn(tx common.Hash, block, hash int64) fakenode.Script {
	receipt := types.Receipt{Status: 1, TxHash: tx, BlockNumber: big.NewInt(block), BlockHash: common.BigToHash(big.NewInt(hash)), Logs: []*types.Log{}}
	encoded, _ := receipt.MarshalJSON()
	return fakenode.Result(string(encoded))
}

func detailsOf(t testing.TB, err error) *ledgerconn.Error {
	t.Helper()
	e, ok := errors.AsType[*ledgerconn.Error](err)
	if !ok {
		t.Fatalf("not a ledgerconn.Error: %v", err)
	}
	return e
}

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("../testdata/contracts/" + name)
	expect.OK(t, err)
	return string(data)
}

func registerVault(t testing.TB, chain *ledgerconn.Chain) ledgerconn.Contract {
	vault, err := chain.Contracts.Register("Vault", fmt.Appendf(nil, `{"abi":%s,"bytecode":"0x%s"}`, fixture(t, "Vault.abi"), fixture(t, "Vault.bin")))
	expect.OK(t, err)
	return vault
}

func mined(t testing.TB) func(*ledgerconn.Pending, error) *types.Receipt {
	return func(p *ledgerconn.Pending, err error) *types.Receipt {
		t.Helper()
		expect.OK(t, err)
		receipt, err := p.Wait(t.Context())
		expect.OK(t, err)
		return receipt
	}
}
