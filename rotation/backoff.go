package rotation

import (
	"math/rand/v2"
	"time"
)

const (
	firstBackoff = 200 * time.Millisecond
	maxBackoff   = 5 * time.Second
)

// backoff is how long a call leaves an endpoint alone after its nth failure there.
func backoff(n int, hint time.Duration) time.Duration {
	return min(max(jitter(doubled(firstBackoff, n-1, maxBackoff)), hint), maxBackoff)
}

// doubled is first, doubled n times, up to limit.
func doubled(first time.Duration, n int, limit time.Duration) time.Duration {
	return min(first<<min(n, 20), limit)
}

// jitter only shortens, so that every cap stays a cap.
func jitter(d time.Duration) time.Duration {
	return d - rand.N(d/3+1)
}
