package payments

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rpcrotor/rpcrotor/internal/text"
	"github.com/rpcrotor/rpcrotor/ledgerconn/outbox"
)

// invalid is the error of one field. A location is such as "body.value".
func invalid(location string, err error) error {
	return huma.Error422UnprocessableEntity("validation failed", &huma.ErrorDetail{Location: location, Message: err.Error()})
}

// locations maps the fields that the outbox names to those of a request. The only option that can be wrong here is private, for lack of gas.
var locations = map[string]string{"Key": "path.key", "Options": "body.gas"}

// explain gives an error of the outbox its status.
func (s *Service) explain(err error) error {
	words := text.Clean(strings.TrimPrefix(err.Error(), "outbox: "), 1000)
	if mistake, ok := errors.AsType[*outbox.InvalidError](err); ok {
		return invalid(cmp.Or(locations[mistake.Field], "body."+strings.ToLower(mistake.Field)), mistake)
	}
	switch _, conflict := errors.AsType[*outbox.ConflictError](err); {
	case conflict, errors.Is(err, outbox.ErrRefused):
		return huma.Error409Conflict(words)
	case errors.Is(err, outbox.ErrUnknownKey):
		return huma.Error404NotFound(words)
	case errors.Is(err, outbox.ErrCursor):
		return huma.Error410Gone(words)
	case errors.Is(err, outbox.ErrFull):
		return huma.ErrorWithHeaders(huma.Error429TooManyRequests(words), retrySoon)
	case errors.Is(err, outbox.ErrUnavailable), errors.Is(err, outbox.ErrClosed), errors.Is(err, outbox.ErrDiskFull):
		return huma.ErrorWithHeaders(huma.Error503ServiceUnavailable(words), retrySoon)
	}
	s.log.Error().Str("error", words).Msg("a request to the outbox failed")
	return huma.Error500InternalServerError(words)
}

var retrySoon = http.Header{"Retry-After": {"1"}}

// withoutEcho drops the copy of the request that huma puts in an error, as that may hold a key which was sent by mistake.
// It also puts the first mistake in the summary, for callers that show only that.
func withoutEcho(_ huma.Context, _ string, body any) (any, error) {
	if problem, ok := body.(*huma.ErrorModel); ok && len(problem.Errors) > 0 {
		problem.Errors = problem.Errors[:min(len(problem.Errors), 16)]
		for _, detail := range problem.Errors {
			detail.Value = nil
			if member, message, ok := strings.Cut(detail.Message, ": "); ok && strings.HasPrefix(member, "/") {
				detail.Location, detail.Message = "body."+member[1:], message
			}
			detail.Location, detail.Message = text.Clean(detail.Location, 40), text.Clean(detail.Message, 300)
		}
		problem.Detail = problem.Errors[0].Location + ": " + problem.Errors[0].Message
	}
	return body, nil
}
