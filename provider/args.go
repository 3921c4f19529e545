package provider

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/go-json-experiment/json/jsontext"
)

// Params is all of a call's parameters as JSON, when it is the only argument: an
// array, or an object for a method that takes them by name.
type Params json.RawMessage

// encodeArgs is json.Marshal, which it spares the arguments that nearly every call has.
func encodeArgs(args []any) ([]byte, error) {
	if len(args) == 1 {
		if whole, ok := args[0].(Params); ok {
			if kind := jsontext.Value(whole).Kind(); len(whole) > 0 && (kind != '[' && kind != '{' || !json.Valid(whole)) {
				return nil, errors.New("the Params are not a JSON array or object")
			}
			return slices.Clone(whole), nil // a batch can outlive its caller
		}
	}
	size := 80
	if len(args) > 0 {
		if call, ok := args[0].(*callArg); ok {
			size = 160 + 2*len(call.Input)
		}
	}
	params := append(make([]byte, 0, size), '[')
	for i, arg := range args {
		if i > 0 {
			params = append(params, ',')
		}
		switch arg := arg.(type) {
		case common.Address:
			params = appendHex(params, arg[:])
		case common.Hash:
			params = appendHex(params, arg[:])
		case hexutil.Bytes:
			params = appendHex(params, arg)
		case string:
			params, _ = jsontext.AppendQuote(params, arg) // invalid UTF-8 is replaced
		default:
			if call, ok := arg.(*callArg); ok && call.plain() {
				params = appendHex(append(params, `{"from":`...), call.From[:])
				params = appendHex(append(params, `,"to":`...), call.To[:])
				params = append(appendHex(append(params, `,"input":`...), call.Input), '}')
				continue
			}
			encoded, err := json.Marshal(arg)
			if err != nil {
				return nil, err
			}
			params = append(params, encoded...)
		}
	}
	return append(params, ']'), nil
}

func appendHex(dst, data []byte) []byte {
	return append(hex.AppendEncode(append(dst, `"0x`...), data), '"')
}
