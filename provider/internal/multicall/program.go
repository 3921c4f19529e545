package multicall

import (
	"encoding/binary"
	"math/big"
	"strings"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// source is the EVM program that runs a pack. A state override puts it at the zero address, which is
// also the sender of a plain eth_call, so each contract sees the same msg.sender as it would alone.
//
// Its input is a zero byte, and then for each read a kind (1 byte), an address (20), a length (3) and that much input.
// It runs each read in a call to itself that ends by reverting, so no read can affect another.
// Its output has for each read a length (4 bytes), and that many bytes: none if the read must be made alone, or
// else a status (1 byte) and the result. It stops early when gas runs low or the output grows large.
//
// A number is pushed, "name:" marks a place, and "@name" pushes that place. A comment shows the stack, top last.
const source = `
	CALLER ADDRESS OR @stop JUMPI               ; to other contracts this is still an empty account
	0 CALLDATALOAD 248 SHR                      ; kind
	DUP1 1 EQ @call JUMPI
	2 EQ @balance JUMPI
	1 0                                         ; in out
next:
	DUP2 CALLDATALOAD 64 SHR 0xffffff AND 24 ADD ; in out size
	DUP1 DUP4 DUP4 CALLDATACOPY
	0 0 DUP3 DUP5 0 0 GAS CALL POP
	DUP3 ADD SWAP2 POP                          ; in out
	RETURNDATASIZE 224 SHL DUP2 MSTORE 4 ADD
	RETURNDATASIZE 0 DUP3 RETURNDATACOPY
	RETURNDATASIZE ADD
	CALLDATASIZE DUP3 LT                        ; in out more
	1000000 GAS GT AND
	0x80000 DUP3 LT AND
	@next JUMPI
	0 RETURN
call:
	24 CALLDATASIZE SUB                         ; kind length
	DUP1 24 0 CALLDATACOPY
	GAS 1 SHR                                   ; kind length allowance
	0 0 DUP4 0 0 1 CALLDATALOAD 96 SHR DUP7 CALL ; kind length allowance status
	SWAP1 DUP1 1 SHR ADD GAS LT @alone JUMPI    ; having used half of its allowance, it might do otherwise with more
	0 MSTORE8
	RETURNDATASIZE 0 1 RETURNDATACOPY
	RETURNDATASIZE 1 ADD 0 REVERT
alone:
	0 0 REVERT
balance:
	1 0 MSTORE8
	1 CALLDATALOAD 96 SHR BALANCE 1 MSTORE
	33 0 REVERT
stop:
	STOP
`

// opcodes has those that source uses. go-ethereum's table would link its whole EVM into every program.
var opcodes = map[string]byte{
	"STOP": 0x00, "ADD": 0x01, "SUB": 0x03, "LT": 0x10, "GT": 0x11, "EQ": 0x14, "AND": 0x16, "OR": 0x17, "SHL": 0x1b, "SHR": 0x1c,
	"ADDRESS": 0x30, "BALANCE": 0x31, "CALLER": 0x33, "CALLDATALOAD": 0x35, "CALLDATASIZE": 0x36, "CALLDATACOPY": 0x37,
	"RETURNDATASIZE": 0x3d, "RETURNDATACOPY": 0x3e, "POP": 0x50, "MSTORE": 0x52, "MSTORE8": 0x53, "JUMPI": 0x57, "GAS": 0x5a,
	"DUP1": 0x80, "DUP2": 0x81, "DUP3": 0x82, "DUP4": 0x83, "DUP5": 0x84, "DUP7": 0x86, "SWAP1": 0x90, "SWAP2": 0x91,
	"CALL": 0xf1, "RETURN": 0xf3, "REVERT": 0xfd,
}

var program = assemble(source)

// assemble takes only programs of under 256 bytes.
func assemble(source string) hexutil.Bytes {
	const jumpdest, push1 = 0x5b, 0x60
	var code []byte
	places, uses := map[string]byte{}, map[int]string{}
	for line := range strings.Lines(source) {
		line, _, _ = strings.Cut(line, ";")
		for word := range strings.FieldsSeq(line) {
			if op, ok := opcodes[word]; ok {
				code = append(code, op)
			} else if name, ok := strings.CutSuffix(word, ":"); ok {
				places[name] = byte(len(code))
				code = append(code, jumpdest)
			} else if name, ok := strings.CutPrefix(word, "@"); ok {
				uses[len(code)+1] = name
				code = append(code, push1, 0)
			} else {
				number, _ := new(big.Int).SetString(word, 0)
				digits := number.FillBytes(make([]byte, max(len(number.Bytes()), 1)))
				code = append(append(code, push1+byte(len(digits)-1)), digits...)
			}
		}
	}
	for at, name := range uses {
		code[at] = places[name]
	}
	return code
}

// encode returns the program's input.
func encode(reads []*call.Request) hexutil.Bytes {
	const callKind, balanceKind = 1, 2
	input := []byte{0}
	for _, r := range reads {
		read, kind := r.Packable, byte(callKind)
		if read.Balance {
			kind = balanceKind
		}
		input = append(input, kind)
		input = append(input, read.Address[:]...)
		input = append(input, binary.BigEndian.AppendUint32(nil, uint32(len(read.Input)))[1:]...)
		input = append(input, read.Input...)
	}
	return input
}

// split cuts the program's output into the parts of up to so many reads. It returns none if it is not such an output.
func split(output []byte, reads int) (parts [][]byte) {
	for len(output) > 0 {
		if len(output) < 4 || len(parts) == reads || uint64(binary.BigEndian.Uint32(output)) > uint64(len(output)-4) {
			return nil
		}
		end := 4 + int(binary.BigEndian.Uint32(output))
		parts, output = append(parts, output[4:end]), output[end:]
	}
	return parts
}

// overrides is the state override that installs the program.
var overrides = map[common.Address]map[string]hexutil.Bytes{{}: {"code": program}}
