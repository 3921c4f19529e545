package store

import (
	"context"
	"time"

	"github.com/ethereum/go-ethereum/common"
)

// LeaseTime is how long a Shared store's lease, and a replica's report, last unless they are renewed.
const LeaseTime = 8 * time.Second

// Shared is a Store that several processes use at once. Each is called a replica.
// Its leases renew themselves while the process runs and can reach the store.
type Shared interface {
	Store
	// Report publishes what this replica can do and is doing, and returns the reports of all that are alive, in the order of their names.
	Report(ctx context.Context, self Replica) ([]Replica, error)
	// Ask leaves a command for the holder of its account's lease, and waits for the answer.
	Ask(ctx context.Context, c Command) (Answer, error)
	// Asked lists the accounts for which commands are waiting.
	Asked(ctx context.Context) ([]Account, error)
	// Take returns some of the commands that wait for the accounts whose leases this replica holds. Each is taken once.
	Take(ctx context.Context) ([]Command, error)
	Answer(ctx context.Context, id int64, a Answer) error
}

// Replica is one process's report. It is stored as JSON.
type Replica struct {
	Name string `json:"name"`
	// Chains holds those that it has, and whether each is within its reach.
	Chains map[string]bool `json:"chains"`
	// Signers are the accounts that it can sign for, on any of its chains.
	Signers []common.Address `json:"signers"`
	// FailingSigners are those of them whose signers keep failing.
	FailingSigners []common.Address            `json:"failingSigners,omitzero"`
	Pools          map[string][]common.Address `json:"pools"`
	// Consumers names those that it can feed.
	Consumers []string  `json:"consumers"`
	Holds     []Holding `json:"holds"`
}

// Holding is an account that a replica sends for.
type Holding struct {
	Account
	Paused  bool   `json:"paused,omitzero"`
	Problem string `json:"problem,omitzero"`
}

// Command is an operator's action on an account, or on one of its entries.
type Command struct {
	ID int64
	Account
	Action, Key string
}

// Answer is the result of a Command. Kind names the kind of its error, and both fields are empty if it succeeded.
type Answer struct{ Kind, Error string }
