package signer_test

import (
	"context"
	"encoding/asn1"
	"math/big"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ethereum/go-ethereum/accounts/keystore"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"
	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/crypto"
	"github.com/ethereum/go-ethereum/rpc"
	"github.com/ethereum/go-ethereum/signer/core/apitypes"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/ledgerconn"
	"github.com/rpcrotor/rpcrotor/ledgerconn/signer"
)

var (
	key     = crypto.ToECDSAUnsafe(crypto.Keccak256([]byte("signer")))
	address = crypto.PubkeyToAddress(key.PublicKey)
	chainID = big.NewInt(1337)
)

// expectSigns checks that an account signs several kinds of transaction as its key would.
func expectSigns(t *testing.T, account ledgerconn.Account, err error) {
	t.Helper()
	expect.OK(t, err)
	expect.Equal(t, "its address", account.Address, address)
	list := types.AccessList{{Address: address, StorageKeys: []common.Hash{{1}}}}
	for nonce := range uint64(8) {
		for _, data := range []types.TxData{
			&types.LegacyTx{Nonce: nonce, Gas: 1, GasPrice: big.NewInt(2), Data: []byte{3}},
			&types.DynamicFeeTx{ChainID: chainID, Nonce: nonce, To: &address, Value: big.NewInt(4), GasTipCap: big.NewInt(5), GasFeeCap: big.NewInt(6), AccessList: list},
		} {
			signed, err := account.Sign(t.Context(), chainID, types.NewTx(data))
			expect.OK(t, err)
			expect.Equal(t, "the signed transaction", signed.Hash(), types.MustSignNewTx(key, types.LatestSignerForChainID(chainID), data).Hash())
		}
	}
}

func TestAHexKeyIsReadAsPeopleSaveIt(t *testing.T) {
	digits := common.Bytes2Hex(crypto.FromECDSA(key))
	for _, text := range []string{digits, "0x" + digits + "\r\n", "\ufeff\"0X" + strings.ToUpper(digits) + "\" "} {
		account, err := signer.HexKey(text)
		expectSigns(t, account, err)
	}
	for text, words := range map[string]string{digits[1:]: "has 63", "g" + digits[1:]: "not hexadecimal", strings.Repeat("0", 64): "range"} {
		_, err := signer.HexKey(text)
		expect.Says(t, err, words)
		expect.Equal(t, "the error shows the key", strings.Contains(err.Error(), text[10:20]), false)
	}
}

func TestAKeystoreFileIsDecrypted(t *testing.T) {
	encrypted, err := keystore.EncryptKey(&keystore.Key{Address: address, PrivateKey: key}, "secret", keystore.LightScryptN, keystore.LightScryptP)
	expect.OK(t, err)
	open := func(content, password string) (ledgerconn.Account, error) {
		path := filepath.Join(t.TempDir(), "key")
		expect.OK(t, os.WriteFile(path, []byte(content), 0o600))
		return signer.Keystore(path, password)
	}
	account, err := open("\ufeff"+string(encrypted)+"\r\n", "secret")
	expectSigns(t, account, err)
	_, err = open(string(encrypted), "secret\n")
	expect.Says(t, err, "password", "line break")
	for _, content := range []string{"", "abc", `{"version":3,"id":"00000000-0000-0000-0000-000000000000","crypto":{"cipher":"aes-128-ctr","kdf":"scrypt"}}`} {
		_, err = open(content, "secret")
		expect.Says(t, err, "not an encrypted JSON keystore")
	}
}

func TestADigestSignerMayGiveAnyUsualForm(t *testing.T) {
	inDER := func(signature []byte, negate bool) []byte {
		r, s := new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:64])
		if negate {
			s.Sub(crypto.S256().Params().N, s)
		}
		der, _ := asn1.Marshal(struct{ R, S *big.Int }{r, s})
		return der
	}
	accountWith := func(as common.Address, form func([]byte) []byte) ledgerconn.Account {
		return signer.Digest(as, func(_ context.Context, digest common.Hash) ([]byte, error) {
			signature, err := crypto.Sign(digest[:], key)
			return form(signature), err
		})
	}
	for _, form := range []func([]byte) []byte{
		slices.Clone[[]byte],
		func(s []byte) []byte { return s[:64] },
		func(s []byte) []byte { return append(s[:64], s[64]+27) },
		func(s []byte) []byte { return inDER(s, false) },
		func(s []byte) []byte { return inDER(s, true) },
	} {
		expectSigns(t, accountWith(address, form), nil)
	}
	for words, account := range map[string]ledgerconn.Account{
		"not by the key of": accountWith(common.Address{1}, slices.Clone),
		"has 10 bytes":      accountWith(address, func(s []byte) []byte { return s[:10] }),
		"outside the range": accountWith(address, func([]byte) []byte { return make([]byte, 64) }),
	} {
		_, err := account.Sign(t.Context(), chainID, types.NewTx(&types.LegacyTx{}))
		expect.Says(t, err, words)
	}
}

// remoteSigner reads its argument with the type that go-ethereum's own signer uses.
type remoteSigner struct{ bare bool }

func (s remoteSigner) SignTransaction(args apitypes.SendTxArgs) (any, error) {
	tx, err := args.ToTransaction()
	if err != nil {
		return nil, err
	}
	signed, _ := types.SignTx(tx, types.LatestSignerForChainID(args.ChainID.ToInt()), key)
	raw, err := signed.MarshalBinary()
	if s.bare {
		return hexutil.Bytes(raw), err
	}
	return map[string]any{"raw": hexutil.Bytes(raw), "tx": signed}, err
}

func TestARemoteSignerIsAskedOverHTTP(t *testing.T) {
	for _, bare := range []bool{true, false} {
		handler := rpc.NewServer()
		expect.OK(t, handler.RegisterName("eth", remoteSigner{bare}))
		server := httptest.NewServer(handler)
		const secret = "0123456789abcdef0123456789abcdef"
		account, err := signer.Remote(server.URL+"/"+secret, address, server.Client())
		expectSigns(t, account, err)
		server.Close()
		_, err = account.Sign(t.Context(), chainID, types.NewTx(&types.LegacyTx{}))
		expect.Says(t, err, "eth_signTransaction")
		expect.Equal(t, "the error shows the URL's key", strings.Contains(err.Error(), secret), false)
	}
}
