package outbox

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/ethereum/go-ethereum/common"
)

// Limits bounds what may be submitted for one account. A zero field sets no limit.
//
// A call can move tokens that no value shows. So an account that has any limit
// may send data only to an address in To. Fees are not counted: see ChainConfig.MaxFee.
type Limits struct {
	// To lists the addresses that it may pay or call.
	To []common.Address
	// PerPayment bounds the value of one entry, in wei.
	PerPayment *big.Int
	// PerDay bounds the sum of the values that are submitted on one chain in one day, by UTC.
	// An entry counts when it is submitted, and still counts if it is then cancelled or fails. A Retry does not count again.
	PerDay *big.Int
}

func (l Limits) isSet() bool { return len(l.To) > 0 || l.PerPayment != nil || l.PerDay != nil }

// check applies all but the day's sum, which only the store knows.
func (l Limits) check(i Intent) error {
	named := slices.Contains(l.To, i.To)
	switch {
	case len(l.To) > 0 && !named:
		return invalid("To", "%s is not among the addresses that the account is limited to", i.To)
	case l.isSet() && len(i.Data) > 0 && !named:
		return invalid("Data", "the account has limits, so it may send data only to an address that they name")
	case l.PerPayment != nil && i.Value.Cmp(l.PerPayment) > 0:
		return invalid("Value", "its value is over the account's limit of %s wei for one payment", l.PerPayment)
	case l.PerDay != nil && i.Value.Cmp(l.PerDay) > 0:
		return invalid("Value", "its value is over the account's limit of %s wei for one day", l.PerDay)
	}
	return nil
}

func (c Config) checkLimits() error {
	for address, l := range c.Limits {
		if !c.hasAccount(address) {
			return fmt.Errorf("there are Limits for %s, which is not among the Accounts", address)
		}
		if l.PerPayment != nil && l.PerPayment.Sign() < 0 || l.PerDay != nil && l.PerDay.Sign() < 0 {
			return fmt.Errorf("a limit of %s is negative", address)
		}
		for name, members := range c.Pools {
			if l.isSet() && slices.Contains(members, address) {
				return fmt.Errorf("%s has limits, and so cannot be in the pool %q, whose entries move between accounts", address, name)
			}
		}
	}
	return nil
}
