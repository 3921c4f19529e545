package payments

import (
	"context"
	"encoding/json"
	"errors"
	"math/big"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/ethereum/go-ethereum/common"
	"github.com/ethereum/go-ethereum/common/hexutil"

	"github.com/rpcrotor/rpcrotor/internal/background"
	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// balanceTime bounds the reads of balances, so that an outage does not hide the rest.
const balanceTime = 3 * time.Second

// Account is one of the server's accounts on one chain.
type Account struct {
	Chain        string `json:"chain"`
	Address      string `json:"address"`
	Balance      string `json:"balance,omitempty" doc:"In wei. It is absent if no endpoint answered."`
	BalanceError string `json:"balance_error,omitempty"`
	Paused       bool   `json:"paused"`
	BlockedBy    string `json:"blocked_by,omitempty" doc:"What keeps it from making progress."`
	Replica      string `json:"replica,omitempty" doc:"The process that sends for it, if the store is a database."`
}

// Accounts lists them.
type Accounts struct {
	Accounts []Account `json:"accounts" nullable:"false"`
}

// Scope says what to pause or resume.
type Scope struct {
	Chain   string       `json:"chain,omitempty" doc:"It may be left out if there is only one."`
	Address optionalText `json:"address,omitempty" doc:"If it is left out, the whole chain is meant."`
}

// optionalText refuses null and the empty string, which a caller's missing variable would otherwise turn into the whole chain.
type optionalText string

func (t *optionalText) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, (*string)(t)); err != nil || *t == "" {
		return errors.New("must be given a value, or be left out")
	}
	return nil
}

type scopeRequest struct{ Body Scope }

func (s *Service) registerAccounts(api huma.API) {
	huma.Register(api, operation(api, s.requests, "accounts", http.MethodGet, "accounts", "List the accounts, with their balances and what blocks them"), s.accounts)
	huma.Register(api, operation(api, s.requests, "pause", http.MethodPost, "pause", "Stop queued entries from being sent"),
		func(_ context.Context, r *scopeRequest) (*struct{}, error) {
			return nil, s.inScope(r.Body, "paused", s.box.Pause)
		})
	huma.Register(api, operation(api, s.requests, "resume", http.MethodPost, "resume", "Undo a pause"),
		func(_ context.Context, r *scopeRequest) (*struct{}, error) {
			return nil, s.inScope(r.Body, "resumed", s.box.Resume)
		})
}

func (s *Service) accounts(ctx context.Context, _ *struct{}) (*reply[Accounts], error) {
	reading, cancel := context.WithTimeout(ctx, balanceTime)
	defer cancel()
	all, err := background.Map(ctx, s.box.Accounts(), func(_ context.Context, status outbox.AccountStatus) (Account, error) {
		a := Account{Chain: status.Chain, Address: hexutil.Encode(status.Address[:]), Paused: status.Paused, Replica: status.Replica}
		if status.Problem != nil {
			a.BlockedBy = text.Clean(status.Problem.Error(), maxReason)
		}
		balance, err := s.balance(reading, status)
		if err != nil {
			a.BalanceError = text.Clean(err.Error(), maxReason)
		} else {
			a.Balance = balance.String()
		}
		return a, nil
	})
	if err != nil {
		return nil, s.explain(err)
	}
	return &reply[Accounts]{Accounts{all}}, nil
}

func (s *Service) balance(ctx context.Context, account outbox.AccountStatus) (*big.Int, error) {
	chain, err := s.conn.Chain(account.Chain)
	if err != nil {
		return nil, err
	}
	return chain.Provider.BalanceAt(ctx, account.Address, nil)
}

// inScope pauses or resumes, and logs that it has.
func (s *Service) inScope(scope Scope, done string, change func(chain string, accounts ...common.Address) error) error {
	chain, err := s.chainNamed(scope.Chain)
	if err != nil {
		return err
	}
	var accounts []common.Address
	log := s.log.With().Str("chain", chain)
	if scope.Address != "" {
		account, err := parseAddress(string(scope.Address))
		if err != nil {
			return invalid("body.address", err)
		}
		accounts = append(accounts, account)
		log = log.Stringer("account", account)
	}
	err = change(chain, accounts...)
	if mistake, ok := errors.AsType[*outbox.InvalidError](err); ok {
		return invalid("body.address", mistake)
	} else if err != nil {
		return s.explain(err)
	}
	logger := log.Logger()
	logger.Info().Msg(done + " through the API")
	return nil
}
