package fees

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/ethereum/go-ethereum/params"
)

// Price is a price of one unit of gas, in wei. In YAML it carries its unit, as in "1.5 gwei".
type Price uint64

var priceText = regexp.MustCompile(`^([0-9]{1,30}(?:\.[0-9]{1,30})?) ?(g?)wei$`)

// MarshalText writes the price in wei.
func (p Price) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d wei", uint64(p)), nil }

// UnmarshalText reads a number of wei or gwei.
func (p *Price) UnmarshalText(text []byte) error {
	match := priceText.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(string(text)), " ")))
	if match == nil {
		return errors.New("must be an amount with its unit, such as 1.5 gwei or 100 wei")
	}
	wei, _ := new(big.Rat).SetString(match[1])
	if match[2] != "" {
		wei.Mul(wei, big.NewRat(params.GWei, 1))
	}
	if !wei.IsInt() || !wei.Num().IsUint64() {
		return errors.New("must be a whole number of wei, below 18 ether")
	}
	*p = Price(wei.Num().Uint64())
	return nil
}

// Big returns the price in wei.
func (p Price) Big() *big.Int { return new(big.Int).SetUint64(uint64(p)) }
