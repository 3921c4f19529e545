package interop

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cometbft/cometbft/abci/example/kvstore"
	rpchttp "github.com/cometbft/cometbft/rpc/client/http"
	rpctest "github.com/cometbft/cometbft/rpc/test"
	"github.com/cometbft/cometbft/types"
	"github.com/cometbft/cometbft/version"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/freeport"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/provider/providertest"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// front is an endpoint that counts the sends which reach it, and can lose their replies.
type front struct {
	*providertest.Endpoint
	sends atomic.Int64
	lossy atomic.Bool
}

func newFront(t *testing.T, backend http.Handler, sendMark string) *front {
	f := new(front)
	var err error
	f.Endpoint, err = providertest.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte(sendMark)) {
			if f.sends.Add(1); f.lossy.Load() {
				backend.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
		}
		backend.ServeHTTP(w, r)
	}))
	expect.OK(t, err)
	t.Cleanup(f.Close)
	return f
}

func TestCometBFTsClientOnARealNode(t *testing.T) {
	config := rpctest.GetConfig(true)
	for _, address := range []*string{&config.P2P.ListenAddress, &config.RPC.ListenAddress, &config.RPC.GRPCListenAddress} {
		port, err := freeport.Reserve()
		expect.OK(t, err)
		defer port.Release()
		*address = "tcp://" + port.Address()
	}
	node := rpctest.StartTendermint(kvstore.NewInMemoryApplication(), rpctest.SuppressStdout)
	defer rpctest.StopTendermint(node)
	address, err := url.Parse(strings.Replace(node.Config().RPC.ListenAddress, "tcp:", "http:", 1))
	expect.OK(t, err)
	proxy := httputil.NewSingleHostReverseProxy(address)
	a, b := newFront(t, proxy, "broadcast_tx"), newFront(t, proxy, "broadcast_tx")
	ctx := t.Context()
	rotor, err := provider.DialRPC(ctx, provider.CometBFT, a.URL+","+b.URL)
	expect.OK(t, err)
	defer rotor.Close()
	client, err := rpchttp.NewWithClient("http://rpcrotor", "/websocket", rotor.HTTPClient())
	expect.OK(t, err)
	expect.Equal(t, "network", rotor.Status().Network, node.GenesisDoc().ChainID)

	committed, err := client.BroadcastTxCommit(ctx, types.Tx("colour=blue"))
	expect.OK(t, err)
	refused, err := client.BroadcastTxSync(ctx, types.Tx("not a pair"))
	expect.OK(t, err)
	expect.Equal(t, "CheckTx refused it", refused.Code != 0, true)

	a.lossy.Store(true)
	tx := types.Tx("shape=round")
	sent, err := client.BroadcastTxSync(ctx, tx)
	expect.OK(t, err)
	expect.Equal(t, "the hash of a send whose reply was lost", bytes.Equal(sent.Hash, tx.Hash()), true)
	_, err = client.BroadcastTxCommit(ctx, types.Tx("size=large"))
	expect.Equal(t, "a commit whose reply was lost", err != nil && provider.OutcomeOf(err) == provider.Accepted, true)
	expect.Equal(t, "sends", [2]int64{a.sends.Load(), b.sends.Load()}, [2]int64{4, 0})

	a.Set(providertest.Down())
	_, err = client.BroadcastTxSync(ctx, tx) // which the node has in its cache
	expect.OK(t, err)
	value, err := client.ABCIQuery(ctx, "", []byte("colour"))
	expect.OK(t, err)
	expect.Equal(t, "value", string(value.Response.Value), "blue")
	block, err := client.Block(ctx, &committed.Height)
	expect.OK(t, err)
	expect.Equal(t, "its block", string(block.Block.Txs[0]), "colour=blue")
	batch := client.NewBatch()
	_, _ = batch.Status(ctx)
	_, _ = batch.Validators(ctx, nil, nil, nil)
	_, err = batch.Send(ctx)
	expect.OK(t, err)

	for want, call := range map[provider.Class][2]string{
		rotation.Behind:  {"block", `{"height":"99999999"}`},
		rotation.Missing: {"tx", `{"hash":"` + strings.Repeat("A", 43) + `="}`},
		rotation.Answer:  {"block", `{"height":"-1"}`},
	} {
		one, err := provider.DialRPC(ctx, provider.CometBFT, b.URL, provider.WithMaxRetries(0))
		expect.OK(t, err)
		expect.Equal(t, call[1], provider.ClassOf(one.CallContext(ctx, nil, call[0], provider.Params(call[1]))), want)
		one.Close()
	}

	said, err := rpcprobe(t, b.URL).CombinedOutput()
	expect.OK(t, err)
	expect.Equal(t, string(said), strings.Contains(string(said), "CometBFT/"+version.TMCoreSemVer), true)
}
