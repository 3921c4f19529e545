package payments

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

const (
	// clientTime is longer than a server takes to give up on another replica.
	clientTime = time.Minute
	maxReply   = 64 << 20
)

// Client uses the API of a running server.
type Client struct {
	Server *url.URL
	Token  string
}

// StatusError is a server's refusal.
type StatusError struct {
	Status int
	Detail string
}

func (e *StatusError) Error() string { return e.Detail }

// Entries yields the entries that are in any of the states or, without states, all.
func (c Client) Entries(ctx context.Context, states []string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		query := url.Values{"limit": {"1000"}}
		if len(states) > 0 {
			query.Set("state", strings.Join(states, ","))
		}
		for {
			page, err := call[Page](ctx, c, http.MethodGet, "outbox?"+query.Encode())
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, e := range page.Entries {
				if !yield(e, nil) {
					return
				}
			}
			if page.Next == "" || page.Next == query.Get("after") {
				return
			}
			query.Set("after", page.Next)
		}
	}
}

// Do applies an action to an entry, and returns that.
func (c Client) Do(ctx context.Context, action outbox.Action, key string) (Entry, error) {
	segment := strings.ReplaceAll(url.PathEscape(key), ".", "%2E") // or a key of dots would be a step in the path
	return call[Entry](ctx, c, http.MethodPost, "outbox/"+segment+"/"+string(action))
}

func call[T any](ctx context.Context, c Client, method, path string) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, clientTime)
	defer cancel()
	base := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(c.Server.String(), "/"), "/outbox"), "/v1")
	request, err := http.NewRequestWithContext(ctx, method, base+Prefix+path, nil)
	if err != nil {
		return result, withoutURL(err)
	}
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := directClient.Do(request)
	if err != nil {
		return result, withoutURL(err)
	}
	defer response.Body.Close()
	body := json.NewDecoder(io.LimitReader(response.Body, maxReply))
	if response.StatusCode == http.StatusOK {
		if err := body.Decode(&result); err != nil {
			return result, fmt.Errorf("the reply is not that of an outbox: %w", err)
		}
		return result, nil
	}
	problem := StatusError{Detail: fmt.Sprintf("the server answered with status %d: is it an rpcprobe serve whose file has an outbox?", response.StatusCode)}
	_ = body.Decode(&problem) // a reply without a detail keeps those words
	problem.Status = response.StatusCode
	if problem.Status == http.StatusUnauthorized {
		problem.Detail = "the token is missing or wrong: set RPCPROBE_TOKEN"
	}
	return result, &problem
}
