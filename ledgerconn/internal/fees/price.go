package fees

import (
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/internal/amount"
)

// Price is a price of one unit of gas, in wei. In YAML it carries its unit, as in "1.5 gwei".
type Price uint64

// MarshalText writes the price in wei.
func (p Price) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d wei", uint64(p)), nil }

// UnmarshalText reads a number of wei or gwei.
func (p *Price) UnmarshalText(text []byte) error {
	wei := amount.Parse(string(text), params.GWei)
	if wei == nil {
		return errors.New("must be an amount with its unit, such as 1.5 gwei or 100 wei")
	}
	if !wei.IsInt() || !wei.Num().IsUint64() {
		return errors.New("must be a whole number of wei, below 18 ether")
	}
	*p = Price(wei.Num().Uint64())
	return nil
}

// Big returns the price in wei.
func (p Price) Big() *big.Int { return new(big.Int).SetUint64(uint64(p)) }
