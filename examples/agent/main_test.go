package main

import (
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func TestAgentPaysOnceForEachStep(t *testing.T) {
	var out strings.Builder
	expect.OK(t, run(t.Context(), &out, false))
	for _, want := range []string{"5 ether", "3 queued", "8 ether", "8 payments made; the endpoints received 8 transactions."} {
		expect.Equal(t, out.String(), strings.Contains(out.String(), want), true)
	}
}
