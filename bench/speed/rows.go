package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/accounts/abi/bind/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"
)

// eth is what both clients have.
type eth interface {
	bind.ContractBackend
	ethereum.ChainStateReader
	BlockByNumber(context.Context, *big.Int) (*types.Block, error)
	BlockReceipts(context.Context, rpc.BlockNumberOrHash) ([]*types.Receipt, error)
	TransactionReceipt(context.Context, common.Hash) (*types.Receipt, error)
}

type caller interface {
	CallContext(ctx context.Context, result any, method string, args ...any) error
	BatchCallContext(context.Context, []rpc.BatchElem) error
}

// side is one of the two clients, with its way to do what the dispatchers do.
type side struct {
	eth
	caller
	balance func(context.Context, common.Address) (*big.Int, error)
	read    func(context.Context, *big.Int) (*big.Int, error)
}

// job makes the ith call of a row, and checks the answer against it.
type job func(ctx context.Context, s *side, i uint64) error

type row struct {
	name    string
	server  string // a path of the server that answers from memory, or "geth"
	callers int
	burst   bool    // the callers start together, and make one call each
	target  float64 // the least ratio
	job     job
}

const (
	// noise is the least ratio that counts as "no slower".
	noise = 0.95
	// lone is the target of a plain read with one caller, against a server that answers in microseconds.
	lone = 0.85
	// none marks a row that is only reported. Each does work that ethclient leaves
	// out, which shows against such a server, and not across a network.
	none = 0
)

var rows = []row{
	{"FilterLogs, 5,000 logs", "/", 1, false, 8, logs(1)},
	{"BlockByNumber, 240 transactions", "/", 1, false, 8, block(1)},
	{"BlockReceipts, 240 receipts", "/", 1, false, 8, receipts(1)},
	{"BalanceAt, 256 callers", "/", 256, false, 5, balance},
	{"BalanceAt, one caller", "/", 1, false, lone, balance},

	{"FilterLogs, 50,000 logs", "/large", 1, false, noise, logs(10)},
	{"BlockByNumber, 2,400 transactions", "/large", 1, false, noise, block(10)},
	{"BlockReceipts, 2,400 receipts", "/large", 1, false, noise, receipts(10)},
	{"FilterLogs, 5,000 logs, gzip", "/gzip", 1, false, noise, logsToHead},
	{"CallContext, 5,000 logs, raw", "/", 1, false, noise, raw},
	{"CallContract, one caller", "/", 1, false, lone, call},
	{"CallContract, 256 callers", "/", 256, false, noise, call},
	{"CallContract that reverts, one caller", "/", 1, false, none, revert},
	{"CallContract that reverts, 256 callers", "/", 256, false, noise, revert},
	{"SendTransaction, one caller", "/", 1, false, none, send},
	{"SendTransaction, 256 callers", "/", 256, false, none, send},
	{"SendTransaction at 20 ms", "/slow", 1, false, noise, send},
	{"HeaderByNumber", "/", 1, false, noise, header},
	{"TransactionReceipt, one caller", "/", 1, false, noise, receipt},
	{"TransactionReceipt, 256 callers", "/", 256, false, noise, receipt},
	{"BatchCallContext, 100 balances", "/", 1, false, noise, batch},
	{"BalanceAt, a burst of 256 at 20 ms", "/slow", 256, true, noise, balance},
	{"Ledger.Balance, one caller", "/", 1, false, none, ledgerBalance},
	{"Ledger.Balance, 256 callers", "/", 256, false, noise, ledgerBalance},
	{"Contract.Read, one caller", "/", 1, false, none, contractRead},
	{"Contract.Read, 256 callers", "/", 256, false, noise, contractRead},
	{"geth: BalanceAt, one caller", "geth", 1, false, lone, realBalance},
	{"geth: BalanceAt, 256 callers", "geth", 256, false, noise, realBalance},
	{"geth: CallContract, 256 callers", "geth", 256, false, noise, realCall},
	{"geth: BlockByNumber, 240 transfers", "geth", 1, false, noise, realTransfers},
}

var errWrong = errors.New("the answer is not that of its call")

func expect(err error, right func() bool) error {
	if err == nil && !right() {
		return errWrong
	}
	return err
}

func blockOf(i uint64) *big.Int { return new(big.Int).SetUint64(firstBlock + i) }

func logs(scale int) job {
	return func(ctx context.Context, s *side, i uint64) error {
		logs, err := s.FilterLogs(ctx, ethereum.FilterQuery{FromBlock: blockOf(i), ToBlock: blockOf(i)})
		return expect(err, func() bool {
			return len(logs) == logCount*scale && logs[0].BlockNumber == firstBlock+i && logs[len(logs)-1].Index == uint(len(logs)-1)
		})
	}
}

func logsToHead(ctx context.Context, s *side, i uint64) error {
	logs, err := s.FilterLogs(ctx, ethereum.FilterQuery{FromBlock: blockOf(i), ToBlock: big.NewInt(head)})
	return expect(err, func() bool { return len(logs) == logCount && logs[0].BlockNumber == head })
}

func raw(ctx context.Context, s *side, i uint64) error {
	var result json.RawMessage
	number := hexutil.EncodeBig(blockOf(i))
	err := s.CallContext(ctx, &result, "eth_getLogs", map[string]string{"fromBlock": number, "toBlock": number})
	return expect(err, func() bool { return len(result) > 1e6 && bytes.Contains(result[:2000], []byte(number)) })
}

func block(scale int) job {
	return func(ctx context.Context, s *side, i uint64) error {
		b, err := s.BlockByNumber(ctx, blockOf(i))
		return expect(err, func() bool { return len(b.Transactions()) == txCount*scale && b.NumberU64() == firstBlock+i })
	}
}

func receipts(scale int) job {
	return func(ctx context.Context, s *side, i uint64) error {
		all, err := s.BlockReceipts(ctx, rpc.BlockNumberOrHashWithNumber(rpc.BlockNumber(firstBlock+i)))
		return expect(err, func() bool { return len(all) == txCount*scale && all[0].BlockNumber.Uint64() == firstBlock+i })
	}
}

func header(ctx context.Context, s *side, i uint64) error {
	h, err := s.HeaderByNumber(ctx, blockOf(i))
	return expect(err, func() bool { return h.Number.Uint64() == firstBlock+i })
}

func receipt(ctx context.Context, s *side, i uint64) error {
	hash := common.BigToHash(blockOf(i))
	r, err := s.TransactionReceipt(ctx, hash)
	return expect(err, func() bool { return r.TxHash == hash })
}

func balance(ctx context.Context, s *side, i uint64) error {
	wei, err := s.BalanceAt(ctx, accountOf(i), nil)
	return expect(err, func() bool { return wei.Uint64() == 1<<48+i })
}

func ledgerBalance(ctx context.Context, s *side, i uint64) error {
	wei, err := s.balance(ctx, accountOf(i))
	return expect(err, func() bool { return wei.Uint64() == 1<<48+i })
}

// echo calls a contract that returns its input, less the first skip bytes.
func echo(contract common.Address, skip int) job {
	return func(ctx context.Context, s *side, i uint64) error {
		input := append([]byte{1, 2, 3, 4}, common.BigToHash(blockOf(i)).Bytes()...)
		out, err := s.CallContract(ctx, ethereum.CallMsg{To: &contract, Data: input}, nil)
		return expect(err, func() bool { return bytes.Equal(out, input[skip:]) })
	}
}

var (
	call     = echo(accountOf(0), 4)
	realCall = echo(common.BytesToAddress([]byte{4}), 0) // the identity precompile
)

func revert(ctx context.Context, s *side, i uint64) error {
	err := echo(reverter, 4)(ctx, s, i)
	if data, ok := ethclient.RevertErrorData(err); ok {
		return expect(nil, func() bool { return bytes.HasSuffix(data, common.BigToHash(blockOf(i)).Bytes()) })
	}
	return cmp.Or(err, errWrong)
}

// send keeps one signature for every nonce, as signing costs more than sending. Each has some sender.
func send(ctx context.Context, s *side, i uint64) error {
	v, r, sig := signed.RawSignatureValues()
	return s.SendTransaction(ctx, types.NewTx(&types.DynamicFeeTx{
		ChainID: common.Big1, Nonce: i, GasTipCap: common.Big1, GasFeeCap: common.Big2, Gas: 21000, To: &reverter, V: v, R: r, S: sig,
	}))
}

var signed = types.MustSignNewTx(crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("speed"))), types.LatestSignerForChainID(common.Big1), &types.DynamicFeeTx{})

func contractRead(ctx context.Context, s *side, i uint64) error {
	out, err := s.read(ctx, blockOf(i))
	return expect(err, func() bool { return out.Uint64() == firstBlock+i })
}

func batch(ctx context.Context, s *side, i uint64) error {
	elems := make([]rpc.BatchElem, 100)
	for j := range elems {
		elems[j] = rpc.BatchElem{Method: "eth_getBalance", Args: []any{accountOf(100*i + uint64(j)), "latest"}, Result: new(hexutil.Uint64)}
	}
	err := s.BatchCallContext(ctx, elems)
	for j := 0; err == nil && j < len(elems); j++ {
		err = expect(elems[j].Error, func() bool { return uint64(*elems[j].Result.(*hexutil.Uint64)) == 1<<48+100*i+uint64(j) })
	}
	return err
}

// realBalance reads, in turn, an account that was paid and one that never was.
func realBalance(ctx context.Context, s *side, i uint64) error {
	account, want := accountOf(txCount+i), uint64(0)
	if i%2 == 0 {
		account, want = accountOf(i/2%txCount), i/2%txCount+1
	}
	wei, err := s.BalanceAt(ctx, account, nil)
	return expect(err, func() bool { return wei.Uint64() == want })
}

func realTransfers(ctx context.Context, s *side, i uint64) error {
	b, err := s.BlockByNumber(ctx, big.NewInt(realBlock))
	if err == nil && len(b.Transactions()) != txCount {
		return fmt.Errorf("the block has %d transactions", len(b.Transactions()))
	}
	return expect(err, func() bool { return *b.Transactions()[i%txCount].To() == accountOf(i%txCount) })
}
