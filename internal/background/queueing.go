package background

import "time"

const (
	queueingPerCall = 200 * time.Microsecond
	maxQueueing     = 2 * time.Second
)

// Queueing is how long one call may wait for the processor while so many are under way in this process.
// A reply that is late by no more than that says nothing about its endpoint.
func Queueing(calls int) time.Duration {
	return min(time.Duration(calls)*queueingPerCall, maxQueueing)
}
