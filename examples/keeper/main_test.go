package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func TestKeeperRepaysTheWorstPositionsOnceEach(t *testing.T) {
	var out strings.Builder
	expect.OK(t, run(t.Context(), &out))
	repaid := strings.Join(regexp.MustCompile(`position \d+`).FindAllString(out.String(), -1), ", ")
	expect.Equal(t, "repayments", repaid, "position 1999, position 1998, position 1997")
}
