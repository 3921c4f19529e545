package provider_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/ethereum/go-ethereum/rpc"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// exposed prints all that can be got from an error, down to its innermost cause.
func exposed(err error) string {
	text := fmt.Sprintf("%v %+v %#v\n", err, err, err)
	if e, ok := err.(rpc.DataError); ok { //nolint:errorlint // each level is visited
		text += fmt.Sprint(e.ErrorData())
	}
	switch e := err.(type) { //nolint:errorlint // the same
	case rpc.HTTPError:
		text += string(e.Body)
	case interface{ Unwrap() error }:
		text += exposed(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range e.Unwrap() {
			text += exposed(part)
		}
	}
	return text
}

// Reported case 20.
func TestNoSecretShowsUnderAnyFailure(t *testing.T) {
	const url = "http://uzer77:pa55%2Fw0rd@h0stkey.a.test/v2/p4thkey?apikey=qu3ry%2Bkey"
	secrets := []string{"uzer77", "pa55", "h0stkey", "p4thkey", "qu3ry", "h3aderkey", base64.StdEncoding.EncodeToString([]byte("uzer77:pa55/w0rd"))}
	echo := func(status int, format string) fakenode.Script {
		return func(w http.ResponseWriter, r *fakenode.Request) {
			user, password, _ := r.BasicAuth()
			said := fmt.Sprint(r.Host, r.URL, " ", r.Header, " ", user, " ", password, " ", r.URL.Query(), " ", strings.ToUpper(r.URL.Path))
			w.Header().Set("Location", url)
			fakenode.Body(status, strings.ReplaceAll(format, "$SAID", said))(w, r)
		}
	}
	faults := map[string]fakenode.Script{
		"echo as text":     echo(401, "$SAID"),
		"echo as a page":   echo(200, "<html>$SAID"),
		"echo in redirect": echo(308, "$SAID"),
		"echo in an error": echo(200, `{"id":$ID,"error":{"code":1,"message":"$SAID","data":{"$SAID":["$SAID"]}}}`),
		"echo in a revert": echo(400, `{"id":$ID,"error":{"code":3,"message":"revert $SAID","data":"$SAID"}}`),
		"echo at the cut":  echo(500, strings.Repeat("x", 195)+"$SAID"),
		"DNS":              nil,
	}
	for _, row := range matrix {
		faults[row.name] = row.reply
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 1, func(t *testing.T, w world) {
				var shown lockedBuffer
				c := dial(t, url, provider.WithLogger(zerolog.New(&shown)),
					provider.WithEndpoint(provider.Endpoint{URL: url, Header: http.Header{"X-Key": {"Token h3aderkey"}}}),
					provider.WithHook(func(_ context.Context, e rotation.Event) { _, _ = fmt.Fprintf(&shown, "%+v %s", e, exposed(e.Err)) }),
					provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
						if fault == nil {
							return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "no such host", Name: address}}
						}
						return w.Dial(ctx, network, "node.a.test:80")
					}))
				w.all(getBalance, fault)
				w.all(sendRaw, fault)
				_, _ = fmt.Fprint(&shown, exposed(pendingRead(t, c)), exposed(c.BatchCallContext(t.Context(), balances(2))))
				for _, send := range waysToSend {
					pass(6 * time.Minute)
					_, _ = fmt.Fprint(&shown, exposed(send(t.Context(), c, payment(0))))
				}
				_, _ = fmt.Fprintf(&shown, "%+v %v %+v %#v", c.Status(), c, c, c)
				c.Close()
				for _, secret := range secrets {
					if at := strings.Index(strings.ToLower(shown.String()), strings.ToLower(secret)); at >= 0 {
						t.Errorf("%s shows in: %s", secret, shown.String()[max(at-200, 0):at+len(secret)])
					}
				}
			})
		})
	}
}

func TestEndpointTextIsShortAndPrintable(t *testing.T) {
	noise := "\x1b[2J\r\nfake log line\u202e\u009b" + strings.Repeat("long ", 10_000)
	for _, reply := range []fakenode.Script{fakenode.Body(500, noise), fakenode.Body(200, noise), fakenode.Error(3, "revert "+noise), fakenode.Error(1, noise)} {
		inBubble(t, 1, func(t *testing.T, w world) {
			w.all(getBalance, reply)
			text := pendingRead(t, w.dial()).Error()
			expect.Equal(t, "quotes the endpoint", strings.Contains(text, "fake log line"), true)
			expect.Equal(t, "short", len(text) < 1200, true)
			expect.Equal(t, "control characters", strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }), false)
		})
	}
}
