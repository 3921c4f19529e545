package main

import (
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func TestEachPayoutIsMadeAndReportedOnce(t *testing.T) {
	var out strings.Builder
	expect.OK(t, run(t.Context(), &out))
	expect.Equal(t, "the payouts that were printed", strings.Count(out.String(), " wei\n"), payouts)
}
