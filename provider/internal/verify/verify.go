// Package verify checks an Ethereum result against its request and against
// itself. It sends nothing. docs/integrity.md describes each check.
package verify

import (
	"bytes"
	"fmt"

	"github.com/ethereum/go-ethereum/common"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/jsonrpc"
	"github.com/rpcrotor/rpcrotor/provider/internal/call"
)

// Check is one way in which an endpoint can be wrong.
type Check uint8

// The checks. Those from MissingLogs on need more than one reply, and other packages make them.
const (
	Malformed Check = iota
	WrongBlock
	WrongTransaction
	BlockHash
	Transactions
	Receipts
	ReceiptsRoot
	UnmatchedLogs
	LogOrder
	MissingLogs
	FalseLogs
	MissingHistory
	FalseHead
	Fork
	checkCount
)

var checkNames = [checkCount]string{
	"malformed", "wrong_block", "wrong_transaction", "block_hash", "transactions", "receipts", "receipts_root",
	"unmatched_logs", "log_order", "missing_logs", "false_logs", "missing_history", "false_head", "fork",
}

// String returns the name that statuses, logs and metrics use.
func (c Check) String() string { return checkNames[c] }

// Violation is a check that a result has failed. Its text quotes only numbers and hashes, so it holds no secret.
type Violation struct {
	Check  Check
	Detail string
	// Excusable says that sound nodes of some chains fail the check too. See [Quirks].
	Excusable bool
}

func (v Violation) Error() string {
	return fmt.Sprintf("its reply fails the check %s: %s", v.Check, v.Detail)
}

// Report is what the checks found in one result.
type Report struct {
	Violations []Violation
	// Repaired, if set, is the result without its violations, for use if every endpoint has them.
	Repaired []byte
	// Block is the hash of the block that the result is from, if it names one.
	Block common.Hash
	// Count is the number of a block's transactions, if Counted.
	Count   int
	Counted bool

	passed uint32 // a bit for each excusable check that was made, and held
}

// Passed reports whether an excusable check was made, and held.
func (r *Report) Passed(c Check) bool { return r.passed&(1<<c) != 0 }

func (r *Report) pass(c Check) { r.passed |= 1 << c }

// reject records a violation that nothing excuses.
func (r *Report) reject(c Check, format string, args ...any) {
	r.Violations = append(r.Violations, Violation{Check: c, Detail: fmt.Sprintf(format, args...)})
}

// doubt records an excusable violation.
func (r *Report) doubt(c Check, format string, args ...any) {
	r.Violations = append(r.Violations, Violation{Check: c, Detail: fmt.Sprintf(format, args...), Excusable: true})
}

// Result checks a result that is not null. It also returns the result as a Go value, if it
// has one: decoded, which may be nil, or else what the request's own decoder makes of it.
func Result(r *call.Request, result []byte, decoded any) (Report, any) {
	var report Report
	if decoded == nil && r.Decode != nil {
		if value, err := r.Decode.Read(result); err == nil {
			decoded = value
		} else if r.Validate != nil && r.Validate(result) != nil {
			report.doubt(Malformed, "go-ethereum cannot decode it")
		}
	}
	if !hasShape(r.Method.Shape, result) {
		report.doubt(Malformed, "it is not the kind of value that %s returns", r.Name)
		return report, nil
	}
	switch r.Method.Shape {
	case dialect.ShapeBlock:
		report.checkBlock(r, result, decoded)
	case dialect.ShapeTransaction:
		report.checkTransaction(r, result, decoded)
	case dialect.ShapeReceipt:
		report.checkReceipt(r, result, decoded)
	case dialect.ShapeReceipts:
		decoded = report.checkReceipts(r, result, decoded)
	case dialect.ShapeLogs:
		decoded = report.checkLogs(r, result, decoded)
	}
	if len(report.Violations) == 0 {
		report.pass(Malformed)
	}
	return report, decoded
}

func hasShape(shape dialect.Shape, result []byte) bool {
	switch shape {
	case dialect.ShapeQuantity:
		digits, ok := hexDigits(result)
		return ok && (len(digits) == 1 || len(digits) > 1 && digits[0] != '0')
	case dialect.ShapeData:
		digits, ok := hexDigits(result)
		return ok && len(digits)%2 == 0
	case dialect.ShapeReceipts, dialect.ShapeLogs:
		return result[0] == '['
	}
	return result[0] == '{'
}

func hexDigits(result []byte) (digits []byte, ok bool) {
	rest, ok := bytes.CutPrefix(result, []byte(`"0x`))
	if !ok || string(bytes.TrimLeft(rest, "0123456789abcdefABCDEF")) != `"` {
		return nil, false
	}
	return rest[:len(rest)-1], true
}

// checkPlace verifies that something is from the block that the request named.
func (r *Report) checkPlace(want dialect.Target, number uint64, hash common.Hash) bool {
	switch {
	case want.Hash != (common.Hash{}) && hash != want.Hash:
		r.reject(WrongBlock, "block %s came in place of %s", hash, want.Hash)
	case want.At == dialect.AtNumber && number != want.Number:
		r.reject(WrongBlock, "block %d came in place of %d", number, want.Number)
	default:
		return true
	}
	return false
}

func hashIn(object []byte, member string) common.Hash {
	hash, _ := dialect.Hash(jsonrpc.Field(object, member))
	return hash
}

func numberIn(object []byte, member string) uint64 {
	number, _ := dialect.Quantity(jsonrpc.Field(object, member))
	return number
}
