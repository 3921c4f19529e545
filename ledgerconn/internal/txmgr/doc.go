// Package txmgr owns the nonces of a chain's accounts, and follows every signed
// transaction until the chain shows what used its nonce. Ledger.Send and the
// outbox both run on it.
//
// # Words
//
// A [Payment] is one intent. A [Variant] is one signed transaction for it: the
// first, one with a raised fee, or an empty one that cancels it. All variants of
// a payment share a nonce, so at most one is mined. A [Use] is whatever a block
// shows to have used a nonce, ours or not. An entry is a payment of the outbox,
// and a direct payment is one that a caller sent itself.
//
// # Structure
//
// The core is a state machine with no I/O and no clock. An observation changes
// the state of an account (observe.go), and plan says what to send next
// (plan.go). An [Account] drives it: [Account.Sync] reads the chain through a
// [Backend], and [Queue.Advance] sends. Entries are saved to a [Journal]
// before their bytes leave. Direct payments live in memory, and are sent again
// only when their caller asks.
//
// Sync's steps are in resolve.go, lookup.go and finalize.go. Advance's are in
// advance.go, drain.go and candidates.go, with judge.go for estimates that fail, backup.go for restored
// journals and pool.go for pools of keys. Direct payments are batched in dispatch.go. All sends
// leave through send.go, and window.go learns how many may be unmined at a time.
//
// # Rules
//
//   - Bytes that have left can be mined, whatever an endpoint said. They are kept and watched.
//   - A payment stays on its nonce until a block shows another use of it. For an entry, that block must be final.
//   - A missing receipt, or a count of transactions, only starts a search. A receipt in a canonical block, or a block's own contents, ends it.
//   - Whatever makes no progress has a reason that says why.
package txmgr
