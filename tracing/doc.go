// Package tracing turns rpcrotor's calls into OpenTelemetry spans.
//
//	client, err := provider.Dial(ctx, urls, provider.WithHook(tracing.Hook(otel.GetTracerProvider())))
//
// Nothing is sent to an endpoint for it: trace headers would tell a vendor which calls belong together.
package tracing
