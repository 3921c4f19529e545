package signer

import (
	"context"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"

	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

// Digest returns an account whose key signs only 32-byte digests, as one in a key management service does.
//
// The signature may be in ASN.1 DER, or be R and S of 32 bytes each, with or
// without a last byte for V. A high S is lowered, and V is worked out from the address.
func Digest(address common.Address, sign func(ctx context.Context, digest common.Hash) ([]byte, error)) ledgerconn.Account {
	return ledgerconn.Account{
		Address: address,
		Sign: func(ctx context.Context, chainID *big.Int, tx *types.Transaction) (*types.Transaction, error) {
			scheme := types.LatestSignerForChainID(chainID)
			digest := scheme.Hash(tx)
			given, err := sign(ctx, digest)
			if err != nil {
				return nil, err
			}
			signature, err := recoverable(given, digest, address)
			if err != nil {
				return nil, err
			}
			return tx.WithSignature(scheme, signature)
		},
	}
}

// recoverable returns a signature in the form that Ethereum takes.
func recoverable(given []byte, digest common.Hash, address common.Address) ([]byte, error) {
	var parts struct{ R, S *big.Int }
	if rest, err := asn1.Unmarshal(given, &parts); err != nil || len(rest) > 0 {
		if len(given) != 64 && len(given) != 65 {
			return nil, fmt.Errorf("the signature is not in DER, and has %d bytes in place of 64 or 65", len(given))
		}
		parts.R, parts.S = new(big.Int).SetBytes(given[:32]), new(big.Int).SetBytes(given[32:64])
	}
	if !crypto.ValidateSignatureValues(0, parts.R, parts.S, false) {
		return nil, errors.New("the signature is outside the range of secp256k1")
	}
	// Both S and its negation are valid, and Ethereum takes only the lower (EIP-2).
	if negated := new(big.Int).Sub(crypto.S256().Params().N, parts.S); negated.Cmp(parts.S) < 0 {
		parts.S = negated
	}
	signature := make([]byte, crypto.SignatureLength)
	parts.R.FillBytes(signature[:32])
	parts.S.FillBytes(signature[32:64])
	for v := range byte(2) {
		signature[crypto.RecoveryIDOffset] = v
		if key, err := crypto.SigToPub(digest[:], signature); err == nil && crypto.PubkeyToAddress(*key) == address {
			return signature, nil
		}
	}
	return nil, fmt.Errorf("the signature is not by the key of %s, or is not of the digest as it was given", address)
}
