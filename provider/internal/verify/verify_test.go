package verify

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/core/types"
	gethtrie "github.com/ethereum/go-ethereum/trie"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/sample"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

type values [][]byte

func (v values) Len() int                           { return len(v) }
func (v values) EncodeIndex(i int, w *bytes.Buffer) { w.Write(v[i]) }

func TestRootsAreThoseOfGoEthereum(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, length := range []int{0, 1, 2, 3, 15, 16, 17, 127, 128, 129, 130, 255, 256, 257, 1000, 66_000} {
		for _, longest := range []int{1, 40, 300} { // a node of under 32 bytes is not hashed
			list := make(values, length)
			for i := range list {
				list[i] = bytes.Repeat([]byte{byte(random.Uint32())}, 1+random.IntN(longest))
			}
			what := fmt.Sprintf("root of %d values of up to %d bytes", length, longest)
			expect.Equal(t, what, rootOf(length, list.EncodeIndex), types.DeriveSha(list, gethtrie.NewStackTrie(nil)))
		}
	}
}

func failedChecks(method, params string, result []byte) string {
	report, _ := Result(call.NewRequest(dialect.Ethereum, method, []byte(params)), result, nil)
	var checks []string
	for _, v := range report.Violations {
		checks = append(checks, v.Check.String())
	}
	return fmt.Sprint(checks)
}

func TestResultsAreHeldAgainstTheirRequests(t *testing.T) {
	source := sample.New(1, 7)
	whole := source.Whole(5)
	block, receipt, logs := sample.JSON(whole.Block), sample.JSON(whole.Receipts[0]), source.Logs(3)
	hash, other := `"`+source.Hash.Hex()+`"`, fmt.Sprintf(`"%#064x"`, 1)
	for _, c := range []struct {
		method, params string
		result         []byte
		want           string
	}{
		{"eth_getBlockByNumber", `["0x7",true]`, block, "[]"},
		{"eth_getBlockByNumber", `["0x8",true]`, block, "[wrong_block]"},
		{"eth_getBlockByHash", `[` + hash + `,true]`, block, "[]"},
		{"eth_getBlockByHash", `[` + other + `,true]`, block, "[wrong_block]"},
		{"eth_getBlockByNumber", `["0x7",true]`, bytes.Replace(block, []byte(`"gasLimit":"0x`), []byte(`"gasLimit":"0x1`), 1), "[block_hash]"},
		{"eth_getBlockByNumber", `["0x7",true]`, bytes.Replace(block, []byte(`"gas":"0x`), []byte(`"gas":"0x1`), 1), "[transactions]"},
		{"eth_getBlockReceipts", `["0x7"]`, sample.JSON(whole.Receipts), "[]"},
		{"eth_getBlockReceipts", `["0x7"]`, sample.JSON(whole.Receipts[1:]), "[receipts]"},
		{"eth_getTransactionReceipt", fmt.Sprintf(`["%s"]`, whole.Receipts[0]["transactionHash"]), receipt, "[]"},
		{"eth_getTransactionReceipt", `[` + other + `]`, receipt, "[wrong_transaction]"},
		{"eth_getTransactionByHash", `[` + other + `]`, []byte(`{"hash":` + hash + `}`), "[wrong_transaction]"},
		{"eth_getLogs", `[{"fromBlock":"0x7","toBlock":"0x9"}]`, sample.JSON(logs), "[]"},
		{"eth_getLogs", `[{"fromBlock":"0x8","toBlock":"0x9"}]`, sample.JSON(logs), "[wrong_block]"},
		{"eth_getLogs", `[{"fromBlock":"0x1","toBlock":"0x6"}]`, sample.JSON(logs), "[wrong_block]"},
		{"eth_getLogs", `[{"blockHash":` + other + `}]`, sample.JSON(logs), "[wrong_block]"},
		{"eth_getLogs", fmt.Sprintf(`[{"address":"%s"}]`, logs[0].Address), sample.JSON(logs), "[unmatched_logs]"},
		{"eth_getLogs", `[{"topics":[` + other + `]}]`, sample.JSON(logs), "[unmatched_logs]"},
		{"eth_getLogs", `[{}]`, sample.JSON(append(logs, logs[2])), "[log_order]"},
		{"eth_getLogs", `[{}]`, []byte(`"0x"`), "[malformed]"},
		{"eth_getBalance", `[]`, []byte(`"0x"`), "[malformed]"},
		{"eth_call", `[]`, []byte(`"0x123"`), "[malformed]"},
	} {
		expect.Equal(t, fmt.Sprint("checks failed for ", c.method, c.params), failedChecks(c.method, c.params, c.result), c.want)
	}
}

func TestAViolationIsAQuirkOnlyIfEnoughEndpointsShareIt(t *testing.T) {
	r := call.NewRequest(dialect.Ethereum, "eth_getBlockByNumber", []byte(`["0x7",false]`))
	v, report := Violation{Check: BlockHash, Excusable: true}, new(Report)
	q := NewQuirks()
	expect.Equal(t, "a quirk after one endpoint of two", q.Failed(r, report, v, "a", 2), false)
	expect.Equal(t, "a quirk after the same endpoint again", q.Failed(r, report, v, "a", 2), false)
	expect.Equal(t, "endpoints at fault once another passes", len(q.Passed(r, report)), 1)

	q.Failed(r, report, v, "a", 2)
	expect.Equal(t, "a quirk after both endpoints", q.Failed(r, report, v, "b", 2), true)
	expect.Equal(t, "waived", q.Waived(dialect.ShapeBlock, BlockHash), true)
	report.pass(BlockHash)
	expect.Equal(t, "endpoints at fault for a quirk", len(q.Passed(r, report)), 0)
	expect.Equal(t, "waived after a reply has passed", q.Waived(dialect.ShapeBlock, BlockHash), false)
}

// A list that has been repaired must pass the checks that it can be repaired for.
func FuzzResult(f *testing.F) {
	methods := []string{"eth_getLogs", "eth_getBlockByNumber", "eth_getBlockReceipts", "eth_getTransactionReceipt", "eth_getTransactionByHash"}
	source := sample.New(1, 7)
	whole := source.Whole(2)
	for i, result := range []any{source.Logs(2), whole.Block, whole.Receipts, whole.Receipts[0], source.Transaction(2, 0)} {
		f.Add(uint8(i), `[{"fromBlock":"0x7","address":[],"topics":[null,[]]}]`, sample.JSON(result))
	}
	f.Fuzz(func(t *testing.T, method uint8, params string, result []byte) {
		result = bytes.TrimSpace(result)
		if !json.Valid(result) || !json.Valid([]byte(params)) {
			return
		}
		r := call.NewRequest(dialect.Ethereum, methods[int(method)%len(methods)], []byte(params))
		report, _ := Result(r, result, nil)
		if report.Repaired != nil && strings.Contains(failedChecks(r.Name, params, report.Repaired), "unmatched_logs") {
			t.Errorf("the repaired list still has a log that was not asked for: %s", report.Repaired)
		}
	})
}
