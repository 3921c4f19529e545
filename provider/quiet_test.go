package provider_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

func TestAQuietAgentWaitsForNoSpare(t *testing.T) {
	for _, pace := range []time.Duration{250 * time.Millisecond, 2 * time.Second, 12 * time.Second} {
		t.Run(pace.String(), func(t *testing.T) {
			inBubble(t, 3, func(t *testing.T, w world) {
				w.Nodes[0].On(fakenode.Any, answerIn(roundTrip))
				w.Nodes[1].On(fakenode.Any, answerIn(3*roundTrip))
				w.Nodes[2].On(fakenode.Any, fakenode.Hang)
				w.mine(pace, 0, 1, 2)
				c := w.dial()
				read := func(times int) (took time.Duration) {
					for range times {
						start := time.Now()
						readAt(t, c)
						took += time.Since(start)
						pass(3 * time.Second)
					}
					return took
				}
				read(20)
				before := w.total(fakenode.Any)
				expect.Between(t, "time of 200 reads", read(200), 200*roundTrip, 220*roundTrip)
				expect.Between(t, "calls for them", w.total(fakenode.Any)-before, 200, 450)
			})
		})
	}
}

// A node whose head stands still, or crawls, is left whatever its timestamps say.
func TestAQuietAgentLeavesAnEndpointThatFallsBehind(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		for step := range 40 {
			w.Nodes[1].Head.Add(3)
			if step < 20 {
				w.Nodes[0].Head.Add(3)
			}
			pass(3 * time.Second)
			expect.Equal(t, fmt.Sprint("block at step ", step), readAt(t, c), w.Nodes[1].Head.Load())
		}
	})
}

func TestARareSendFindsAConnectionReady(t *testing.T) {
	for _, keepAlive := range []string{"", "timeout=5"} {
		inBubble(t, 1, func(t *testing.T, w world) {
			w.all(fakenode.Any, func(rw http.ResponseWriter, r *fakenode.Request) {
				rw.Header().Set("Keep-Alive", keepAlive)
				answerIn(roundTrip)(rw, r)
			})
			c := dial(t, w.URLs(), provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
				<-time.After(2 * roundTrip)
				return w.Dial(ctx, network, address)
			}))
			for nonce, quiet := range []time.Duration{3 * time.Second, 7 * time.Second, time.Minute, 10 * time.Minute} {
				pass(quiet)
				start := time.Now()
				expect.OK(t, c.SendTransaction(t.Context(), payment(uint64(nonce))))
				expect.Equal(t, fmt.Sprint("time of a send after ", quiet, " with keep-alive ", keepAlive), time.Since(start), roundTrip)
			}
			pass(time.Hour)
			before := w.Dials(0)
			pass(time.Hour)
			expect.Equal(t, "dials in the second idle hour", w.Dials(0), before)
		})
	}
}

// forgetful is a connection that passes nothing on once a NAT has forgotten it.
type forgetful struct {
	net.Conn
	forgotten func() bool
}

func (c forgetful) Write(p []byte) (int, error) {
	if c.forgotten() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestForgottenConnectionsAreNoticed(t *testing.T) {
	for _, scheme := range []string{"http", "ws"} {
		for _, patience := range []time.Duration{300 * time.Millisecond, 2 * time.Second} {
			inBubble(t, 1, func(t *testing.T, w world) {
				var epoch atomic.Int64
				w.all(getBalance, answerIn(roundTrip))
				c := dial(t, strings.Replace(w.URLs(), "http", scheme, 1), provider.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
					conn, err := w.Dial(ctx, network, address)
					born := epoch.Load()
					return forgetful{conn, func() bool { return epoch.Load() != born }}, err
				}))
				for range 50 { // so that there are many connections
					go func() { _ = pendingRead(t, c) }()
				}
				pass(2 * time.Second)
				epoch.Add(1)
				start := time.Now()
				for time.Since(start) < time.Minute {
					if _, err := c.BalanceAt(within(t, patience), someone, nil); err == nil {
						break
					}
				}
				expect.Between(t, fmt.Sprint("time until a read works over ", scheme, ", each allowing ", patience), time.Since(start), patience, 5*time.Second)
			})
		}
	}
}
