package payments

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// keepAliveEvery is the longest that a stream is silent, so that a proxy does not close it.
const keepAliveEvery = 15 * time.Second

type eventsRequest struct {
	After       string `query:"after" doc:"The cursor of the last event that was dealt with, or 0 for the oldest that is kept. The default is to start now."`
	LastEventID string `header:"Last-Event-ID" doc:"The same, as an EventSource sends it when it reconnects. It goes before after."`
}

func (s *Service) registerEvents(api huma.API) {
	events := operation(api, s.streams, "events", http.MethodGet, "events", "Follow every change of every entry")
	event := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Event](), true, "")
	events.Responses = map[string]*huma.Response{
		"200": {Description: "Server-sent events. The data of each is an Event, and its id is that one's cursor.", Content: map[string]*huma.MediaType{"text/event-stream": {Schema: event}}},
	}
	huma.Register(api, events, s.events)

	delivery := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Delivery](), true, "")
	api.OpenAPI().Webhooks = map[string]*huma.PathItem{deliveryType: {Post: &huma.Operation{
		Summary:     "Changes of entries, signed as Standard Webhooks says, and delivered at least once",
		RequestBody: &huma.RequestBody{Content: map[string]*huma.MediaType{"application/json": {Schema: delivery}}},
		Responses:   map[string]*huma.Response{"2XX": {Description: "They have been stored. After any other status they are sent again."}},
	}}}
}

// events checks the cursor before the stream starts, while it can still answer with a status.
func (s *Service) events(ctx context.Context, r *eventsRequest) (*huma.StreamResponse, error) {
	cursor, err := s.startOf(r)
	if err != nil {
		return nil, err
	}
	noWait, cancel := context.WithCancel(ctx)
	cancel()
	first, err := s.box.Changes(noWait, cursor)
	if err != nil {
		return nil, s.explain(err)
	}
	return &huma.StreamResponse{Body: func(c huma.Context) {
		request, w := humago.Unwrap(c)
		s.stream(request.Context(), w, cursor, first)
	}}, nil
}

func (s *Service) startOf(r *eventsRequest) (uint64, error) {
	if r.LastEventID != "" {
		return parseCursor("header.Last-Event-ID", r.LastEventID)
	}
	if r.After != "" {
		return parseCursor("query.after", r.After)
	}
	cursor, err := s.box.Cursor()
	if err != nil {
		return 0, s.explain(err)
	}
	return cursor, nil
}

// stream ends at any error. Its reader then reconnects with its cursor, and gets the status.
func (s *Service) stream(ctx context.Context, w http.ResponseWriter, cursor uint64, page []outbox.Change) {
	ctx, unbind := s.background.Bind(ctx)
	defer unbind()
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	control := http.NewResponseController(w)
	for err := error(nil); err == nil && ctx.Err() == nil; {
		_ = control.SetWriteDeadline(time.Now().Add(writeTime))
		if len(page) == 0 { // an id alone is no event, and tells a reader who has had none where to resume
			fmt.Fprintf(w, "id: %d\n\n", cursor)
		}
		for _, change := range page {
			data, _ := json.Marshal(eventOf(change)) // which holds only what JSON can
			fmt.Fprintf(w, "id: %d\ndata: %s\n\n", change.Cursor, data)
			cursor = change.Cursor
		}
		if control.Flush() != nil {
			return
		}
		waiting, cancel := context.WithTimeout(ctx, keepAliveEvery)
		page, err = s.box.Changes(waiting, cursor)
		cancel()
	}
}
