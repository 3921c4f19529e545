package signer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"

	"github.com/ethereum/go-ethereum"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/rpc"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/endpoint"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

// maxRemoteError bounds the text that is kept of a remote signer's error.
const maxRemoteError = 300

// Remote returns an account whose transactions are signed by eth_signTransaction at an
// HTTP URL, as Web3Signer offers it. It connects at the first signature, and follows no redirect.
// A client of your own can add TLS settings or credentials, and may be nil.
func Remote(url string, address common.Address, client *http.Client) (ledgerconn.Account, error) {
	parsed, err := endpoint.Parse(url)
	if err != nil {
		return ledgerconn.Account{}, fmt.Errorf("signer: the URL %w", err)
	}
	if endpoint.IsWebSocket(parsed) {
		return ledgerconn.Account{}, errors.New("signer: the URL must begin with http:// or https://")
	}
	own := *cmp.Or(client, new(http.Client))
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	remote, err := rpc.DialOptions(context.Background(), parsed.String(), rpc.WithHTTPClient(&own))
	if err != nil {
		return ledgerconn.Account{}, errors.New("signer: the URL cannot be used")
	}
	redactor := endpoint.NewRedactor(parsed, nil)
	sign := func(ctx context.Context, chainID *big.Int, tx *types.Transaction) (*types.Transaction, error) {
		var result json.RawMessage
		if err := remote.CallContext(ctx, &result, "eth_signTransaction", requestFor(address, chainID, tx)); err != nil {
			return nil, fmt.Errorf("eth_signTransaction: %s", redactor.Clean(err.Error(), maxRemoteError))
		}
		signed, err := decodeSigned(result)
		if err == nil && tx.BlobTxSidecar() != nil { // the signature covers only the blobs' hashes
			signed = signed.WithBlobTxSidecar(tx.BlobTxSidecar())
		}
		return signed, err
	}
	return ledgerconn.Account{Address: address, Sign: sign}, nil
}

type signRequest struct {
	*dialect.Message
	Nonce   hexutil.Uint64 `json:"nonce"`
	ChainID *hexutil.Big   `json:"chainId"`
}

func requestFor(from common.Address, chainID *big.Int, tx *types.Transaction) signRequest {
	call := ethereum.CallMsg{
		From: from, To: tx.To(), Gas: tx.Gas(), Value: tx.Value(),
		BlobGasFeeCap: tx.BlobGasFeeCap(), BlobHashes: tx.BlobHashes(), AuthorizationList: tx.SetCodeAuthorizations(),
	}
	if len(tx.AccessList()) > 0 {
		call.AccessList = tx.AccessList()
	}
	if tx.Type() <= types.AccessListTxType {
		call.GasPrice = tx.GasPrice()
	} else {
		call.GasFeeCap, call.GasTipCap = tx.GasFeeCap(), tx.GasTipCap()
	}
	message := dialect.MessageOf(call)
	message.Data = tx.Data()
	return signRequest{message, hexutil.Uint64(tx.Nonce()), (*hexutil.Big)(chainID)}
}

// decodeSigned takes the signed bytes alone, as Web3Signer returns them, or as the member "raw", as geth does.
func decodeSigned(result json.RawMessage) (*types.Transaction, error) {
	var signed struct{ Raw hexutil.Bytes }
	if json.Unmarshal(result, &signed.Raw) != nil {
		_ = json.Unmarshal(result, &signed) // if that fails too, so does decoding no bytes
	}
	tx := new(types.Transaction)
	if err := tx.UnmarshalBinary(signed.Raw); err != nil {
		return nil, fmt.Errorf("eth_signTransaction returned no signed transaction: %w", err)
	}
	return tx, nil
}
