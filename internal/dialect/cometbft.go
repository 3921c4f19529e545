package dialect

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"encoding/json/v2"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/rotation"
)

// CometBFT is the dialect of Cosmos chains' consensus nodes. Parameters come by name or by position.
var CometBFT = &Dialect{
	Name: "cometbft",
	methods: table(map[*Method]string{
		value: "health genesis_chunked blockchain block_by_hash header_by_hash tx",
		heavy: "genesis",
		pool:  "net_info consensus_state dump_consensus_state unconfirmed_tx unconfirmed_txs num_unconfirmed_txs",
		{Access: Read, Latest: true, Null: NullIsFault, Shows: statusShows}:                                            "status",
		{Access: Read, Latest: true, Null: NullIsFault}:                                                                "abci_info",
		{Access: Read, Latest: true, Null: NullIsFault, Heavy: true}:                                                   "tx_search block_search",
		{Access: Read, Block: 1, Named: "height", Decimal: true, Null: NullIsFault}:                                    "block block_results commit header validators consensus_params",
		{Access: Read, Block: 3, Named: "height", Decimal: true, Null: NullIsFault, State: true, Failure: lacksHeight}: "abci_query",
		// It moves the application's sequence numbers on, as a broadcast does.
		{Null: NullIsFault}: "check_tx broadcast_evidence",
		{Write: &Writing{Signed: cometSigned, Names: cometNames, Refusal: checkTxRefusal, Result: func(id string) []byte {
			return []byte(`{"code":0,"data":"","log":"","codespace":"","hash":"` + id + `"}`)
		}}}: "broadcast_tx_sync broadcast_tx_async",
		{Heavy: true, Write: &Writing{Signed: cometSigned, Names: cometNames, Refusal: func(result []byte) *jsonrpc.Error {
			return checkTxRefusal(jsonrpc.Field(result, "check_tx"))
		}}}: "broadcast_tx_commit",
	}),
	// A node gives every error as "Internal error", with its own words as data.
	rules: slices.Concat([]rule{
		// Its cache also holds transactions that it refused, and a sequence may have been used by this very one.
		{class: rotation.AlreadyKnown, doubt: true, words: words(`already exists in cache`, `already in mempool`)},
		{class: rotation.Answer, doubt: true, words: words(`sequence mismatch`, `incorrect account sequence`)},
		{class: rotation.Missing, words: words(`tx \([0-9a-f ]+\) not found`)},
		{class: rotation.Behind, words: words(`current blockchain height`, `could not find results for height`, `catching up`, `height in the future`, `wait for first block`)},
		{class: rotation.Pruned, words: words(`lowest height is`, `not persisting`, `failed to load state at height`, `version does not exist`)},
		{class: rotation.Unsupported, words: words(`indexing is disabled`)},
		{class: rotation.TooLarge, words: words(`batch request exceeds`, `genesis response is large`)},
		{class: rotation.Answer, words: words(
			`mempool is (full|still rechecking)`, `tx too large`, `tx pre check`, `height must be greater`, `heights must be`, `min height`,
			`page should be within`, `expected order by`, `maximum query length`, `error converting json params`,
		)},
	}, vendorRules),
	privileged: regexp.MustCompile(`(?i)^(dial_|unsafe_)`),

	Identity: Query[string]{"status", "{}", func(result []byte) (string, bool) {
		network := jsonrpc.String(jsonrpc.Field(jsonrpc.Field(result, "node_info"), "network"))
		return network, network != ""
	}},
	Head: Query[uint64]{"status", "{}", statusShows},
	HeadTime: func(uint64) Query[time.Time] {
		return Query[time.Time]{"status", "{}", func(result []byte) (time.Time, bool) {
			at, err := time.Parse(time.RFC3339Nano, jsonrpc.String(jsonrpc.Field(jsonrpc.Field(result, "sync_info"), "latest_block_time")))
			return at, err == nil
		}}
	},
	Find: func(id string) []Query[bool] {
		hash, err := hex.DecodeString(strings.TrimPrefix(id, "0x"))
		id = fmt.Sprintf("%X", hash)
		if err != nil || len(hash) != sha256.Size {
			return nil
		}
		// The first knows only what is in a block, and the second shows only the start of the pool.
		return []Query[bool]{
			{"tx", `{"hash":"` + base64.StdEncoding.EncodeToString(hash) + `","prove":false}`, func(result []byte) (found, ok bool) { return cometNames(result) == id, true }},
			{"unconfirmed_txs", `{"limit":"100"}`, func(result []byte) (found, ok bool) {
				var txs [][]byte
				err := json.Unmarshal(jsonrpc.Field(result, "txs"), &txs)
				return slices.ContainsFunc(txs, func(tx []byte) bool { return cometID(tx) == id }), err == nil
			}},
		}
	},
}

func statusShows(result []byte) (uint64, bool) {
	return Decimal(jsonrpc.Field(jsonrpc.Field(result, "sync_info"), "latest_block_height"))
}

var noState = words(`height in the future`, `wait for first block`, `failed to load state at height`, `version does not exist`)

// lacksHeight finds the Cosmos SDK's report that this node has no state at the height.
// Its codes also stand for requests that no node would serve, so the words decide.
func lacksHeight(result []byte) *jsonrpc.Error {
	response := jsonrpc.Field(result, "response")
	code, _ := Decimal(jsonrpc.Field(response, "code"))
	if code == 0 {
		return nil
	}
	log := jsonrpc.String(jsonrpc.Field(response, "log"))
	if jsonrpc.String(jsonrpc.Field(response, "codespace")) != "sdk" || !noState.MatchString(normalize(clip(log))) {
		return nil
	}
	return &jsonrpc.Error{Code: int(code), Message: log}
}

func cometID(tx []byte) string { return fmt.Sprintf("%X", sha256.Sum256(withoutBlobs(tx))) }

// withoutBlobs returns the transaction inside one of Celestia's BlobTx messages, by which that is named, or else tx.
func withoutBlobs(tx []byte) []byte {
	const txField, typeField = 1, 3
	fields := map[protowire.Number][]byte{}
	for rest := tx; len(rest) > 0; {
		number, kind, size := protowire.ConsumeTag(rest)
		if size < 0 || kind != protowire.BytesType || number > typeField {
			return tx
		}
		content, length := protowire.ConsumeBytes(rest[size:])
		if length < 0 {
			return tx
		}
		fields[number] = content
		rest = rest[size+length:]
	}
	if string(fields[typeField]) != "BLOB" {
		return tx
	}
	return fields[txField]
}

func cometNames(result []byte) string {
	return strings.ToUpper(jsonrpc.String(jsonrpc.Field(result, "hash")))
}

func cometSigned(params []byte) *Signed {
	tx, err := base64.StdEncoding.DecodeString(jsonrpc.String(param(params, 1, "tx")))
	if err != nil || len(tx) == 0 {
		return nil
	}
	return &Signed{ID: cometID(tx)}
}

// checkTxRefusal reads the application's refusal, which comes as a result.
func checkTxRefusal(result []byte) *jsonrpc.Error {
	code, _ := Decimal(jsonrpc.Field(result, "code"))
	if code == 0 {
		return nil
	}
	message := jsonrpc.String(jsonrpc.Field(result, "log"))
	if code == 19 && jsonrpc.String(jsonrpc.Field(result, "codespace")) == "sdk" { // which comes with no log
		message = "tx already in mempool"
	}
	return &jsonrpc.Error{Code: int(code), Message: fmt.Sprintf("CheckTx gave code %d: %s", code, message), Data: result}
}
