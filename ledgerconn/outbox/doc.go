// Package outbox lets an agent keep deciding while its endpoints are gone, and
// pays each decision once, across crashes.
//
// [Outbox.Submit] puts an [Intent] on disk under an idempotency key, and needs
// no network. When the chain is reachable, the outbox settles what was in doubt,
// and then sends each account's entries in order, through a ledgerconn.Conn
// whose nonces it shares. Signed bytes are on disk before they leave.
//
// An entry whose bytes may have left is never signed with another nonce.
// Whether they may leave again, and whether a fee may be raised, are policies
// that the caller chooses in [Config]. [State] has the state machine.
package outbox
