package provider_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/ethclient"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/google/go-cmp/cmp"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/fakenode"
)

// Every read is called with each choice of arguments, and refused by the node.
func TestReadsSendWhatEthclientSends(t *testing.T) {
	one, hash := big.NewInt(1), common.Hash{7}
	choices := map[reflect.Type][]any{}
	for _, v := range []any{
		(*big.Int)(nil), big.NewInt(0), big.NewInt(77), big.NewInt(int64(rpc.FinalizedBlockNumber)), big.NewInt(-1), hash, someone, uint(3), uint64(4), []float64{50},
		rpc.BlockNumberOrHashWithNumber(5), rpc.BlockNumberOrHashWithHash(hash, true), (*rpc.BlockNumberOrHash)(nil), ethclient.SimulateOptions{}, payment(0),
		ethereum.CallMsg{}, ethereum.CallMsg{To: &someone, Data: []byte{1, 2}}, ethereum.CallMsg{Data: []byte{}, Value: new(big.Int), AccessList: types.AccessList{}, BlobHashes: []common.Hash{}},
		ethereum.CallMsg{
			From: someone, To: &someone, Gas: 1, GasPrice: one, GasFeeCap: one, GasTipCap: one, Value: one, Data: []byte{1}, BlobGasFeeCap: one,
			AccessList: types.AccessList{{StorageKeys: []common.Hash{hash}}}, BlobHashes: []common.Hash{hash}, AuthorizationList: []types.SetCodeAuthorization{{Nonce: 1}},
		},
		ethereum.FilterQuery{}, ethereum.FilterQuery{BlockHash: &hash, Addresses: []common.Address{}, Topics: [][]common.Hash{}},
		ethereum.FilterQuery{FromBlock: one, ToBlock: big.NewInt(9), Addresses: []common.Address{someone}, Topics: [][]common.Hash{nil, {hash}, {}}},
	} {
		choices[reflect.TypeOf(v)] = append(choices[reflect.TypeOf(v)], v)
	}
	s := serveNodes(t, "HTTP1", 1)
	ours := s.dial(t, unchecked) // as checks add reads of their own
	theirs, err := ethclient.Dial(s.http[0].URL)
	expect.OK(t, err)
	defer theirs.Close()
	_, err = ours.BlockNumber(t.Context())
	expect.OK(t, err)
	var sent sync.Map // the first params of each method
	s.nodes[0].On(fakenode.Any, func(w http.ResponseWriter, r *fakenode.Request) {
		var params any
		_ = json.Unmarshal(r.Calls[0].Params, &params)
		sent.LoadOrStore(r.Calls[0].Method, params)
		fakenode.Error(-32602, "invalid argument 0")(w, r)
	})

	for method := range reflect.TypeOf(theirs).Methods() {
		if method.Type.NumOut() < 2 || method.Name == "ChainID" || strings.HasPrefix(method.Name, "Send") || strings.HasPrefix(method.Name, "Subscribe") {
			continue
		}
		for choice := range 5 {
			args := []reflect.Value{reflect.ValueOf(t.Context())}
			for i := 2; i < method.Type.NumIn(); i++ {
				values := choices[method.Type.In(i)]
				args = append(args, reflect.ValueOf(values[choice%len(values)]))
			}
			var (
				name     any
				requests [2]any
			)
			for i, client := range []any{theirs, ours} {
				sent.Clear()
				out := reflect.ValueOf(client).MethodByName(method.Name).Call(args)
				_, coded := reflect.TypeAssert[rpc.Error](out[len(out)-1])
				expect.Equal(t, method.Name+" gives an rpc.Error", coded, true)
				if i == 0 {
					for name = range sent.Range { // it has made one call
						break
					}
				}
				var asked bool
				requests[i], asked = sent.Load(name)
				expect.Equal(t, fmt.Sprint(method.Name, " calls ", name), asked, true)
			}
			if message, ok := firstParam(requests[0]).(map[string]any); ok && message["input"] != nil {
				message["data"] = message["input"] // which some nodes read in its place
			}
			expect.Equal(t, method.Name, cmp.Diff(requests[0], requests[1]), "")
		}
	}
}

func firstParam(params any) any {
	if list, _ := params.([]any); len(list) > 0 {
		return list[0]
	}
	return nil
}
