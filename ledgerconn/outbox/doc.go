// Package outbox lets an agent keep deciding while its endpoints are gone, and
// pays each decision once, across crashes.
//
// [Outbox.Submit] puts an [Intent] on disk under an idempotency key, and needs
// no network. When the chain is reachable, the outbox sends each account's
// entries in order, through a ledgerconn.Conn whose nonces it shares. Signed
// bytes are on disk before they leave.
//
// Bytes that have left are watched until a final block shows what used their
// nonce, whatever an endpoint said of them, and their entry gets no other nonce
// before that. So an entry ends as unpaid only with proof, and [Outbox.Retry]
// can then queue it again. Without proof it stays in doubt, and its Reason says why.
//
// Whether bytes may leave again, and whether a fee may be raised, are policies
// that the caller chooses in [Config]. [State] has the state machine.
package outbox
