package dialect_test

import (
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/dialect"
	"github.com/rpcrotor/rpcrotor/internal/expect"
)

func TestRefusalsAreToldApartByTheirWords(t *testing.T) {
	for message, want := range map[string]dialect.Refusal{
		"An existing transaction had higher priority": dialect.NonceInPool, // Monad, also of bytes that it holds
		"Signer had insufficient balance":             dialect.NoFunds,
		"reserve balance violation":                   dialect.NoFunds,
		"insufficient funds for gas * price + value":  dialect.NoFunds,
		"replacement transaction underpriced":         dialect.ReplacementUnderpriced,
		"transaction underpriced":                     dialect.FeeTooLow,
		"max fee per gas less than block base fee":    dialect.FeeTooLow,
		"nonce too low: next nonce 5, tx nonce 4":     dialect.NonceUsed,
		"txpool is full":                              dialect.PoolFull,
		"mempool is full":                             dialect.PoolFull,
		"account limit exceeded":                      dialect.PoolFull,
		"Transaction fee cap exceeded":                dialect.OtherRefusal, // a higher fee would not help
		"transaction too large":                       dialect.OtherRefusal,
	} {
		expect.Equal(t, message, dialect.RefusalOf(message), want)
	}
}
