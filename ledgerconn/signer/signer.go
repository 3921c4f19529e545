// Package signer makes a [ledgerconn.Account] from wherever its key is kept:
// in memory, in a keystore file, behind a remote signer, or in a key management service.
package signer

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"strings"

	"github.com/ethereum/go-ethereum/accounts/keystore"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"

	"github.com/rpcrotor/rpcrotor/ledgerconn"
)

// Key returns the account of a private key.
func Key(key *ecdsa.PrivateKey) ledgerconn.Account {
	return ledgerconn.Account{
		Address: crypto.PubkeyToAddress(key.PublicKey),
		Sign: func(_ context.Context, chainID *big.Int, tx *types.Transaction) (*types.Transaction, error) {
			return types.SignTx(tx, types.LatestSignerForChainID(chainID), key)
		},
	}
}

const byteOrderMark = "\ufeff"

// HexKey is Key for 64 hex digits, with or without 0x. Space and quotes around them are ignored. Its error never holds any of the text.
func HexKey(text string) (ledgerconn.Account, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.Trim(text, byteOrderMark+" \t\r\n\"'")), "0x")
	if len(digits) != 64 {
		return ledgerconn.Account{}, fmt.Errorf("signer: a private key is 64 hex digits, and this has %d characters", len(digits))
	}
	key, err := crypto.HexToECDSA(digits)
	if err != nil {
		return ledgerconn.Account{}, errors.New("signer: the private key is not hexadecimal, or is outside the curve's range")
	}
	return Key(key), nil
}

// maxKeystoreBytes is far above the size of any real file.
const maxKeystoreBytes = 1 << 20

// Keystore is Key for an encrypted JSON file, as geth and Foundry save it. Decrypting takes about a second, and is done once.
func Keystore(path, password string) (ledgerconn.Account, error) {
	file, err := os.Open(path)
	if err != nil {
		return ledgerconn.Account{}, fmt.Errorf("signer: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxKeystoreBytes))
	if err != nil {
		return ledgerconn.Account{}, fmt.Errorf("signer: %w", err)
	}
	key, err := decrypt(bytes.TrimPrefix(data, []byte(byteOrderMark)), password)
	switch {
	case errors.Is(err, keystore.ErrDecrypt) && strings.TrimSpace(password) != password:
		return ledgerconn.Account{}, fmt.Errorf("signer: %s: %w, which begins or ends with space or a line break", path, err)
	case errors.Is(err, keystore.ErrDecrypt):
		return ledgerconn.Account{}, fmt.Errorf("signer: %s: %w", path, err)
	case err != nil: // whose text could quote a bare key
		return ledgerconn.Account{}, fmt.Errorf("signer: %s is not an encrypted JSON keystore file", path)
	}
	return Key(key.PrivateKey), nil
}

func decrypt(data []byte, password string) (key *keystore.Key, err error) {
	defer func() {
		if recover() != nil { // go-ethereum panics if the parameters of the key derivation are missing
			err = errors.New("it is malformed")
		}
	}()
	return keystore.DecryptKey(data, password)
}
