package dialect

import (
	"maps"
	"regexp"
	"strconv"
	"time"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
)

// Ethereum is the dialect of Ethereum and the chains that share its API.
var Ethereum = &Dialect{
	Name:    "ethereum",
	methods: ethereumMethods,
	rules:   ethereumRules,
	privileged: regexp.MustCompile(`(?i)^\s*((admin|personal|account|miner|engine|debug|txpool|clique|istanbul|ibft|qbft|raft|les|perm|priv|plugins|parity|signer|secretstore|` +
		`evm|dev|test|testing|anvil|hardhat|ganache|tenderly|wallet|sequencer|opp2p|arbdebug)[_.]|eth_(sign|send(unsigned)?transaction|resend|submit|decrypt))`),

	Identity: Query[string]{"eth_chainId", "[]", func(result []byte) (string, bool) {
		id, _ := Quantity(result)
		return strconv.FormatUint(id, 10), id != 0
	}},
	Head: Query[uint64]{"eth_blockNumber", "[]", Quantity},
	HeadTime: func(uint64) Query[time.Time] {
		return Query[time.Time]{"eth_getBlockByNumber", `["latest",false]`, func(result []byte) (time.Time, bool) {
			return unixTime(Quantity(jsonrpc.Field(result, "timestamp")))
		}}
	},
	Find: func(id string) []Query[bool] {
		hash, ok := Hash(quoted(id))
		if !ok {
			return nil
		}
		return []Query[bool]{{"eth_getTransactionByHash", `["` + hash.Hex() + `"]`, func(result []byte) (found, ok bool) {
			return hashID(jsonrpc.Field(result, "hash")) == hash.Hex(), true
		}}}
	},
	Header: "eth_getBlockByNumber",
}

func hashID(value []byte) string {
	if hash, _ := Hash(value); hash != (common.Hash{}) {
		return hash.Hex()
	}
	return ""
}

var (
	plain     = &Method{Access: Read}
	heavy     = &Method{Access: Read, Heavy: true}
	value     = &Method{Access: Read, Tiny: true, Null: NullIsFault}
	latest    = &Method{Access: Read, Cheap: true, Null: NullIsFault, Latest: true}
	byBlock   = &Method{Access: Read, Block: 1, Null: NullIsMissing}
	trace     = &Method{Access: Read, Heavy: true, Block: 1, State: true}
	pool      = &Method{Access: PoolRead}
	filter    = &Method{Access: FilterNew, Null: NullIsFault}
	price     = &Method{Access: Read, Cheap: true, Null: NullIsFault, Latest: true, Shape: ShapeQuantity}
	txInBlock = &Method{Access: Read, Block: 1, Null: NullIsMissing, Shape: ShapeTransaction}
	block     = &Method{Access: Read, Block: 1, Null: NullIsMissing, Shape: ShapeBlock}
	blockAt   = &Method{Access: Read, Block: 1, Null: NullIsMissing, Shape: ShapeBlock, Shows: blockShows}
	stateAt2  = &Method{Access: Read, Block: 2, State: true, Null: NullIsFault}
	send      = &Method{Tiny: true, Write: &Writing{Signed: ethereumSigned, Names: hashID, Result: quoted}}
	traceAt2  = &Method{Access: Read, Heavy: true, Block: 2, State: true}
)

var ethereumMethods = func() map[string]*Method {
	methods := table(extensionReads)
	maps.Copy(methods, standardMethods)
	return methods
}()

var standardMethods = map[string]*Method{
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

	"eth_blockNumber":          {Access: Read, Cheap: true, Null: NullIsFault, Latest: true, Shape: ShapeQuantity, Shows: Quantity},
	"eth_gasPrice":             price,
	"eth_maxPriorityFeePerGas": price,
	"eth_baseFee":              {Access: Read, Latest: true},
	"eth_blobBaseFee":          {Access: Read, Latest: true},
	"eth_feeHistory":           {Access: Read, Block: 2, Null: NullIsFault},

	"eth_getBalance":          {Access: Read, Cheap: true, Block: 2, State: true, Null: NullIsFault, Shape: ShapeQuantity},
	"eth_getCode":             {Access: Read, Cheap: true, Block: 2, State: true, Null: NullIsFault, Shape: ShapeData},
	"eth_getAccount":          {Access: Read, Block: 2, State: true},
	"eth_getTransactionCount": {Access: Read, Cheap: true, Block: 2, State: true, Null: NullIsFault, Shape: ShapeQuantity, Nonce: true},
	"eth_getStorageAt":        {Access: Read, Tiny: true, Cheap: true, Block: 3, State: true, Null: NullIsFault, Shape: ShapeData},
	"eth_getStorageValues":    stateAt2,
	"eth_getProof":            {Access: Read, Block: 3, State: true, Null: NullIsFault},
	"eth_call":                {Access: Read, Runs: true, Message: true, Block: 2, State: true, Null: NullIsFault, Shape: ShapeData},
	"eth_estimateGas":         {Access: Read, Message: true, Block: 2, State: true, Null: NullIsFault, Shape: ShapeQuantity},
	"eth_createAccessList":    {Access: Read, Message: true, Block: 2, State: true, Null: NullIsFault},
	"eth_simulateV1":          traceAt2,
	"eth_callMany":            heavy,

	"eth_getBlockByNumber":                       blockAt,
	"eth_getBlockByHash":                         block,
	"eth_getHeaderByNumber":                      blockAt,
	"eth_getHeaderByHash":                        block,
	"eth_getBlockReceipts":                       {Access: Read, Block: 1, Null: NullIsMissing, Shape: ShapeReceipts},
	"eth_getBlockAccessList":                     byBlock,
	"eth_getBlockTransactionCountByHash":         byBlock,
	"eth_getBlockTransactionCountByNumber":       byBlock,
	"eth_getTransactionByBlockHashAndIndex":      txInBlock,
	"eth_getTransactionByBlockNumberAndIndex":    txInBlock,
	"eth_getRawTransactionByBlockHashAndIndex":   byBlock,
	"eth_getRawTransactionByBlockNumberAndIndex": byBlock,
	"eth_getUncleByBlockHashAndIndex":            byBlock,
	"eth_getUncleByBlockNumberAndIndex":          byBlock,
	"eth_getUncleCountByBlockHash":               byBlock,
	"eth_getUncleCountByBlockNumber":             byBlock,
	"eth_getLogs":                                {Access: Read, Heavy: true, Block: 1, Range: true, Splits: true, Null: NullIsFault, Shape: ShapeLogs},

	"eth_getTransactionByHash":    {Access: Read, Cheap: true, ByHash: true, Null: NullIsMissing, Shape: ShapeTransaction, Shows: minedShows},
	"eth_getTransactionReceipt":   {Access: Read, Cheap: true, ByHash: true, Null: NullIsMissing, Shape: ShapeReceipt, Shows: minedShows},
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

	"eth_sendRawTransaction":            send,
	"eth_sendRawTransactionConditional": send,
	"eth_sendRawTransactionSync":        {Heavy: true, Shows: minedShows, Write: &Writing{Signed: ethereumSigned, Names: receiptNames}},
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

func receiptNames(result []byte) string { return hashID(jsonrpc.Field(result, "transactionHash")) }
