// Package positions is a small contract that stands for a lending market, for tests, benchmarks and examples.
package positions

import (
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/crypto"
)

// Artifact is the contract as a compiler would save it. A position's debt is its number, plus the
// number of the block, less what has been repaid. Anyone can repay all of it. The code, in assembly:
//
//	4 CALLDATALOAD DUP1 NUMBER ADD                    ; id owed
//	0 CALLDATALOAD 224 SHR 0x371fd8e6 EQ @repay JUMPI
//	SWAP1 SLOAD SWAP1 SUB 0 MSTORE 32 0 RETURN
//	repay: DUP2 SSTORE 0 0 LOG1 STOP
const Artifact = `{
	"abi": [
		{"type": "function", "name": "debt", "stateMutability": "view", "inputs": [{"name": "id", "type": "uint256"}], "outputs": [{"name": "", "type": "uint256"}]},
		{"type": "function", "name": "repay", "stateMutability": "nonpayable", "inputs": [{"name": "id", "type": "uint256"}], "outputs": []}
	],
	"bytecode": "` + Bytecode + `"
}`

// Bytecode deploys the contract.
const Bytecode = "0x60258060095f395ff3" + "6004358043015f3560e01c63371fd8e614601e57905490035f5260205ff35b81555f5fa100"

// Debt returns the input of a read of a position's debt.
func Debt(id int) []byte { return input("debt(uint256)", id) }

// Repay returns the input of a repayment, which makes one log.
func Repay(id int) []byte { return input("repay(uint256)", id) }

func input(signature string, id int) []byte {
	return append(crypto.Keccak256([]byte(signature))[:4], common.BigToHash(big.NewInt(int64(id))).Bytes()...)
}
