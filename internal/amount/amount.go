// Package amount reads amounts of money as people write them in a configuration.
package amount

import (
	"math/big"
	"regexp"
	"strings"

	"github.com/ethereum/go-ethereum/params"
)

var (
	withUnit = regexp.MustCompile(`^([0-9]{1,80}(?:\.[0-9]{1,30})?) ?(wei|gwei|ether|eth)$`)
	units    = map[string]int64{"wei": params.Wei, "gwei": params.GWei, "ether": params.Ether, "eth": params.Ether}
)

// Parse returns the wei in a text such as "1.5 gwei", exactly, or nil unless it has a unit of at most largestUnit wei.
func Parse(text string, largestUnit int64) *big.Rat {
	match := withUnit.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), " ")))
	if match == nil || units[match[2]] > largestUnit {
		return nil
	}
	wei, _ := new(big.Rat).SetString(match[1])
	return wei.Mul(wei, big.NewRat(units[match[2]], 1))
}
