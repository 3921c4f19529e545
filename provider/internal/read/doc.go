// Package read holds the stages of a read. They form two chains:
//
//	above rotation.Do:   Quorum -> SplitBatch -> SplitRange -> Retry
//	inside one attempt:  VerifyChain -> RequireBlock -> Freshness -> RecheckChain -> write.PendingNonce -> AutoBatch -> node.Node
//
// A client has one of the first, and each endpoint has its own of the second.
// Retry joins them. provider/pipeline.go builds both.
package read
