// Package rotation decides which endpoint is next, and whether to try again.
// It knows no protocol: an attempt is a function that returns a value and a
// [Verdict], and the verdict's [Class] selects a row of the retry matrix.
//
// A [Rotor] holds the endpoints and their health (see [State]). [Do] runs one
// call through it:
//
//   - The call goes to the first healthy endpoint in list order, unless its
//     [Rank], a tier, a rate limit or a shared failure domain says otherwise.
//   - It gets one attempt and min(MaxRetries, 2 × endpoints) more. Moving to
//     another endpoint does not wait. Coming back to one does, up to 5 s.
//   - A read that is late for its kind is hedged, and the loser is canceled.
//   - Retries and hedges of all calls share a budget of 10% of calls, plus 10
//     a second, with a burst of 100.
//   - When no endpoint is in service, calls wait behind shared probes.
//
// Programs that talk to an Ethereum node use package provider, which is built on this one.
package rotation
