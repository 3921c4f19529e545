// Package provider makes a list of unreliable Ethereum endpoints behave like
// one good one, and never sends a write twice.
//
// [Dial] stands in for ethclient.Dial, and a [Client] has every method of
// ethclient.Client, so it also serves abigen bindings:
//
//	client, err := provider.Dial(ctx, "https://a.example/KEY, https://b.example")
//
// # Reads
//
// A read goes to the first healthy endpoint. It moves on when that one fails,
// is hedged when that one is late, and is never answered from a block before
// one that the caller has seen. A node's own answer, such as a revert, is
// returned as it came. A read that gives up returns a *rotation.Error that
// lists its attempts. [ClassOf] names the kind of any error.
//
// # Writes
//
// Reads are an allow-list: any other method is a write. A write goes on to
// another endpoint only on proof that no byte of it left this process.
// [OutcomeOf] tells what became of it, and [Client.Lookup] resolves an [Unknown] later.
//
// # Streams
//
// Subscriptions work on any list, outlast failovers and outages, and follow
// reorgs; see [Client.SubscribeNewHead] and [Client.FollowLogs]. [Client.FilterLogs]
// and [Client.ScanLogs] read any range, in pieces that the endpoints take.
//
// # Other chains
//
// [Client.AnyBlockByNumber] and its kin read what go-ethereum's types cannot
// hold. [DialRPC] serves Solana and CometBFT.
//
// # Secrets
//
// No part of a URL but its registered domain and port, and no header value,
// appears in an error, a log line, an event or a status.
package provider
