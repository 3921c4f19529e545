package ledgerconn

import (
	"time"

	"github.com/ethereum/go-ethereum/core/types"
	"github.com/ethereum/go-ethereum/params"

	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/txmgr"
)

// Options controls one transaction. The zero value follows the market, and takes the usual route.
type Options struct {
	// Urgent tips twice the usual or, if the top tenth of recent blocks pays
	// more, that, up to ten times. It also allows for the base fee to triple.
	Urgent bool
	// Tip and FeeCap replace the market's if they are set, and then only a call of SpeedUp raises them.
	// The cap that is signed may be up to 0.001 gwei lower. MaxFee still applies.
	Tip, FeeCap Price

	AccessList types.AccessList
	// Authorizations makes it an EIP-7702 transaction.
	Authorizations []types.SetCodeAuthorization
	// Sidecar makes it a blob transaction. Its version must be the one that the chain takes.
	Sidecar *types.BlobTxSidecar

	// A transaction goes to a write-only relay if the chain has one. Public passes
	// over the relays, and Private keeps it from being sent at all if there is none.
	Public, Private bool
	// Broadcast sends the same signed bytes to every endpoint at once or, if it goes to a relay, to every relay.
	Broadcast bool

	// Deadline, if set, is when an empty transaction starts to race it, unless it has been mined. It can still win that race.
	Deadline time.Time
}

// apply checks the options. It returns the content with those that are part of the transaction, and the rest.
func (o Options) apply(content fees.Content) (fees.Content, txmgr.Options, error) {
	return txmgr.UserOptions(o).Apply(content)
}

// Price is a price of one unit of gas, in wei. In YAML it carries its unit, as in "1.5 gwei".
type Price = fees.Price

// GWei is the usual unit of a Price.
const GWei Price = params.GWei
