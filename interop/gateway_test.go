package interop

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/testcontract/vaultv1"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
)

func rpcprobe(t *testing.T, args ...string) *exec.Cmd {
	program := filepath.Join(t.TempDir(), "rpcprobe")
	build := exec.Command("go", "build", "-o", program, "./cmd/rpcprobe")
	build.Dir, build.Stderr = "..", os.Stderr
	expect.OK(t, build.Run())
	return exec.CommandContext(t.Context(), program, args...)
}

// failInTurn keeps the first endpoint failing in one way after another, and the second now and then.
// It returns a URL for the gateway, through which no send is under way while a fault changes.
// A send that is cut before a node has read it is lost, and the gateway would rightly call it unknown.
func failInTurn(t *testing.T, nodes *providertest.Chain, gateway string) string {
	var changing sync.RWMutex
	lossy, done := providertest.LoseWriteReplies(), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for i := 0; t.Context().Err() == nil; i++ {
			changing.Lock()
			nodes.Endpoints[0].Set([]providertest.Fault{lossy, lossy, lossy, providertest.Down(), providertest.Lag(), lossy, providertest.Slow(time.Second)}[i%7])
			nodes.Endpoints[1].Set([]providertest.Fault{lossy, providertest.Down(), lossy}[i%3])
			time.Sleep(200 * time.Millisecond) // for the gateway to see its connections close
			changing.Unlock()
			time.Sleep(500 * time.Millisecond)
		}
	}()

	target, err := url.Parse(gateway)
	expect.OK(t, err)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL, r.Out.Host = target, target.Host }}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte("eth_sendRawTransaction")) {
			changing.RLock()
			defer changing.RUnlock()
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func TestClientsInOtherLanguagesThroughTheGateway(t *testing.T) {
	if _, err := os.Stat("node_modules"); err != nil {
		t.Skip("run npm ci in this folder first")
	}
	const count, want = 8, "events 1 2 3 4 5 6 7 8; value 8"
	for _, library := range []string{"viem", "ethers", "cast"} {
		t.Run(library, func(t *testing.T) {
			nodes := providertest.New(t, 3)
			deployer := &bind.TransactOpts{From: nodes.Accounts[1].Address, Signer: nodes.Accounts[1].Sign}
			vault, _, _, err := vaultv1.DeployVault(deployer, nodes.Truth, "vault", big.NewInt(0))
			expect.OK(t, err)
			from := nodes.Mine() + 1
			nodes.MineEvery(250 * time.Millisecond)
			serve := rpcprobe(t, "serve", "--listen", "127.0.0.1:0", nodes.URLs())
			out, _ := serve.StdoutPipe()
			expect.OK(t, serve.Start())
			t.Cleanup(func() { _ = serve.Wait() })
			line, _ := bufio.NewReader(out).ReadString('\n')
			_, gateway, _ := strings.Cut(strings.TrimSpace(line), " at ")
			key := hexutil.Encode(crypto.FromECDSA(nodes.Accounts[0].Key))
			run := func(program string, args ...string) string {
				cmd := exec.CommandContext(t.Context(), program, args...)
				cmd.Env, cmd.Stderr = append(os.Environ(), "GATEWAY="+gateway, "ETH_RPC_URL="+gateway, "KEY="+key, "VAULT="+vault.Hex(), fmt.Sprint("COUNT=", count)), os.Stderr
				said, err := cmd.Output()
				expect.OK(t, err)
				return strings.TrimSpace(string(said))
			}

			gateway = failInTurn(t, nodes, gateway)
			got := "events"
			if library != "cast" {
				got = run("node", "agent.js", library)
			} else { // which watches only over WebSocket, so it polls for what is new
				const cast = "node_modules/.bin/cast"
				for value := 1; value <= count; value++ {
					run(cast, "send", "--private-key", key, vault.Hex(), "store(uint256)", fmt.Sprint(value))
					to := run(cast, "block-number")
					for line := range strings.Lines(run(cast, "logs", "--address", vault.Hex(), "--from-block", fmt.Sprint(from), "--to-block", to)) {
						if data, ok := strings.CutPrefix(strings.TrimSpace(line), "data: "); ok {
							got += fmt.Sprint(" ", common.HexToHash(data).Big())
						}
					}
					_, _ = fmt.Sscan(to, &from)
					from++
				}
				got += "; value " + run(cast, "call", vault.Hex(), "value()(uint256)")
			}
			expect.Equal(t, "what it saw", got, want)
			bodies := 0
			for _, e := range nodes.Endpoints {
				bodies += len(e.Writes())
			}
			expect.Equal(t, "transactions that the endpoints received", bodies, count)
		})
	}
}
