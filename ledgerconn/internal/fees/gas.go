package fees

import "github.com/ethereum/go-ethereum/params"

// Pad adds a fifth to a gas estimate, for state that changes before the
// transaction is mined. It stays within the limits of one transaction and of a
// block, unless the estimate itself is over them. A blockLimit of 0 is unknown.
func Pad(estimate, blockLimit uint64) uint64 {
	if estimate <= params.TxGas {
		return estimate
	}
	padded := estimate + estimate/5
	if estimate <= params.MaxTxGas {
		padded = min(padded, params.MaxTxGas)
	}
	if blockLimit > 0 {
		// A block's limit can fall by a 1,024th in each block.
		padded = min(padded, blockLimit-blockLimit/128)
	}
	return max(padded, estimate)
}
