package payments

import (
	"errors"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// Intent is the body of a submission.
type Intent struct {
	Chain    string    `json:"chain,omitempty" doc:"Its name in the configuration. It may be left out if there is only one."`
	From     string    `json:"from,omitempty" doc:"The address of one of the server's accounts."`
	Pool     string    `json:"pool,omitempty" doc:"In place of from, the name of one of the server's pools."`
	To       string    `json:"to"`
	Value    *string   `json:"value,omitempty" doc:"In wei, as a decimal string, or a hex one after 0x. It may be left out if there is data."`
	Data     string    `json:"data,omitempty" doc:"In hex, after 0x."`
	Gas      uint64    `json:"gas,omitempty" maximum:"1000000000" doc:"The gas limit. If it is left out, it is estimated."`
	Expiry   time.Time `json:"expiry,omitzero" required:"false" doc:"When it is dropped unless it has been sent."`
	Deadline time.Time `json:"deadline,omitzero" required:"false" doc:"When it is cancelled unless it has been mined."`
	Urgent   bool      `json:"urgent,omitempty" doc:"Offer a higher fee."`
	Private  bool      `json:"private,omitempty" doc:"Send it only to a write-only relay."`
}

func (s *Service) intentOf(in Intent) (i outbox.Intent, err error) {
	i = outbox.Intent{Pool: in.Pool, Gas: in.Gas, Expiry: in.Expiry, Deadline: in.Deadline, Urgent: in.Urgent, Private: in.Private}
	i.Chain, err = s.chainNamed(in.Chain)
	if err != nil {
		return i, err
	}
	if (in.From == "") == (in.Pool == "") {
		return i, invalid("body.from", errors.New("exactly one of from and pool is needed"))
	}
	if in.From != "" {
		i.From, err = parseAddress(in.From)
	}
	if err != nil {
		return i, invalid("body.from", err)
	}
	i.To, err = parseAddress(in.To)
	if err != nil {
		return i, invalid("body.to", err)
	}
	i.Data, err = parseData(in.Data)
	if err != nil {
		return i, invalid("body.data", err)
	}
	if in.Value != nil {
		i.Value, err = parseWei(*in.Value)
	} else if len(i.Data) == 0 { // a value that got lost would use up the key on an empty payment
		err = errors.New("is needed unless there is data")
	}
	if err != nil {
		return i, invalid("body.value", err)
	}
	return i, nil
}
