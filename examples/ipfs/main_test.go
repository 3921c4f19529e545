package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func TestFileComesThroughAPageAndAKill(t *testing.T) {
	if _, err := exec.LookPath("ipfs"); err != nil {
		t.Skip("Kubo's ipfs is not on the PATH")
	}
	var out strings.Builder
	expect.OK(t, run(t.Context(), &out))
	// The second time, a hedge may overtake the page.
	for want, n := range map[string]int{"got " + metadata: 2, "#1: ": 2, "not JSON": 1, "#2: ": 1} {
		expect.Between(t, out.String(), strings.Count(out.String(), want), n, n+1)
	}
}
