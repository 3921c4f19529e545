//go:build unix

package interop

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv1"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

// watcher is a running watcher.js or watcher.py.
type watcher struct {
	name string
	in   io.Writer
	out  *bufio.Reader
}

func startWatcher(ctx context.Context, t *testing.T, command []string, name string, env ...string) watcher {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return watcher{name, in, bufio.NewReader(out)}
}

func TestClientsCannotTellTheGatewayFromANode(t *testing.T) {
	for library, command := range map[string][]string{
		"viem": {"node", "watcher.js", "viem"}, "ethers": {"node", "watcher.js", "ethers"}, "web3.py": {cmp.Or(os.Getenv("WEB3_PYTHON"), "python3"), "watcher.py"},
	} {
		t.Run(library, func(t *testing.T) {
			if _, err := os.Stat("node_modules"); err != nil {
				t.Skip("run npm ci in this folder first")
			}
			if library == "web3.py" && os.Getenv("WEB3_PYTHON") == "" && exec.Command(command[0], "-c", "import web3").Run() != nil {
				t.Skip("set WEB3_PYTHON to a Python that has web3.py")
			}
			compareWithANode(t, command)
		})
	}
}

// reorg takes back the last block, and waits until the first node has said that its log is removed.
// Geth could otherwise notify the logs of the next block first.
func reorg(ctx context.Context, t *testing.T, nodes *providertest.Chain) {
	node, err := ethclient.DialContext(ctx, nodes.Endpoints[0].WS)
	expect.OK(t, err)
	defer node.Close()
	removed := make(chan types.Log, 1)
	_, err = node.SubscribeFilterLogs(ctx, ethereum.FilterQuery{}, removed)
	expect.OK(t, err)
	expect.OK(t, nodes.Reorg(1))
	select {
	case <-removed:
	case <-ctx.Done():
		t.Fatal("the node did not say that the log was removed")
	}
}

// compareWithANode runs a script four times at once: on the first endpoint, and on a gateway before the other two, over HTTP and WebSocket.
func compareWithANode(t *testing.T, command []string) {
	nodes := providertest.New(t, 3)
	owner := &bind.TransactOpts{From: nodes.Accounts[0].Address, Signer: nodes.Accounts[0].Sign, GasLimit: 3e6, Nonce: new(big.Int)}
	address, _, vault, err := vaultv1.DeployVault(owner, nodes.Truth, "vault", big.NewInt(0))
	expect.OK(t, err)
	nodes.Mine()

	config := filepath.Join(t.TempDir(), "agent.yaml")
	configure := func(retries int) {
		expect.OK(t, os.WriteFile(config, fmt.Appendf(nil, "chains: {dev: {max_retries: %d, urls: [%q, %q]}}", retries, nodes.Endpoints[1].URL, nodes.Endpoints[2].URL), 0o600))
	}
	configure(5)
	serve := rpcprobe(t, "serve", "--listen", "127.0.0.1:0", config)
	out, _ := serve.StdoutPipe()
	log, _ := serve.StderrPipe()
	expect.OK(t, serve.Start())
	t.Cleanup(func() { _ = serve.Wait() })
	line, _ := bufio.NewReader(out).ReadString('\n')
	_, gateway, _ := strings.Cut(strings.TrimSpace(line), " at ")

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var watchers []watcher
	for _, scheme := range []string{"http", "ws"} {
		for _, url := range []string{nodes.Endpoints[0].URL, gateway} {
			url = strings.Replace(url, "http", scheme, 1)
			key := hexutil.Encode(crypto.FromECDSA(nodes.Accounts[1+len(watchers)].Key))
			watchers = append(watchers, startWatcher(ctx, t, command, url, "RPC="+url, "KEY="+key, "VAULT="+address.Hex()))
		}
	}
	ask := func(line string) (answers []string) {
		for _, w := range watchers {
			_, _ = io.WriteString(w.in, line)
		}
		for _, w := range watchers {
			answer, err := w.out.ReadString('\n')
			if err != nil {
				t.Fatalf("the script at %s did not answer %q", w.name, line)
			}
			answers = append(answers, answer)
		}
		expect.Equal(t, "over HTTP, the answer to "+line, answers[1], answers[0])
		expect.Equal(t, "over WebSocket, the answer to "+line, answers[3], answers[2])
		return answers
	}
	store := func(value int64) {
		owner.Nonce.SetInt64(value)
		_, err := vault.Store(owner, big.NewInt(value))
		expect.OK(t, err)
		nodes.Mine()
		ask(fmt.Sprintln("until", value))
	}

	ask("")
	store(1)
	store(2)
	reorg(ctx, t, nodes)
	nodes.Mine()
	store(3)
	configure(6)
	expect.OK(t, serve.Process.Signal(syscall.SIGHUP))
	for lines := bufio.NewScanner(log); lines.Scan() && !strings.Contains(lines.Text(), "reloaded"); {
		t.Log(lines.Text())
	}
	go io.Copy(io.Discard, log) //nolint:errcheck // it ends with the gateway
	store(4)
	nodes.Endpoints[1].Set(providertest.Down())
	store(5)
	expect.Says(t, errors.New(strings.ReplaceAll(ask("report\n")[0], " ", "")), "[1,3,false]", "[2,4,false]", "[2,6,false]", "[5,9,false]", "-32602")
	nodes.MineEvery(300 * time.Millisecond)
	t.Log(ask("pay\n")[0])
}
