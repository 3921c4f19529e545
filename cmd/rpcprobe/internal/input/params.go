package input

import (
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/provider"
)

var (
	decimal = regexp.MustCompile(`^([0-9]{1,40}|[0-9]{1,3}([_,][0-9]{3})+)$`)
	bareHex = regexp.MustCompile(`^([0-9a-fA-F]{40}|[0-9a-fA-F]{64})$`)
	keyword = regexp.MustCompile(`(?i)^(latest|pending|safe|finalized|earliest|true|false|null)$`)
)

// Params reads a call's parameters as people type them. JSON stays as it is, and
// any other word is a string. On Ethereum a decimal number becomes a hexadecimal
// quantity, and on CometBFT a string. A lone JSON array is the whole list, with
// nothing in it converted, and on CometBFT so is a lone object.
func Params(args []string, family provider.Family) ([]any, error) {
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
		case len(args) == 1 && family == provider.CometBFT && strings.HasPrefix(arg, "{") && json.Valid([]byte(arg)):
			return []any{provider.Params(arg)}, nil
		case bareHex.MatchString(arg) && family == provider.Ethereum:
			params = append(params, "0x"+arg)
		case decimal.MatchString(arg):
			n, _ := new(big.Int).SetString(strings.NewReplacer("_", "", ",", "").Replace(arg), 10)
			params = append(params, map[provider.Family]any{provider.Ethereum: hexutil.EncodeBig(n), provider.Solana: n, provider.CometBFT: n.String()}[family])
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

// ID reads a transaction's hash, with or without its 0x, or its Solana signature.
func ID(arg string) (string, bool) {
	arg = strings.TrimSpace(arg)
	var hash common.Hash
	if hash.UnmarshalText([]byte("0x"+strings.TrimPrefix(strings.ToLower(arg), "0x"))) == nil {
		return hash.Hex(), true
	}
	return arg, dialect.Solana.Find(arg) != nil
}
