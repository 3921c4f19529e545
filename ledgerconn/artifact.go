package ledgerconn

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/abi"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxArtifactBytes = 64 << 20

// artifact is a contract as a compiler saved it.
type artifact struct {
	abi      abi.ABI
	bytecode bytecode
}

// bytecode is a string in Hardhat's artifacts, and an object in Foundry's and solc's.
type bytecode string

func (b *bytecode) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &struct{ Object *string }{(*string)(b)})
	}
	return json.Unmarshal(data, (*string)(b))
}

// compiled is the members that compilers use for one contract.
type compiled struct {
	ABI           json.RawMessage
	Bytecode, Bin bytecode
	EVM           struct{ Bytecode bytecode }
}

// pick finds a contract in solc's output for several, which is by "path:Name", or by path and then name.
func pick(contracts map[string]json.RawMessage, name string) (c compiled, err error) {
	var found []json.RawMessage
	for key, entry := range contracts {
		var byName map[string]json.RawMessage
		if key == name || strings.HasSuffix(key, ":"+name) {
			found = append(found, entry)
		} else if json.Unmarshal(entry, &byName) == nil && byName[strings.TrimPrefix(name, key+":")] != nil {
			found = append(found, byName[strings.TrimPrefix(name, key+":")])
		}
	}
	if len(found) != 1 {
		return c, fmt.Errorf(`solc's output has %d contracts of that name: register one by its name, or as "path:Name"`, len(found))
	}
	err = json.Unmarshal(found[0], &c)
	return c, err
}

func parseArtifact(name string, data []byte) (a artifact, err error) {
	if len(data) > maxArtifactBytes {
		return a, errors.New("it is over the limit of 64 MiB")
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return a, err
	}
	var file struct {
		compiled
		Contracts map[string]json.RawMessage
	}
	if file.ABI = bytes.TrimSpace(data); !bytes.HasPrefix(file.ABI, []byte("[")) {
		file.ABI = nil
		if err := json.Unmarshal(data, &file); err != nil {
			return a, fmt.Errorf("it is not a JSON ABI or artifact: %w", err)
		}
	}
	if file.ABI == nil && file.Contracts != nil {
		if file.compiled, err = pick(file.Contracts, name); err != nil {
			return a, err
		}
	}
	if !bytes.HasPrefix(file.ABI, []byte("[")) {
		return a, errors.New(`it is neither a list nor an artifact with an "abi" list`)
	}
	defer func() {
		if p := recover(); p != nil { // go-ethereum panics on some malformed types
			err = fmt.Errorf("its ABI is malformed: %v", p)
		}
	}()
	if a.abi, err = abi.JSON(bytes.NewReader(file.ABI)); err != nil {
		return a, fmt.Errorf("its ABI is malformed: %w", err)
	}
	a.bytecode = cmp.Or(file.Bytecode, file.Bin, file.EVM.Bytecode)
	return a, nil
}

func (b bytecode) decode() ([]byte, error) {
	code, err := hex.DecodeString(strings.TrimPrefix(string(b), "0x"))
	switch {
	case strings.Contains(string(b), "__"):
		return nil, errors.New("its bytecode needs libraries to be linked first")
	case err != nil:
		return nil, fmt.Errorf("its bytecode is not hexadecimal: %w", err)
	case len(code) == 0:
		return nil, errors.New(`it has no bytecode, as a plain ABI or an interface has none: register an artifact, or {"abi":[…],"bin":"…"}`)
	}
	return code, nil
}
