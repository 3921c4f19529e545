package wire_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const (
	method   = "eth_chainId"
	secret   = "SECRETKEY123456"
	maxReply = 1000
)

type fixture struct {
	wire.Transport
	network *fakenode.Network
	node    *fakenode.Node
}

// over runs a test in a bubble for each scheme.
func over(t *testing.T, schemes string, test func(*testing.T, fixture)) {
	for scheme := range strings.FieldsSeq(schemes) {
		t.Run(scheme, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := fakenode.NewNetwork(t, 1)
				u, err := url.Parse(network.URL(0) + "/" + secret)
				expect.OK(t, err)
				u.Scheme = scheme
				transport, err := wire.New(wire.Config{URL: u, Dial: network.Dial, ConnectTimeout: time.Second, MaxReply: maxReply, Redactor: endpoint.NewRedactor(u, nil)})
				expect.OK(t, err)
				defer transport.Close()
				test(t, fixture{transport, network, network.Nodes[0]})
			})
		})
	}
}

func (f fixture) exchange(t *testing.T, id uint64, once bool) (wire.Response, rotation.Verdict) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	body := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%q}`, id, method)
	return f.Exchange(ctx, wire.Request{Body: body, Once: once, FirstID: id, EndID: id + 1})
}

func TestEachReplyHasItsOwnBytes(t *testing.T) {
	over(t, "http ws", func(t *testing.T, f fixture) {
		first, _ := f.exchange(t, 1, false)
		second, _ := f.exchange(t, 2, true)
		expect.Equal(t, "the first reply, after the second", string(first.Body), `{"jsonrpc":"2.0","id":1,"result":"0x539"}`)
		expect.Equal(t, "the second reply", string(second.Body), `{"jsonrpc":"2.0","id":2,"result":"0x539"}`)
	})
}

func TestAWriteIsNotSentOnlyIfItNeverArrived(t *testing.T) {
	for name, tc := range map[string]struct {
		fault func(fixture)
		want  string
	}{
		"refused":       {func(f fixture) { f.network.Break(0, fakenode.ErrRefused) }, "connection, not sent: true, arrivals: 0"},
		"no connection": {func(f fixture) { f.network.Blackhole(0) }, "connection, not sent: true, arrivals: 0"},
		"cut":           {func(f fixture) { f.node.On(method, fakenode.Cut) }, "reset, not sent: false, arrivals: 1"},
		"no reply":      {func(f fixture) { f.node.On(method, fakenode.Hang) }, "timeout, not sent: false, arrivals: 1"},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, "http ws", func(t *testing.T, f fixture) {
				tc.fault(f)
				_, v := f.exchange(t, 1, true)
				expect.Equal(t, "verdict", fmt.Sprintf("%s, not sent: %t, arrivals: %d", v.Class, v.NotSent, f.node.Calls(method)), tc.want)
			})
		})
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	over(t, "http", func(t *testing.T, f fixture) {
		f.node.On(method, func(w http.ResponseWriter, r *fakenode.Request) {
			http.Redirect(w, r.Request, "/elsewhere", http.StatusTemporaryRedirect)
		})
		resp, _ := f.exchange(t, 1, true)
		expect.Equal(t, "status", resp.Status, http.StatusTemporaryRedirect)
		expect.Equal(t, "arrivals", f.node.Calls(method), 1)
	})
}

func TestAReplyOverTheLimitIsRefused(t *testing.T) {
	over(t, "http ws", func(t *testing.T, f fixture) {
		f.node.On(method, fakenode.Result(`"`+strings.Repeat("a", maxReply)+`"`))
		_, v := f.exchange(t, 1, false)
		expect.Equal(t, "class", v.Class, rotation.TooLarge)
	})
}

func TestTheLimitAppliesAfterDecompression(t *testing.T) {
	over(t, "http", func(t *testing.T, f fixture) {
		for size, want := range map[int]rotation.Class{maxReply: rotation.OK, maxReply + 1: rotation.TooLarge} {
			f.node.On(method, func(w http.ResponseWriter, _ *fakenode.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				compressor := gzip.NewWriter(w)
				_, _ = compressor.Write(make([]byte, size))
				_ = compressor.Close()
			})
			_, v := f.exchange(t, 1, false)
			expect.Equal(t, fmt.Sprint("class of ", size, " bytes"), v.Class, want)
		}
	})
}

func TestAConnectionThatIsClosedWhileIdleIsCounted(t *testing.T) {
	over(t, "http ws", func(t *testing.T, f fixture) {
		f.exchange(t, 1, false)
		expect.Equal(t, "disconnects after an exchange", f.Disconnects(), 0)
		f.network.Break(0, nil)
		synctest.Wait()
		expect.Equal(t, "disconnects after the server closed", f.Disconnects(), 1)
	})
}

func TestADialErrorKeepsItsCauseAndLosesTheKey(t *testing.T) {
	unreachable, noDescriptors := syscall.ENETUNREACH, syscall.EMFILE
	if runtime.GOOS == "windows" {
		unreachable, noDescriptors = 10051, 10024 // WSAENETUNREACH and WSAEMFILE
	}
	over(t, "http ws", func(t *testing.T, f fixture) {
		for cause, want := range map[error]string{
			os.NewSyscallError("connect "+secret, unreachable):  "connection network",
			os.NewSyscallError("socket "+secret, noDescriptors): "resources ",
			&net.DNSError{Err: "no such host", Name: secret}:    "connection dns",
		} {
			f.network.Break(0, cause)
			_, v := f.exchange(t, 1, false)
			expect.Equal(t, fmt.Sprint("class and cause of ", cause), fmt.Sprintf("%s %s", v.Class, v.Cause), want)
			if strings.Contains(v.Err.Error(), secret) {
				t.Errorf("the error %q holds the key of the URL", v.Err)
			}
		}
	})
}
