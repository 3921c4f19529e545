package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
)

var (
	decimal = regexp.MustCompile(`^([0-9]{1,40}|[0-9]{1,3}([_,][0-9]{3})+)$`)
	bareHex = regexp.MustCompile(`^([0-9a-fA-F]{40}|[0-9a-fA-F]{64})$`)
	keyword = regexp.MustCompile(`(?i)^(latest|pending|safe|finalized|earliest|true|false|null)$`)
)

// Params reads a call's parameters as people type them. A decimal number
// becomes a hexadecimal quantity, JSON stays as it is, and any other word is a
// string. A lone JSON array is the whole list, and nothing in it is converted.
func Params(args []string) ([]any, error) {
	params := []any{}
	for i, arg := range args {
		arg = strings.TrimSpace(arg)
		if keyword.MatchString(arg) {
			arg = strings.ToLower(arg)
		}
		var whole []json.RawMessage
		switch {
		case len(args) == 1 && strings.HasPrefix(arg, "[") && json.Unmarshal([]byte(arg), &whole) == nil:
			for _, param := range whole {
				params = append(params, param)
			}
		case bareHex.MatchString(arg):
			params = append(params, "0x"+arg)
		case decimal.MatchString(arg):
			n, _ := new(big.Int).SetString(strings.NewReplacer("_", "", ",", "").Replace(arg), 10)
			params = append(params, hexutil.EncodeBig(n))
		case json.Valid([]byte(arg)):
			params = append(params, json.RawMessage(arg))
		case strings.HasPrefix(arg, "{") || strings.HasPrefix(arg, "["):
			return nil, fmt.Errorf("parameter %d looks like JSON, and is not valid: put single quotes around it, and double quotes inside", i+1)
		default:
			params = append(params, arg)
		}
	}
	return params, nil
}

// Hash reads a transaction's hash, with or without its 0x.
func Hash(arg string) (hash common.Hash, err error) {
	if hash.UnmarshalText([]byte("0x"+strings.TrimPrefix(strings.ToLower(strings.TrimSpace(arg)), "0x"))) != nil {
		return hash, errors.New("a transaction's hash is 0x and 64 hexadecimal digits")
	}
	return hash, nil
}
