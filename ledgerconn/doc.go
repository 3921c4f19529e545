// Package ledgerconn is what an agent calls: balances, payments, contracts and
// receipts on several chains, over one bounded pool.
//
// [Open] takes a [Config], from a struct or from YAML. Each [Chain] has two
// dispatchers, [Ledger] and [Contracts]. Each of those has its own lane in the
// pool, and sends have a third. A request that is sleeping between polls holds no worker.
//
// One call does the usual thing: [Ledger.Send] and [Contract.Send] build a
// transaction, sign it through the caller's signer, send it once, and return a
// [Pending] to wait on. Nonces are safe for concurrent senders and across a
// failover, provided that one Conn sends for the account. Nothing is sent again
// unless the caller asks, through [Pending.Resend], [Pending.SpeedUp] or [Pending.Cancel].
//
// Every error is an [*Error], whose [Code] can be tested with errors.Is.
package ledgerconn
