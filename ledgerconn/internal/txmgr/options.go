package txmgr

import (
	"time"

	"github.com/ethereum/go-ethereum/core/types"

	"github.com/rpcrotor/rpcrotor/internal/direct"
	"github.com/rpcrotor/rpcrotor/ledgerconn/internal/fees"
)

// UserOptions has the fields of ledgerconn.Options, which documents them, so that either converts to the other.
type UserOptions struct {
	Urgent          bool
	Tip, FeeCap     fees.Price
	AccessList      types.AccessList
	Authorizations  []types.SetCodeAuthorization
	Sidecar         *types.BlobTxSidecar
	Public, Private bool
	Broadcast       bool
	Deadline        time.Time
}

// Apply checks the options. It returns the content with those that are part of the transaction, and the rest.
func (u UserOptions) Apply(content fees.Content) (fees.Content, Options, error) {
	options := Options{Pricing: fees.Pricing{Urgent: u.Urgent, Tip: u.Tip, Cap: u.FeeCap}, Route: Route{u.Public, u.Private, u.Broadcast}, Deadline: u.Deadline}
	content.AccessList, content.Authorizations, content.Sidecar = u.AccessList, u.Authorizations, u.Sidecar
	if len(u.Authorizations) == 0 { // nodes refuse an empty list
		content.Authorizations = nil
	}
	if u.Sidecar != nil {
		content.BlobHashes = u.Sidecar.BlobHashes()
	}
	var mistake string
	switch {
	case u.Public && u.Private:
		mistake = "it cannot be both Public and Private"
	case u.Private && content.Gas == 0 && len(content.Data) > 0:
		mistake = "it is Private, so it needs its Gas: an estimate would show its data to a public endpoint"
	case u.FeeCap != 0 && u.Tip > u.FeeCap:
		mistake = "its Tip is above its FeeCap"
	case u.Sidecar != nil && (len(u.Sidecar.Blobs) == 0 || len(u.Sidecar.Blobs) != len(u.Sidecar.Commitments)):
		mistake = "its Sidecar must hold a blob or more, and a commitment for each"
	case u.Sidecar != nil && content.Authorizations != nil:
		mistake = "it cannot carry both blobs and authorizations"
	case content.To == nil && (u.Sidecar != nil || content.Authorizations != nil):
		mistake = "a deployment cannot carry blobs or authorizations"
	default:
		return content, options, nil
	}
	return content, options, fail(ErrInvalid, "%s", mistake)
}

// UserOptionsOf undoes Apply.
func UserOptionsOf(p *Payment) UserOptions {
	o, c := p.Options, p.Content
	return UserOptions{
		Urgent: o.Pricing.Urgent, Tip: o.Pricing.Tip, FeeCap: o.Pricing.Cap,
		AccessList: c.AccessList, Authorizations: c.Authorizations, Sidecar: c.Sidecar,
		Public: o.Route.Public, Private: o.Route.Private, Broadcast: o.Route.Broadcast, Deadline: o.Deadline,
	}
}

// Options is how a caller wants one payment to be sent. They hold for all of its variants.
type Options struct {
	Pricing fees.Pricing
	Route   Route
	// Deadline, if set, is when the payment is cancelled unless it is mined.
	Deadline time.Time
}

// Route is the part of a direct.Route that a caller chooses. Payments share a request only if theirs are equal.
type Route struct{ Public, Private, Broadcast bool }

func (r Route) avoiding(endpoints []string) direct.Route {
	return direct.Route{Avoid: endpoints, Public: r.Public, Private: r.Private, Broadcast: r.Broadcast}
}

func (o Options) pastDeadline(now time.Time) bool {
	return !o.Deadline.IsZero() && !now.Before(o.Deadline)
}

// fixedPrice reports that the caller has set the price, which only the operator may then raise.
func (o Options) fixedPrice() bool { return o.Pricing.Tip != 0 || o.Pricing.Cap != 0 }

// hidden reports that a payment goes to relays, which show nothing that they hold.
func (s *state) hidden(p *Payment) bool { return s.private && !p.Options.Route.Public }
