package decode_test

import (
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/sample"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/provider/internal/decode"
)

// A stage may give one reply to many callers.
func TestHoldersOfOneReplyShareNoValue(t *testing.T) {
	reply := call.Success(sample.JSON(sample.New(1, 7).Logs(1)))
	value, err := decode.LogsFormat.Fast.Read(reply.Result)
	expect.OK(t, err)
	reply.Decoded = call.NewDecoded(value)

	first, err := decode.LogsFormat.Decode(reply)
	expect.OK(t, err)
	first[0].BlockNumber = 0
	second, err := decode.LogsFormat.Decode(reply)
	expect.OK(t, err)
	expect.Equal(t, "the second caller's block, after the first changed its own", second[0].BlockNumber, 7)
}
