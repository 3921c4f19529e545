package tracing_test

import (
	"context"
	"fmt"
	"net/http/httptest"

	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rpcrotor/rpcrotor/internal/fakenode"
	"github.com/rpcrotor/rpcrotor/provider"
	"github.com/rpcrotor/rpcrotor/tracing"
)

func ExampleHook() {
	node, recorder := httptest.NewServer(fakenode.New()), tracetest.NewSpanRecorder()
	defer node.Close()
	tracers := trace.NewTracerProvider(trace.WithSpanProcessor(recorder))

	client, err := provider.Dial(context.Background(), node.URL, provider.WithHook(tracing.Hook(tracers)))
	if err != nil {
		panic(err)
	}
	defer client.Close()
	_, _ = client.BlockNumber(context.Background())
	for _, span := range recorder.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// attempt
	// eth_blockNumber
}
