package payments

import (
	"cmp"
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/common/math"
)

// address is one that was written with 0x and, if it has both letter cases, with a checksum that holds.
type address common.Address

func (a *address) UnmarshalText(word []byte) error {
	parsed, err := parseAddress(string(word))
	*a = address(parsed)
	return err
}

func addresses(list []address) []common.Address {
	var plain []common.Address
	for _, a := range list {
		plain = append(plain, common.Address(a))
	}
	return plain
}

func parseAddress(word string) (common.Address, error) {
	digits, hasPrefix := strings.CutPrefix(word, "0x")
	if !hasPrefix || !common.IsHexAddress(word) {
		return common.Address{}, errors.New("must be an address: 0x and 40 hex digits")
	}
	parsed := common.HexToAddress(word)
	if digits != strings.ToLower(digits) && digits != strings.ToUpper(digits) && word != parsed.Hex() {
		return common.Address{}, errors.New("does not match the checksum in its letter case, so it may be mistyped")
	}
	return parsed, nil
}

// weiText leaves out leading zeros in decimal, as those are a sign of hex without its 0x.
var weiText = regexp.MustCompile(`^(0|[1-9][0-9]{0,77}|0x[0-9a-fA-F]{1,64})$`)

func parseWei(word string) (*big.Int, error) {
	if weiText.MatchString(word) {
		if value, fits := math.ParseBig256(word); fits {
			return value, nil
		}
	}
	return nil, errors.New("must be a whole number of wei below 2^256, in decimal with no leading zero, or in hex after 0x")
}

func parseData(word string) ([]byte, error) {
	if word == "" {
		return nil, nil
	}
	data, err := hexutil.Decode(word)
	if err != nil {
		return nil, errors.New("must be 0x and an even number of hex digits")
	}
	return data, nil
}

// parseCursor reads what this API gave out as a place in a list or in the feed.
func parseCursor(location, word string) (uint64, error) {
	cursor, err := strconv.ParseUint(cmp.Or(word, "0"), 10, 63)
	if err != nil {
		return 0, invalid(location, errors.New("must be a cursor that this API gave out"))
	}
	return cursor, nil
}
