// Package read holds the stages of a read. They form two chains: an outer one above
// rotation.Do, of which a client has one, and one inside each attempt, of which each endpoint has its own.
// Retry joins them. provider/pipeline.go builds both, and docs/architecture.md draws them.
package read
