package payments

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"golang.org/x/sync/semaphore"
)

// Prefix is what every path of the API starts with.
const Prefix = "/v1/"

const (
	// maxBody has room for 128 KiB of data, which is the most that a node's pool takes.
	maxBody = 512 << 10
	// writeTime is how long a caller has to take a reply, or one part of a stream.
	writeTime = 20 * time.Second
)

func init() { huma.ValidateStrictCasing = true } // or "Value" would pass, and then be left out as unknown

// Handler returns the API. Whoever serves it must check the caller's token.
func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	config := huma.DefaultConfig("rpcrotor outbox", "1")
	config.Info.Description = "Payments that are made once. See docs/api.md."
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = Prefix+"openapi", "", "", nil
	config.RejectUnknownQueryParameters = true
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"token": {}}}
	config.Transformers = []huma.Transformer{withoutEcho}
	// Version 2 of the package refuses a name that is given twice, of which a proxy might read the other.
	config.Formats = map[string]huma.Format{}
	for _, name := range []string{"application/json", "json"} {
		config.Formats[name] = huma.Format{
			Marshal:   func(w io.Writer, v any) error { return json.MarshalWrite(w, v, json.Deterministic(true)) },
			Unmarshal: decodeBody,
		}
	}
	api := humago.New(mux, config)
	s.registerEntries(api)
	s.registerAccounts(api)
	s.registerEvents(api)
	api.OpenAPI().AddOperation(healthCheck)
	return refuseAmbiguous(api, mux)
}

// healthCheck is only described here. The gateway answers it, before it asks for the token.
var healthCheck = &huma.Operation{
	OperationID: "health", Method: http.MethodGet, Path: Prefix + "healthz", Summary: "Check that the store can be read",
	Security: []map[string][]string{{}},
	Responses: map[string]*huma.Response{
		"200": {Description: "The store can be read"},
		"503": {Description: "The store cannot be read"},
	},
}

// decodeBody puts the name of the member that is wrong at the start of its error, where withoutEcho finds it.
func decodeBody(data []byte, v any) error {
	err := json.Unmarshal(data, v)
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok && wrong.JSONPointer != "" {
		return fmt.Errorf("%s: %w", wrong.JSONPointer, cmp.Or(wrong.Err, errors.New("has the wrong type")))
	}
	return err
}

// refuseAmbiguous stops what would be misread: the mux would redirect a key with /../ to another, and huma reads only the first of a repeated parameter.
func refuseAmbiguous(api huma.API, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var mistakes []error
		if escaped := r.URL.EscapedPath(); path.Clean(escaped) != escaped {
			mistakes = append(mistakes, &huma.ErrorDetail{Location: "path", Message: "has a stray / or dots: percent-encode the key"})
		}
		for name, values := range r.URL.Query() {
			if len(values) > 1 {
				mistakes = append(mistakes, &huma.ErrorDetail{Location: "query." + name, Message: "is given twice: part a list by commas"})
			}
		}
		if len(mistakes) > 0 {
			_ = huma.WriteErr(api, humago.NewContext(nil, r, w), http.StatusUnprocessableEntity, "validation failed", mistakes...)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// operation describes one, and lets only as many run at once as there is room for.
func operation(api huma.API, room *semaphore.Weighted, id, method, route, summary string) huma.Operation {
	bound := func(ctx huma.Context, next func(huma.Context)) {
		if !room.TryAcquire(1) {
			ctx.SetHeader("Retry-After", "1")
			_ = huma.WriteErr(api, ctx, http.StatusTooManyRequests, "too many such requests at once: nothing of this one was done")
			return
		}
		defer room.Release(1)
		// This covers the longest wait. A stream sets its own.
		_, w := humago.Unwrap(ctx)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(maxWaitTime + writeTime))
		next(ctx)
	}
	return huma.Operation{OperationID: id, Method: method, Path: Prefix + route, Summary: summary, MaxBodyBytes: maxBody, Middlewares: huma.Middlewares{bound}}
}

// reply is a response with a JSON body.
type reply[T any] struct{ Body T }

// chainNamed lets a request leave out the name of the only chain.
func (s *Service) chainNamed(name string) (string, error) {
	chains := s.conn.Chains()
	if name == "" && len(chains) == 1 {
		return chains[0], nil
	}
	if !slices.Contains(chains, name) {
		return "", invalid("body.chain", fmt.Errorf("must be one of: %s", strings.Join(chains, ", ")))
	}
	return name, nil
}
