package dialect

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mr-tron/base58"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// Solana is the dialect of Agave and the nodes that share its API. Its blocks are slots, and its head is the confirmed one.
var Solana = &Dialect{
	Name: "solana",
	methods: table(map[*Method]string{
		value: "getGenesisHash getVersion getIdentity getEpochSchedule getInflationGovernor getMinimumBalanceForRentExemption",
		plain: "getHealth getClusterNodes getHighestSnapshotSlot getFirstAvailableBlock minimumLedgerSlot getMaxRetransmitSlot getMaxShredInsertSlot " +
			"getBlockCommitment getBlocks getBlocksWithLimit getInflationRate getLeaderSchedule getSlotLeaders getRecentPerformanceSamples",
		heavy: "getInflationReward " +
			// The Digital Asset Standard, and vendors' fee estimates.
			"getAsset getAssets getAssetBatch getAssetProof getAssetProofs getAssetProofBatch getAssetsByAuthority getAssetsByCreator getAssetsByGroup " +
			"getAssetsByOwner searchAssets getSignaturesForAsset getAssetSignatures getTokenAccounts getNftEditions getPriorityFeeEstimate",
		latest: "getSlot getBlockHeight getBalance getLatestBlockhash isBlockhashValid getTokenAccountBalance",
		{Access: Read, Latest: true, Null: NullIsFault}: "getAccountInfo getMultipleAccounts getEpochInfo getFeeForMessage getRecentPrioritizationFees getSlotLeader " +
			"getStakeMinimumDelegation getTokenSupply getTransactionCount getSignatureStatuses simulateTransaction",
		{Access: Read, Latest: true, Null: NullIsFault, Heavy: true}: "getProgramAccounts getSignaturesForAddress getSupply getLargestAccounts getBlockProduction " +
			"getTokenAccountsByOwner getTokenAccountsByDelegate getTokenLargestAccounts getVoteAccounts",
		{Access: Read, Block: 1, Decimal: true, Null: NullIsMissing, Heavy: true}:      "getBlock",
		{Access: Read, Block: 1, Decimal: true, Null: NullIsMissing}:                   "getBlockTime",
		{Access: Read, ByHash: true, Null: NullIsMissing}:                              "getTransaction",
		{Write: &Writing{Signed: solanaSigned, Names: jsonrpc.String, Result: quoted}}: "sendTransaction",
		{Null: NullIsFault}: "requestAirdrop",
	}),
	rules: slices.Concat([]rule{
		// A preflight's data holds the program's logs, which can say anything.
		{class: rotation.AlreadyKnown, words: words(`already been processed`), only: func(f Failure, _ string) bool {
			return strings.HasSuffix(f.Error.Message, "This transaction has already been processed")
		}},
		{class: rotation.Answer, words: words(`transaction simulation failed`, `(signature|precompile) verification`, `transaction version`, `invalid param`, `(failed to deserialize|invalid transaction)`)},
		{class: rotation.Behind, words: words(`node is (behind|unhealthy)`, `minimum context slot`, `block (status )?not (yet )?available`)},
		{class: rotation.Pruned, words: words(`cleaned up`, `history is not available`)},
		{class: rotation.Missing, words: words(`slot \d+ was skipped`, `no snapshot`)},
		{class: rotation.Unsupported, words: words(`secondary indexes`)},
	}, vendorRules, []rule{
		// Vendors use these codes for their own ends, so their words come first.
		{class: rotation.Answer, codes: []int{-32013, -32017, -32018}},
	}),
	privileged: regexp.MustCompile(`(?i)^(exit|validatorExit|set[A-Z].*)$`),

	Identity: Query[string]{"getGenesisHash", "[]", func(result []byte) (string, bool) {
		hash := jsonrpc.String(result)
		return hash, len(hash) >= 32 && len(hash) <= 44
	}},
	Head: Query[uint64]{"getSlot", `[{"commitment":"confirmed"}]`, Decimal},
	HeadTime: func(slot uint64) Query[time.Time] {
		return Query[time.Time]{"getBlockTime", fmt.Sprintf("[%d]", slot), func(result []byte) (time.Time, bool) { return unixTime(Decimal(result)) }}
	},
	Find: func(id string) []Query[bool] {
		if signature, err := base58.Decode(id[:min(len(id), 100)]); err != nil || len(signature) != signatureSize {
			return nil
		}
		found := func(result []byte) (found, ok bool) {
			status := jsonrpc.Param(jsonrpc.Field(result, "value"), 0)
			return jsonrpc.Field(status, "slot") != nil, status != nil
		}
		// A node that keeps no history refuses the second, and still knows its recent transactions.
		return []Query[bool]{
			{"getSignatureStatuses", `[["` + id + `"]]`, found},
			{"getSignatureStatuses", `[["` + id + `"],{"searchTransactionHistory":true}]`, found},
		}
	},
}

const signatureSize = 64

// solanaSigned names a transaction by its first signature.
func solanaSigned(params []byte) *Signed {
	const longest = 8 << 10 // twice what a node takes, and base58 is quadratic
	text, decode := jsonrpc.String(jsonrpc.Param(params, 0)), base58.Decode
	if jsonrpc.String(jsonrpc.Field(jsonrpc.Param(params, 1), "encoding")) == "base64" {
		decode = base64.StdEncoding.DecodeString
	}
	if len(text) > longest {
		return nil
	}
	raw, err := decode(text)
	if err != nil || len(raw) <= signatureSize {
		return nil
	}
	// Version 1 has its signatures last, and their count second. The others start with both.
	at := 1
	if raw[0] == 0x81 {
		at = len(raw) - signatureSize*int(raw[1])
	}
	if raw[0] == 0 || raw[0] > 0x81 || raw[0] == 0x80 || at < 1 || at > len(raw)-signatureSize || bytes.Equal(raw[at:][:signatureSize], make([]byte, signatureSize)) {
		return nil
	}
	return &Signed{ID: base58.Encode(raw[at:][:signatureSize])}
}
