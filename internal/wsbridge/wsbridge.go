// Package wsbridge serves an HTTP handler over WebSocket as well, so that the
// test kits' scripts and faults apply to both.
package wsbridge

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/gorilla/websocket"
)

// Bridge gives Calls each request, and each message of a WebSocket as if it were one.
// A handler that aborts, or writes nothing, breaks the socket.
type Bridge struct {
	Calls http.Handler
	// Subscribe, if set, takes the eth_subscribe calls.
	Subscribe func(ctx context.Context, call []byte, send func([]byte))
}

func (b Bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		b.Calls.ServeHTTP(w, r)
		return
	}
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var turn sync.Mutex
	send := func(message []byte) {
		turn.Lock()
		defer turn.Unlock()
		if len(message) == 0 || conn.WriteMessage(websocket.TextMessage, message) != nil {
			cancel()
		}
	}
	for {
		_, message, err := conn.ReadMessage()
		switch {
		case err != nil:
			return
		case b.Subscribe != nil && bytes.Contains(message, []byte(`"eth_subscribe"`)):
			go b.Subscribe(ctx, message, send)
		default:
			go func() { send(b.answer(ctx, r, message)) }()
		}
	}
}

func (b Bridge) answer(ctx context.Context, upgrade *http.Request, message []byte) []byte {
	defer func() {
		if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			panic(p)
		}
	}()
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, upgrade.URL.String(), bytes.NewReader(message))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	b.Calls.ServeHTTP(w, r)
	return w.Body.Bytes()
}
