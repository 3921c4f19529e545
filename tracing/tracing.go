package tracing

import (
	"context"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Hook gives each call a span under its context's, with a child for each
// attempt. A write's outcome becomes an event of the context's own span, as a lookup can decide it after its call.
//
// The spans of JSON-RPC calls have OpenTelemetry's attributes rpc.system.name
// and rpc.method, which is "batch" for a batch. If a node gave a JSON-RPC error, rpc.status_code is its code.
func Hook(provider trace.TracerProvider) func(context.Context, rotation.Event) {
	tracer := provider.Tracer("github.com/rpcrotor/rpcrotor")
	return func(ctx context.Context, e rotation.Event) {
		switch e.Type {
		case rotation.Wrote:
			trace.SpanFromContext(ctx).AddEvent("rpcrotor.write", trace.WithAttributes(attribute.String("rpcrotor.outcome", e.Outcome)))
		case rotation.CallEnded:
			recordCall(ctx, tracer, e)
		}
	}
}

func recordCall(ctx context.Context, tracer trace.Tracer, e rotation.Event) {
	var rpc []attribute.KeyValue
	if e.Method != "" { // a plain HTTP request of package failover has none
		rpc = []attribute.KeyValue{semconv.RPCSystemNameJSONRPC, semconv.RPCMethodKey.String(e.Method)}
	}
	now := time.Now()
	ctx, call := tracer.Start(ctx, e.Kind, trace.WithTimestamp(now.Add(-e.Took)), trace.WithAttributes(rpc...))
	call.SetAttributes(attribute.Int("rpcrotor.attempts", len(e.Attempts)), attribute.Float64("rpcrotor.shared_budget_left", e.Spare))
	for i, a := range e.Attempts {
		_, attempt := tracer.Start(ctx, "attempt", trace.WithTimestamp(a.Start), trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(rpc...))
		attempt.SetAttributes(
			attribute.String("rpcrotor.endpoint", a.Endpoint),
			attribute.Bool("rpcrotor.hedge", a.Hedge),
			attribute.Int("rpcrotor.budget_left", e.Budget-i-1),
		)
		end(attempt, a.Class, a.Err, a.Start.Add(a.Took))
	}
	end(call, e.Class, e.Err, now)
}

// codedError is go-ethereum's rpc.Error.
type codedError interface {
	error
	ErrorCode() int
}

func end(span trace.Span, class rotation.Class, err error, at time.Time) {
	span.SetAttributes(attribute.String("rpcrotor.class", string(class)))
	if coded, ok := errors.AsType[codedError](err); ok {
		span.SetAttributes(semconv.RPCStatusCodeKey.String(strconv.Itoa(coded.ErrorCode())))
	}
	if err != nil && class != rotation.Canceled {
		span.SetAttributes(semconv.ErrorTypeKey.String(string(class)))
		span.SetStatus(codes.Error, err.Error())
	}
	span.End(trace.WithTimestamp(at))
}
