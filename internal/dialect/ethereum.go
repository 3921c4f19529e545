package dialect

import (
	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// Ethereum is the dialect of Ethereum and the chains that share its API.
var Ethereum = &Dialect{
	methods:  ethereumMethods,
	rules:    ethereumRules,
	Identity: "eth_chainId",
	Head:     "eth_blockNumber",
	Header:   "eth_getBlockByNumber",
	Find:     "eth_getTransactionByHash",
}

var (
	plain    = &Method{Access: Read}
	heavy    = &Method{Access: Read, Heavy: true}
	value    = &Method{Access: Read, Null: NullIsFault}
	latest   = &Method{Access: Read, Cheap: true, Null: NullIsFault, Latest: true}
	byBlock  = &Method{Access: Read, Block: 1, Null: NullIsMissing}
	trace    = &Method{Access: Read, Heavy: true, Block: 1, State: true}
	pool     = &Method{Access: PoolRead}
	filter   = &Method{Access: FilterNew, Null: NullIsFault}
	account  = &Method{Access: Read, Cheap: true, Block: 2, State: true, Null: NullIsFault}
	stateAt2 = &Method{Access: Read, Block: 2, State: true, Null: NullIsFault}
	traceAt2 = &Method{Access: Read, Heavy: true, Block: 2, State: true}
)

var ethereumMethods = map[string]*Method{
	"eth_chainId":         value,
	"net_version":         value,
	"net_listening":       plain,
	"net_peerCount":       plain,
	"web3_clientVersion":  plain,
	"web3_sha3":           plain,
	"rpc_modules":         plain,
	"eth_protocolVersion": plain,
	"eth_syncing":         plain,
	"eth_config":          plain,
	"eth_capabilities":    plain,
	"eth_mining":          plain,
	"eth_hashrate":        plain,

	"eth_blockNumber":          {Access: Read, Cheap: true, Null: NullIsFault, Latest: true, Shows: Quantity},
	"eth_gasPrice":             latest,
	"eth_maxPriorityFeePerGas": latest,
	"eth_baseFee":              {Access: Read, Latest: true},
	"eth_blobBaseFee":          {Access: Read, Latest: true},
	"eth_feeHistory":           {Access: Read, Block: 2, Null: NullIsFault},

	"eth_getBalance":          account,
	"eth_getCode":             account,
	"eth_getAccount":          {Access: Read, Block: 2, State: true},
	"eth_getTransactionCount": {Access: Read, Cheap: true, Block: 2, State: true, Null: NullIsFault, Nonce: true},
	"eth_getStorageAt":        {Access: Read, Cheap: true, Block: 3, State: true, Null: NullIsFault},
	"eth_getStorageValues":    stateAt2,
	"eth_getProof":            {Access: Read, Block: 3, State: true, Null: NullIsFault},
	"eth_call":                stateAt2,
	"eth_estimateGas":         stateAt2,
	"eth_createAccessList":    stateAt2,
	"eth_simulateV1":          traceAt2,
	"eth_callMany":            heavy,

	"eth_getBlockByNumber":                       {Access: Read, Block: 1, Null: NullIsMissing, Shows: blockShows},
	"eth_getBlockByHash":                         byBlock,
	"eth_getHeaderByNumber":                      {Access: Read, Block: 1, Null: NullIsMissing, Shows: blockShows},
	"eth_getHeaderByHash":                        byBlock,
	"eth_getBlockReceipts":                       byBlock,
	"eth_getBlockAccessList":                     byBlock,
	"eth_getBlockTransactionCountByHash":         byBlock,
	"eth_getBlockTransactionCountByNumber":       byBlock,
	"eth_getTransactionByBlockHashAndIndex":      byBlock,
	"eth_getTransactionByBlockNumberAndIndex":    byBlock,
	"eth_getRawTransactionByBlockHashAndIndex":   byBlock,
	"eth_getRawTransactionByBlockNumberAndIndex": byBlock,
	"eth_getUncleByBlockHashAndIndex":            byBlock,
	"eth_getUncleByBlockNumberAndIndex":          byBlock,
	"eth_getUncleCountByBlockHash":               byBlock,
	"eth_getUncleCountByBlockNumber":             byBlock,
	"eth_getLogs":                                {Access: Read, Heavy: true, Block: 1, Range: true, Splits: true, Null: NullIsFault},

	"eth_getTransactionByHash":    {Access: Read, Cheap: true, ByHash: true, Null: NullIsMissing, Shows: minedShows},
	"eth_getTransactionReceipt":   {Access: Read, Cheap: true, ByHash: true, Null: NullIsMissing, Shows: minedShows},
	"eth_getRawTransactionByHash": {Access: Read, ByHash: true, Null: NullIsMissing},

	"debug_getRawBlock":             byBlock,
	"debug_getRawHeader":            byBlock,
	"debug_getRawReceipts":          byBlock,
	"debug_getRawTransaction":       plain,
	"debug_storageRangeAt":          heavy,
	"debug_traceTransaction":        heavy,
	"debug_traceBlock":              heavy,
	"debug_traceBlockByHash":        trace,
	"debug_traceBlockByNumber":      trace,
	"debug_traceCall":               traceAt2,
	"debug_traceCallMany":           heavy,
	"trace_block":                   trace,
	"trace_replayBlockTransactions": trace,
	"trace_call":                    {Access: Read, Heavy: true, Block: 3, State: true},
	"trace_callMany":                traceAt2,
	"trace_filter":                  {Access: Read, Heavy: true, Block: 1, Range: true, State: true},
	"trace_get":                     heavy,
	"trace_transaction":             heavy,
	"trace_replayTransaction":       heavy,

	"eth_estimateUserOperationGas": plain,
	"eth_getUserOperationByHash":   plain,
	"eth_getUserOperationReceipt":  plain,
	"eth_supportedEntryPoints":     plain,

	"eth_accounts":            pool,
	"eth_coinbase":            pool,
	"eth_pendingTransactions": pool,
	"txpool_content":          {Access: PoolRead, Heavy: true},
	"txpool_contentFrom":      pool,
	"txpool_inspect":          pool,
	"txpool_status":           pool,

	"eth_newFilter":                   filter,
	"eth_newBlockFilter":              filter,
	"eth_newPendingTransactionFilter": filter,
	"eth_getFilterChanges":            {Access: FilterUse},
	"eth_getFilterLogs":               {Access: FilterUse, Heavy: true},
	"eth_uninstallFilter":             {Access: FilterUse},

	"eth_sendRawTransaction":            {Signed: true},
	"eth_sendRawTransactionConditional": {Signed: true},
	"eth_sendRawTransactionSync":        {Signed: true, Sync: true, Heavy: true, Shows: minedShows},
	"eth_sendTransaction":               {Null: NullIsFault},
}

// blockShows and minedShows pass over pending and preconfirmed results, which have no block hash.
func blockShows(result []byte) (uint64, bool) { return sealedNumber(result, "hash", "number") }
func minedShows(result []byte) (uint64, bool) {
	return sealedNumber(result, "blockHash", "blockNumber")
}

func sealedNumber(result []byte, hash, number string) (uint64, bool) {
	if h, _ := Hash(jsonrpc.Field(result, hash)); h == (common.Hash{}) {
		return 0, false
	}
	return Quantity(jsonrpc.Field(result, number))
}
