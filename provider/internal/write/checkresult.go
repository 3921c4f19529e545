package write

import (
	"context"
	"errors"
	"net/http"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var errWrongHash = errors.New("the reply does not name the transaction that was sent")

// CheckResult is the stage that verifies a send which seems to have succeeded.
// Its result must name the transaction that we sent, and must not hold a refusal, as CometBFT's can.
type CheckResult struct {
	Next     call.Handler
	Dialect  *dialect.Dialect
	Redactor *endpoint.Redactor
}

// Handle implements call.Handler.
func (s *CheckResult) Handle(ctx context.Context, b call.Batch) []call.Reply {
	replies := s.Next.Handle(ctx, b)
	for i, r := range b.Requests {
		if r.Method.Write != nil && replies[i].Class == rotation.OK {
			replies[i] = s.check(r, replies[i])
		}
	}
	return replies
}

func (s *CheckResult) check(r *call.Request, reply call.Reply) call.Reply {
	var refusal *jsonrpc.Error
	if r.Method.Write.Refusal != nil {
		refusal = r.Method.Write.Refusal(reply.Result)
	}
	switch {
	case refusal != nil:
		// The chain's application wrote the refusal, so whatever its words, it is no fault of the endpoint.
		j := s.Dialect.Classify(dialect.Failure{Status: http.StatusOK, Error: refusal})
		reply.Class, reply.Err = rotation.Answer, call.NewNodeError(refusal, rotation.Answer, nil, s.Redactor)
		reply.InDoubt = j.Class.Final() && j.Doubt
	case r.Signed != nil && !r.Signed.Is(r.Method.Write.Names(reply.Result)):
		reply.Class, reply.Err = rotation.Server, errWrongHash
		reply.InDoubt = true
	}
	return reply
}
