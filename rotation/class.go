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
	Invalid      Class = "invalid"       // a result that fails a check against its request or itself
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

// Verdict is how an attempt ended.
type Verdict struct {
	Class Class
	// Err is the cause. It reaches logs and callers, so it must hold no secret.
	Err error
	// NotSent is set only on proof that the request did not leave this process.
	NotSent bool
	// Shared is set if another call reports the same failure, which must count once.
	Shared bool
	// OfRequest is set if the failure may be about this request alone, whatever its class. It is not held against the endpoint.
	OfRequest bool
	// Weak marks a final verdict that an endpoint with less data or lower limits gives too, such as an
	// empty list or an error. It does not end the call while an earlier attempt is still running.
	Weak bool
	// Balanced says that the next request to this endpoint may reach another server, so the first retry there does not wait.
	Balanced bool
	// Wait is how long the endpoint asked to be left alone.
	Wait time.Duration
	// Cause is set when a Connection failure points at this host's network or resolver.
	Cause Cause
}

// nextStep is what a call does after an attempt.
type nextStep uint8

const (
	finish        nextStep = iota // return what came
	secondOpinion                 // ask one other endpoint, then return
	tryAgain                      // try the next endpoint; this one may be tried again after a backoff
	tryElsewhere                  // try the next endpoint, and never this one again
	startOver                     // go on at once, as if the attempt had not been made; it still counts against MaxRetries
)

// effect is what an attempt does to its endpoint's health.
type effect uint8

const (
	noEffect  effect = iota
	success          // the endpoint works
	strike           // it cools down if this persists
	coolDown         // it cools down at once
	deny             // it will not recover by itself, and gets the longest cooldown at once
	avoidKind        // it is avoided for this kind of call only
)

// policy is one row of the retry matrix.
type policy struct {
	next        nextStep
	effect      effect
	maxCooldown time.Duration
}

// policy is the retry matrix. A class that it does not know is returned as it came.
func (c Class) policy() policy {
	switch c {
	case OK, Answer, AlreadyKnown:
		return policy{finish, success, 0}
	case Missing:
		return policy{secondOpinion, success, 0}
	case Unrecognized:
		return policy{secondOpinion, noEffect, 15 * time.Second} // a strike, if the second opinion contradicts it
	case Connection:
		return policy{tryAgain, coolDown, time.Minute}
	case RateLimit:
		return policy{tryAgain, coolDown, 10 * time.Second}
	case Timeout, Reset, Server, Invalid:
		return policy{tryAgain, strike, 15 * time.Second}
	case Resources, Behind:
		return policy{tryAgain, noEffect, 0}
	case Quota, Auth, WrongChain:
		return policy{tryElsewhere, deny, 5 * time.Minute}
	case Pruned, Unsupported:
		return policy{tryElsewhere, avoidKind, 0}
	case TooLarge:
		return policy{tryElsewhere, noEffect, 0}
	case Resized:
		return policy{startOver, noEffect, 0}
	default:
		return policy{finish, noEffect, 0}
	}
}

// Final reports whether a call that meets this class returns it as it came.
func (c Class) Final() bool { return c.policy().next == finish }

// Tentative reports whether a call that meets this class asks one other
// endpoint before it returns.
func (c Class) Tentative() bool { return c.policy().next == secondOpinion }
