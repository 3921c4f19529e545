package payments

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// maxWaitTime is the most that waitRequest allows.
const maxWaitTime = 300 * time.Second

type keyRequest struct {
	Key string `path:"key" doc:"The idempotency key: printable text of up to 256 bytes, percent-encoded."`
}

type submitRequest struct {
	Key  string `path:"key" doc:"The idempotency key: printable text of up to 256 bytes, percent-encoded."`
	Body Intent
}

type waitRequest struct {
	Key           string `path:"key"`
	Timeout       int    `query:"timeout" minimum:"1" maximum:"300" default:"30" doc:"In seconds."`
	Confirmations uint64 `query:"confirmations" minimum:"1" default:"1" doc:"How many blocks to wait for, its own included."`
	Final         bool   `query:"final" doc:"Wait until it is final."`
}

type waitReply struct {
	Status int
	Body   Entry
}

type actionRequest struct {
	Key    string        `path:"key"`
	Action outbox.Action `path:"action" enum:"cancel,retry,resend,speed-up,resolve-paid,resolve-unpaid"`
}

type listRequest struct {
	States []string `query:"state" enum:"queued,in_doubt,pending,mined,reverted,rejected,replaced,expired" doc:"The default is every state."`
	After  string   `query:"after" doc:"The next of the page before."`
	Limit  int      `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

// Page is a part of the entries, in the order in which they were submitted.
type Page struct {
	Entries []Entry `json:"entries" nullable:"false"`
	Next    string  `json:"next,omitempty" doc:"What to pass as after. It is absent from the last page."`
}

func (s *Service) registerEntries(api huma.API) {
	huma.Register(api, operation(api, s.requests, "submit", http.MethodPut, "outbox/{key}", "Submit a payment, or repeat that safely"), s.submit)
	huma.Register(api, operation(api, s.requests, "get", http.MethodGet, "outbox/{key}", "Get an entry"), s.get)
	huma.Register(api, operation(api, s.lists, "list", http.MethodGet, "outbox", "List entries"), s.list)
	huma.Register(api, operation(api, s.requests, "act", http.MethodPost, "outbox/{key}/{action}", "Cancel, retry, resend, speed up or resolve an entry"), s.act)
	wait := operation(api, s.waits, "wait", http.MethodGet, "outbox/{key}/wait", "Wait until an entry has ended")
	entry := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Entry](), true, "")
	wait.Responses = map[string]*huma.Response{
		"202": {Description: "The time is up, and the entry is as it stands.", Content: map[string]*huma.MediaType{"application/json": {Schema: entry}}},
	}
	huma.Register(api, wait, s.wait)
}

func (s *Service) entryReply(e outbox.Entry, err error) (*reply[Entry], error) {
	if err != nil {
		return nil, s.explain(err)
	}
	return &reply[Entry]{EntryOf(e)}, nil
}

func (s *Service) submit(_ context.Context, r *submitRequest) (*reply[Entry], error) {
	if r.Body.Chain == "" && len(s.conn.Chains()) > 1 { // a repeat may be from when there was only one
		known, err := s.box.Get(r.Key)
		if err != nil && !errors.Is(err, outbox.ErrUnknownKey) {
			return nil, s.explain(err)
		}
		r.Body.Chain = known.Chain
	}
	intent, err := s.intentOf(r.Body)
	if err != nil {
		return nil, err
	}
	return s.entryReply(s.box.Submit(r.Key, intent))
}

func (s *Service) get(_ context.Context, r *keyRequest) (*reply[Entry], error) {
	return s.entryReply(s.box.Get(r.Key))
}

func (s *Service) act(_ context.Context, r *actionRequest) (*reply[Entry], error) {
	if err := s.box.Do(r.Action, r.Key); err != nil {
		return nil, s.explain(err)
	}
	s.log.Info().Str("key", r.Key).Str("action", string(r.Action)).Msg("entry changed through the API")
	return s.entryReply(s.box.Get(r.Key))
}

func (s *Service) wait(ctx context.Context, r *waitRequest) (*waitReply, error) {
	ctx, unbind := s.background.Bind(ctx)
	defer unbind()
	ctx, cancel := context.WithTimeout(ctx, time.Duration(r.Timeout)*time.Second)
	defer cancel()
	options := []outbox.WaitOption{outbox.Confirmations(r.Confirmations)}
	if r.Final {
		options = append(options, outbox.Finality())
	}
	e, err := s.box.Wait(ctx, r.Key, options...)
	switch {
	case err == nil:
		return &waitReply{http.StatusOK, EntryOf(e)}, nil
	case e.Key != "":
		return &waitReply{http.StatusAccepted, EntryOf(e)}, nil
	}
	return nil, s.explain(err)
}

func (s *Service) list(_ context.Context, r *listRequest) (*reply[Page], error) {
	after, err := parseCursor("query.after", r.After)
	if err != nil {
		return nil, err
	}
	var states []outbox.State
	for _, state := range r.States {
		states = append(states, outbox.State(state))
	}
	found, err := s.box.List(after, r.Limit, states...)
	if err != nil {
		return nil, s.explain(err)
	}
	var page Page
	for _, e := range found.Entries {
		page.Entries = append(page.Entries, EntryOf(e))
	}
	if found.Next != 0 {
		page.Next = strconv.FormatUint(found.Next, 10)
	}
	return &reply[Page]{page}, nil
}
