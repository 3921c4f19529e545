package rotation

import "time"

// Class says what kind of thing happened to an attempt. It decides both
// whether the call goes on and what becomes of the endpoint.
type Class string

// The classes of the retry matrix.
const (
	OK           Class = "ok"            // a result
	Answer       Class = "answer"        // an error that any endpoint would give
	AlreadyKnown Class = "already_known" // the endpoint already holds this write
	Missing      Class = "missing"       // "no such thing", which another endpoint may contradict
	Unrecognized Class = "unrecognized"  // an error that no rule knows
	Connection   Class = "connection"    // DNS, refused, TLS or connect timeout
	Resources    Class = "resources"     // this process is out of file descriptors or ports
	Timeout      Class = "timeout"       // no reply in time
	Reset        Class = "reset"         // the connection broke before a reply
	Server       Class = "server"        // 5xx, 3xx, or a reply that is not one
	RateLimit    Class = "rate_limit"    // a throttle
	Quota        Class = "quota"         // the plan is used up
	Auth         Class = "auth"          // the key is refused
	WrongChain   Class = "wrong_chain"   // the endpoint serves something else
	Behind       Class = "behind"        // the endpoint lacks the block as yet
	Pruned       Class = "pruned"        // the endpoint no longer has the data
	Unsupported  Class = "unsupported"   // the endpoint does not serve this kind of call
	TooLarge     Class = "too_large"     // the request or its reply is over a limit
	Resized      Class = "resized"       // it was refused in a shape that the client chose, and goes again in another
	Canceled     Class = "canceled"      // the caller, or a faster attempt, ended it
	Local        Class = "local"         // bad arguments, a decoding failure or a bug
)

// Verdict is an attempt's report on itself.
type Verdict struct {
	Class Class
	// Err is the cause. It reaches logs and callers, so it must hold no secret.
	Err error
	// NotSent is set only on proof that the request did not leave this process.
	NotSent bool
	// Shared is set if another call reports the same failure, which must count once.
	Shared bool
	// Wait is how long the endpoint asked to be left alone.
	Wait time.Duration
	// Cause is set when a Connection failure points at this host's network or resolver.
	Cause Cause
}

// step is what a call does after an attempt.
type step uint8

const (
	finish   step = iota // return what came
	consult              // ask one other endpoint, then return
	moveOn               // try the next endpoint; this one may be tried again
	moveAway             // try the next endpoint, and never this one again
)

// blame is what an attempt means for its endpoint.
type blame uint8

const (
	neutral  blame = iota // says nothing of the endpoint
	credit                // the endpoint works
	strike                // cools down if it persists
	bench                 // cools down at once
	deny                  // will not recover by itself: a long cooldown
	remember              // avoided for this kind of call only
)

type policy struct {
	step  step
	blame blame
	cap   time.Duration // the longest cooldown
}

// policy is the retry matrix. A class that it does not know is returned as it came.
func (c Class) policy() policy {
	switch c {
	case OK, Answer, AlreadyKnown:
		return policy{finish, credit, 0}
	case Missing:
		return policy{consult, credit, 0}
	case Unrecognized:
		return policy{consult, neutral, 15 * time.Second}
	case Connection:
		return policy{moveOn, bench, time.Minute}
	case RateLimit:
		return policy{moveOn, bench, 10 * time.Second}
	case Timeout, Reset, Server:
		return policy{moveOn, strike, 15 * time.Second}
	case Resources, Behind, Resized:
		return policy{moveOn, neutral, 0}
	case Quota, Auth, WrongChain:
		return policy{moveAway, deny, 5 * time.Minute}
	case Pruned, Unsupported:
		return policy{moveAway, remember, 0}
	case TooLarge:
		return policy{moveAway, neutral, 0}
	default:
		return policy{finish, neutral, 0}
	}
}

// Final reports whether a call that meets this class returns it as it came.
func (c Class) Final() bool { return c.policy().step == finish }

// Tentative reports whether a call that meets this class asks one other
// endpoint before it returns.
func (c Class) Tentative() bool { return c.policy().step == consult }
