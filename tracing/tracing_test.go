package tracing_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/tracing"
)

func TestSpansShowEachAttemptAndTheBudgetLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, network := tracetest.NewSpanRecorder(), fakenode.NewNetwork(t, 2)
		tracers := trace.NewTracerProvider(trace.WithSpanProcessor(recorder))
		network.Nodes[0].On("eth_getBalance", fakenode.After(7*time.Millisecond, fakenode.Body(503, "")))
		client, err := provider.Dial(t.Context(), network.URLs(), provider.WithDialer(network.Dial), provider.WithHook(tracing.Hook(tracers)))
		expect.OK(t, err)
		defer client.Close()
		ctx, job := tracers.Tracer("agent").Start(t.Context(), "job")
		expect.OK(t, client.CallContext(ctx, nil, "eth_getBalance", "0x01"))

		spans := recorder.Ended()
		expect.Equal(t, "spans", len(spans), 3)
		for i, want := range []string{"attempt server 4 7ms", "attempt ok 3 0s", "eth_getBalance ok 0 7ms"} {
			s, parent := spans[i], spans[2].SpanContext()
			set := attribute.NewSet(s.Attributes()...)
			class, _ := set.Value("rpcrotor.class")
			left, _ := set.Value("rpcrotor.budget_left")
			expect.Equal(t, "span", fmt.Sprint(s.Name(), " ", class.AsString(), " ", left.AsInt64(), " ", s.EndTime().Sub(s.StartTime())), want)
			if i == 2 {
				parent = job.SpanContext()
			}
			expect.Equal(t, "its parent", s.Parent().SpanID(), parent.SpanID())
		}
	})
}

func TestSpansHaveTheStandardRPCAttributes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, network := tracetest.NewSpanRecorder(), fakenode.NewNetwork(t, 1)
		hook := tracing.Hook(trace.NewTracerProvider(trace.WithSpanProcessor(recorder)))
		network.Nodes[0].On("eth_call", fakenode.Error(3, "execution reverted"))
		client, err := provider.Dial(t.Context(), network.URLs(), provider.WithDialer(network.Dial), provider.WithHook(hook))
		expect.OK(t, err)
		defer client.Close()
		// At an old block, so that the kind of the call is not just its method.
		expect.Says(t, client.CallContext(t.Context(), nil, "eth_call", struct{}{}, "0x1"), "execution reverted")

		expect.Equal(t, "spans of a call and its attempt", len(recorder.Ended()), 2)
		for _, span := range recorder.Ended() {
			set := attribute.NewSet(span.Attributes()...)
			for key, want := range map[attribute.Key]string{"rpc.system.name": "jsonrpc", "rpc.method": "eth_call", "rpc.status_code": "3", "error.type": "answer"} {
				got, _ := set.Value(key)
				expect.Equal(t, fmt.Sprintf("%s of the span %q", key, span.Name()), got.AsString(), want)
			}
		}
	})
}
