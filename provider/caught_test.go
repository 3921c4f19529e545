package provider_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
)

func TestAHeadWhoseBlockCannotBeShownIsNotBelieved(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		readAt(t, c)
		pass(0)
		w.Nodes[0].On(blockNumber, fakenode.Result(`"0x96"`))
		head, err := c.BlockNumber(t.Context())
		expect.OK(t, err)
		expect.Equal(t, "head", head, 100)
		expect.Equal(t, "checks that the first endpoint failed", fmt.Sprint(caught(c, 0)), "[false_head]")
		expect.Equal(t, "block of the next read", readAt(t, c), 100)
	})
}

func TestASuddenHeadIsBelievedIfItsBlockIsThere(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, w world) {
		c := w.dial()
		readAt(t, c)
		pass(0)
		w.setHeads(150)
		head, err := c.BlockNumber(t.Context())
		expect.OK(t, err)
		expect.Equal(t, "head", head, 150)
		expectNobodyCaught(t, c)
	})
}

type catchLine struct {
	Level, Message, Endpoint, Check, Detail string
	Count                                   uint64
}

func catchLines(t *testing.T, log *lockedBuffer) (lines []catchLine) {
	log.mu.Lock()
	defer log.mu.Unlock()
	for text := range strings.Lines(log.String()) {
		var line catchLine
		expect.OK(t, json.Unmarshal([]byte(text), &line))
		if line.Message == "endpoint gave a wrong answer" {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestACatchIsLoggedAtMostOnceAMinute(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, w world) {
		var log lockedBuffer
		c := w.dial(provider.WithLogger(zerolog.New(&log)), provider.WithMaxRetries(0))
		w.all(getBlock, fakenode.Result(fmt.Sprintf(`{"number":"0x8","hash":"%#064x"}`, 9)))
		for _, wait := range []time.Duration{59 * time.Second, 2 * time.Second, 0} {
			expect.Says(t, c.CallContext(t.Context(), nil, getBlock, "0x7", false), "wrong_block")
			pass(wait)
		}
		lines := catchLines(t, &log)
		if len(lines) != 2 {
			t.Fatalf("got the lines %+v, want one for the first catch and one for the third", lines)
		}
		want := catchLine{
			Level:    "warn",
			Message:  "endpoint gave a wrong answer",
			Endpoint: c.Status().Endpoints[0].Name,
			Check:    "wrong_block",
			Detail:   "block 8 came in place of 7",
			Count:    1,
		}
		expect.Equal(t, "first line", lines[0], want)
		want.Count = 3
		expect.Equal(t, "second line", lines[1], want)
	})
}
