package probe

import (
	"time"

	"github.com/rpcrotor/rpcrotor/provider"
)

// Verdict is the one word on an endpoint.
type Verdict string

// The verdicts. An agent can use an endpoint with any of the first four.
const (
	Healthy    Verdict = "healthy"
	Expiring   Verdict = "expiring"
	Flaky      Verdict = "flaky"
	Throttled  Verdict = "throttled"
	Stale      Verdict = "stale"
	Syncing    Verdict = "syncing"
	Fork       Verdict = "fork"
	WrongChain Verdict = "wrong_chain"
	BadKey     Verdict = "bad_key"
	NoQuota    Verdict = "no_quota"
	Down       Verdict = "down"
)

// Usable reports that the endpoint gives right answers, if not always.
func (v Verdict) Usable() bool { return v == Healthy || v == Expiring || v == Flaky || v == Throttled }

// Status is the one word on a list. Its value is the exit code.
type Status int

// The statuses of a list.
const (
	StatusHealthy Status = iota
	StatusDegraded
	StatusUnusable
)

func (s Status) String() string { return [...]string{"healthy", "degraded", "unusable"}[s] }

// MarshalText writes the status by name.
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Report is what a probe found out about one chain's list. docs/rpcprobe.md documents its JSON.
type Report struct {
	Name      string          `json:"name"`
	Family    provider.Family `json:"family"`
	Network   string          `json:"network"`
	ChainID   uint64          `json:"chain_id"`
	Status    Status          `json:"status"`
	Healthy   int             `json:"healthy"`
	Endpoints []Endpoint      `json:"endpoints"`
	Order     []string        `json:"order"`
	Warnings  []string        `json:"warnings"`
	// Attempts is the most that one call makes, and the worst cases bound its time.
	Attempts       int    `json:"attempts"`
	WorstCase      Millis `json:"worst_case_ms"`
	WorstCaseHeavy Millis `json:"worst_case_heavy_ms"`
}

// Endpoint is what was found out about one endpoint.
type Endpoint struct {
	Name        string                 `json:"name"`
	Domain      string                 `json:"domain"`
	Verdict     Verdict                `json:"verdict"`
	Reason      string                 `json:"reason"`
	WriteOnly   bool                   `json:"write_only,omitzero"`
	Network     string                 `json:"network,omitzero"`
	ChainID     uint64                 `json:"chain_id,omitzero"`
	Client      string                 `json:"client,omitzero"`
	Head        *uint64                `json:"head,omitzero"`
	LagBlocks   *uint64                `json:"lag_blocks,omitzero"`
	LagSeconds  *uint64                `json:"lag_seconds,omitzero"`
	P50         Millis                 `json:"p50_ms,omitzero"`
	P95         Millis                 `json:"p95_ms,omitzero"`
	Requests    int                    `json:"requests"`
	Errors      map[provider.Class]int `json:"errors"`
	CertExpires time.Time              `json:"cert_expires,omitzero"`
	Serves      *Capabilities          `json:"serves,omitzero"`
}

// Millis is a time in milliseconds.
type Millis float64

func millis(d time.Duration) Millis { return Millis(d.Microseconds()) / 1000 }

// Duration converts it back.
func (m Millis) Duration() time.Duration { return time.Duration(m * Millis(time.Millisecond)) }
