package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/rs/zerolog"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

// Config describes an Outbox. Resend and Raise are required, and other zero fields keep their defaults.
type Config struct {
	// Accounts are those that intents can be from.
	Accounts []ledgerconn.Account
	// Pools gives names to groups of those accounts, any of which may pay an intent that names the group.
	Pools map[string][]common.Address
	// Limits bounds what may be submitted for some of those accounts.
	Limits map[common.Address]Limits
	Resend ResendPolicy
	Raise  RaisePolicy

	// Keep is how long a key is remembered after its entry is final, and how far back the feed goes; 30 days.
	// After that, the same key is a new payment.
	Keep time.Duration
	// MaxQueued bounds the entries that are Queued on one chain; 1,000,000.
	MaxQueued int
	// Rate is the most sends a second on one chain. The default is no limit.
	Rate float64
	// Logger gets outages, and entries that are stuck or have failed.
	Logger zerolog.Logger
}

// ResendPolicy is asked whether an entry's saved bytes may go out again, once no endpoint knows
// their hash, or once blocks pass and the endpoint that took them is not getting them mined.
// They cannot pay twice. Bytes that endpoints have only refused are sent again without asking.
type ResendPolicy func(Entry) bool

// ResendSameBytes always lets them.
func ResendSameBytes(Entry) bool { return true }

// NeverResend leaves the entry in doubt, and its account's queue waiting, until [Outbox.Resend].
func NeverResend(Entry) bool { return false }

// RaisePolicy is asked whether an entry may be replaced by one with a higher fee, up to the chain's MaxFee. It is
// asked about the account's next to be mined and, once that is raised, about those behind it that offer no more.
type RaisePolicy func(Entry) bool

// NeverRaise never lets it.
func NeverRaise(Entry) bool { return false }

// RaiseAfter lets it each time that the entry has waited so long at one fee.
func RaiseAfter(wait time.Duration) RaisePolicy {
	return func(e Entry) bool { return time.Since(e.SignedAt) >= wait }
}

func (c Config) withDefaults() (Config, error) {
	switch {
	case c.Resend == nil:
		return c, errors.New("choose a Resend policy, such as ResendSameBytes or NeverResend")
	case c.Raise == nil:
		return c, errors.New("choose a Raise policy, such as RaiseAfter(3*time.Minute) or NeverRaise")
	case c.Keep < 0 || c.MaxQueued < 0 || !(c.Rate >= 0) || math.IsInf(c.Rate, 0):
		return c, errors.New("the settings Keep, MaxQueued and Rate must be finite, and not negative")
	}
	for _, a := range c.Accounts {
		if a.Signer == nil && a.Sign == nil {
			return c, fmt.Errorf("the account %s has no signer", a.Address)
		}
	}
	for name, members := range c.Pools {
		if name == "" || text.Clean(name, maxKey) != name || len(members) == 0 {
			return c, fmt.Errorf("the pool %.40q needs a printable name, and an account or more", name)
		}
		for i, member := range members {
			if !c.hasAccount(member) || slices.Index(members, member) < i {
				return c, fmt.Errorf("the pool %q names %s twice, or that is not among the Accounts", name, member)
			}
		}
	}
	c.Keep, c.MaxQueued = cmp.Or(c.Keep, 30*24*time.Hour), cmp.Or(c.MaxQueued, 1_000_000)
	return c, c.checkLimits()
}

// Check reports the first mistake that Open would find in the Config.
func (c Config) Check() error {
	_, err := c.withDefaults()
	return err
}

func (c Config) hasAccount(address common.Address) bool {
	return slices.ContainsFunc(c.Accounts, func(a ledgerconn.Account) bool { return a.Address == address })
}
