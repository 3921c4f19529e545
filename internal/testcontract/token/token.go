// Package token is the transfers of an ERC-20 token, for tests and examples.
package token

// Artifact is the contract as a compiler would save it. Whoever deploys it gets 2^100
// units. An account's balance is in the slot that its address names. The code, in assembly:
//
//	0 CALLDATALOAD 224 SHR 0xa9059cbb EQ @transfer JUMPI
//	4 CALLDATALOAD SLOAD 0 MSTORE 32 0 RETURN
//	transfer: 36 CALLDATALOAD DUP1 CALLER SLOAD DUP2 DUP2 LT @fail JUMPI
//	SUB CALLER SSTORE DUP1 4 CALLDATALOAD SLOAD ADD 4 CALLDATALOAD SSTORE
//	0 MSTORE 4 CALLDATALOAD CALLER topic 32 0 LOG3 1 0 MSTORE 32 0 RETURN
//	fail: 0 0 REVERT
const Artifact = `{
	"abi": [
		{"type": "function", "name": "balanceOf", "stateMutability": "view", "inputs": [{"name": "owner", "type": "address"}], "outputs": [{"name": "", "type": "uint256"}]},
		{"type": "function", "name": "transfer", "stateMutability": "nonpayable", "inputs": [{"name": "to", "type": "address"}, {"name": "value", "type": "uint256"}], "outputs": [{"name": "", "type": "bool"}]},
		{"type": "event", "name": "Transfer", "inputs": [{"name": "from", "type": "address", "indexed": true}, {"name": "to", "type": "address", "indexed": true}, {"name": "value", "type": "uint256"}]}
	],
	"bytecode": "0x600160641b335560698060105f395ff35f3560e01c63a9059cbb14601857600435545f5260205ff35b602435803354818110606557033355806004355401600435555f52600435337fddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef60205fa360015f5260205ff35b5f5ffd"
}`
