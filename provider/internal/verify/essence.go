package verify

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"encoding/json/jsontext"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
)

// The members of blocks, transactions, receipts and logs that the chain decides. Vendors add
// others, such as totalDifficulty and blockTimestamp, and leave out some that can be derived.
var essential = strings.Fields(`
	hash parentHash sha3Uncles miner stateRoot transactionsRoot receiptsRoot logsBloom number gasLimit gasUsed timestamp extraData
	difficulty mixHash baseFeePerGas withdrawalsRoot excessBlobGas parentBeaconBlockRoot requestsHash transactions uncles withdrawals
	index validatorIndex amount blockHash blockNumber transactionHash transactionIndex from to nonce gas value input r s
	maxFeePerGas maxPriorityFeePerGas status cumulativeGasUsed contractAddress logs address topics data logIndex`)

// Essence returns the same text for two results that say the same about the chain.
func Essence(shape dialect.Shape, result []byte) string {
	var value any
	if shape >= dialect.ShapeBlock && json.Unmarshal(result, &value) == nil {
		encoded, _ := json.Marshal(keepEssential(value)) // it came from JSON
		return strings.ToLower(string(encoded))
	}
	canonical := jsontext.Value(slices.Clone(result))
	_ = canonical.Canonicalize() // on failure it is compared as it came
	return string(canonical)
}

func keepEssential(value any) any {
	switch value := value.(type) {
	case []any:
		for i := range value {
			value[i] = keepEssential(value[i])
		}
	case map[string]any:
		maps.DeleteFunc(value, func(name string, member any) bool {
			list, isList := member.([]any)
			return member == nil || isList && len(list) == 0 || !slices.Contains(essential, name)
		})
		for name, member := range value {
			value[name] = keepEssential(member)
		}
	}
	return value
}
