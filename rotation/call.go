package rotation

// Mode says whether a call may be repeated. The zero value is the safe one.
type Mode uint8

const (
	// Once repeats a call only after an attempt that proves it sent nothing.
	Once Mode = iota
	// Repeat tries one endpoint after another.
	Repeat
	// Hedge is Repeat, and also starts a second attempt beside one that is late.
	Hedge
)

// Rank is how well an endpoint suits one call.
type Rank uint8

// The ranks. Among equals, list order decides.
const (
	Neutral    Rank = iota
	Preferred       // before the others
	LastResort      // after the others
	Ineligible      // never
)

// Call describes a call to Do.
type Call[E comparable] struct {
	// Kind groups calls that take about as long, and that an endpoint serves
	// or refuses together. Hedged calls must use a bounded set of kinds.
	Kind string
	// Method, if set, is the name that the protocol gives the call. It is only passed on in events.
	Method string
	Mode   Mode
	// Size is how many calls an attempt counts as against a RateLimit, if more than one.
	Size int
	// Heavy selects the longer timeouts.
	Heavy bool
	// Cold marks a call that waits on more than its request, so that the
	// usual latency of its kind does not apply.
	Cold bool
	// Splits ends the call at a TooLarge verdict, for a caller who will split it.
	Splits bool
	// Thorough asks every endpoint before it returns a Missing verdict, and not only a second.
	Thorough bool
	// FailFast is Config.FailFast for this call.
	FailFast bool
	// Urgent lets the call take the next turn under an endpoint's RateLimit, ahead of those that are waiting.
	Urgent bool
	// Rank, if set, is asked about each endpoint before each attempt. It must
	// be quick, and safe for concurrent use.
	Rank func(E) Rank
}

func (c *Call[E]) rank(target E) Rank {
	if c.Rank == nil {
		return Neutral
	}
	return c.Rank(target)
}
