package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/rpcrotor/rpcrotor/rotation"
)

// Hook gives each call a span under its context's, with a child for each
// attempt. A write's outcome becomes an event of the context's own span, as a lookup settles it after its call.
func Hook(provider trace.TracerProvider) func(context.Context, rotation.Event) {
	tracer := provider.Tracer("github.com/rpcrotor/rpcrotor")
	return func(ctx context.Context, e rotation.Event) {
		if e.Type == rotation.Wrote {
			trace.SpanFromContext(ctx).AddEvent("rpcrotor.write", trace.WithAttributes(attribute.String("rpcrotor.outcome", e.Outcome)))
		}
		if e.Type != rotation.CallEnded {
			return
		}
		now := time.Now()
		ctx, call := tracer.Start(ctx, e.Kind, trace.WithTimestamp(now.Add(-e.Took)), trace.WithAttributes(
			attribute.Int("rpcrotor.attempts", len(e.Attempts)), attribute.Float64("rpcrotor.shared_budget_left", e.Spare),
		))
		for i, a := range e.Attempts {
			_, attempt := tracer.Start(ctx, "attempt", trace.WithTimestamp(a.Start), trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
				attribute.String("rpcrotor.endpoint", a.Endpoint), attribute.Bool("rpcrotor.hedge", a.Hedge), attribute.Int("rpcrotor.budget_left", e.Budget-i-1),
			))
			end(attempt, a.Class, a.Err, a.Start.Add(a.Took))
		}
		end(call, e.Class, e.Err, now)
	}
}

func end(span trace.Span, class rotation.Class, err error, at time.Time) {
	if span.SetAttributes(attribute.String("rpcrotor.class", string(class))); err != nil && class != rotation.Canceled {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End(trace.WithTimestamp(at))
}
