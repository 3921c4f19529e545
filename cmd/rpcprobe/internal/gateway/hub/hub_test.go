package hub_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/cmd/rpcprobe/internal/gateway/hub"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

// pooled returns a Hub whose node has a pool, and a function that puts an item there and waits until the Hub has it.
func pooled(t testing.TB) (*hub.Hub, func(item string)) {
	nodes, pool := fakenode.NewNetwork(t, 1), make(chan string, 1)
	nodes.Nodes[0].On("eth_newPendingTransactionFilter", fakenode.Result(`"0x1"`))
	nodes.Nodes[0].On("eth_getFilterChanges", func(w http.ResponseWriter, r *fakenode.Request) {
		select {
		case item := <-pool:
			fakenode.Result(`["`+item+`"]`)(w, r)
		default:
			fakenode.Result(`[]`)(w, r)
		}
	})
	client, err := provider.Dial(t.Context(), nodes.URLs(), provider.WithDialer(nodes.Dial))
	expect.OK(t, err)
	h := hub.New(client, zerolog.Nop())
	t.Cleanup(client.Close)
	t.Cleanup(h.Close)
	return h, func(item string) {
		pool <- item
		time.Sleep(time.Second)
	}
}

func watch(t testing.TB, h *hub.Hub) *hub.Watcher {
	w, err := h.Watch(t.Context(), hub.PendingBodies)
	expect.OK(t, err)
	return w
}

func take(t testing.TB, w *hub.Watcher) string {
	items, err := w.Take()
	expect.OK(t, err)
	return fmt.Sprintf("%s", items)
}

func TestEachWatcherTakesWhatCameSinceItsOwnLastTake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, add := pooled(t)
		eager, lazy := watch(t, h), watch(t, h)
		add("a")
		expect.Equal(t, "a first take", take(t, eager), `["a"]`)
		late := watch(t, h)
		add("b")
		add("c")
		expect.Equal(t, "a second take", take(t, eager), `["b" "c"]`)
		expect.Equal(t, "a third, with nothing new", take(t, eager), `[]`)
		expect.Equal(t, "that of a watcher which came after a", take(t, late), `["b" "c"]`)
		expect.Equal(t, "that of one which has not taken before", take(t, lazy), `["a" "b" "c"]`)
	})
}

func TestOnlyAWatcherThatFallsBehindIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, add := pooled(t)
		reading, abandoned := watch(t, h), watch(t, h)
		large := strings.Repeat("x", 8<<20)
		for range 5 {
			add(large)
			expect.Equal(t, "the length of what the reader takes", len(take(t, reading)), len(large)+len(`[""]`))
		}
		_, err := abandoned.Take()
		expect.Is(t, err, hub.ErrBacklog)
	})
}
