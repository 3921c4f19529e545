package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func TestWatcherSeesEachEventOnceAndInOrder(t *testing.T) {
	var out strings.Builder
	expect.OK(t, run(t.Context(), &out))
	seen := strings.Join(regexp.MustCompile(`stored .*`).FindAllString(out.String(), -1), ", ")
	expect.Equal(t, "events", strings.ReplaceAll(seen, "stored ", ""), "1, 2, 3, 4, 5, 5 (taken back), 5")
}
