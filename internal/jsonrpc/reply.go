package jsonrpc

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	"encoding/json/jsontext"
)

// Reply is one reply. Its slices are parts of the body that it was read from.
type Reply struct {
	ID     []byte
	Result []byte // nil if absent
	Value  any    // what a ResultReader made of Result, if it could
	Error  *Error // can stand beside a Result
}

// ResultReader decodes a result as it is met. The decoder has the options of [Exact].
type ResultReader func(*jsontext.Decoder) (any, error)

// Error is a JSON-RPC error.
type Error struct {
	Code    int            `json:"code"`
	Message string         `json:"message"`
	Data    jsontext.Value `json:"data,omitzero"`
}

// Binary reports data that is one hexadecimal string, as a revert's is, and so holds no words.
func (e *Error) Binary() bool {
	digits, ok := bytes.CutPrefix(e.Data, []byte(`"0x`))
	return ok && string(bytes.TrimLeft(digits, "0123456789abcdefABCDEF")) == `"`
}

// Number returns the reply's id, if it is one that we could have sent.
// Some gateways return it as a string.
func (r *Reply) Number() (uint64, bool) {
	n, err := strconv.ParseUint(string(bytes.Trim(r.ID, `"`)), 10, 64)
	return n, err == nil
}

var (
	errNotObject = errors.New("not a JSON object")
	errTrailing  = errors.New("data after the reply")
	errTooMany   = errors.New("far more replies than calls")
)

// ParseReplies reads a body that holds one reply, or an array of at most limit.
// A lone reply is offered to read, if that is set; its refusal costs only a second pass.
func ParseReplies(body []byte, limit int, read ResultReader) (replies []Reply, err error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if read != nil {
		if replies, err := parseReplies(body, 0, read, Exact); err == nil {
			return replies, nil
		}
	}
	return parseReplies(body, limit, nil, Lenient)
}

func parseReplies(body []byte, limit int, read ResultReader, opts jsontext.Options) (replies []Reply, err error) {
	scanWith(body, opts, func(dec *jsontext.Decoder) {
		if dec.PeekKind() == '[' {
			replies, err = readArray(dec, body, limit)
		} else {
			replies = make([]Reply, 1)
			err = readReply(dec, body, &replies[0], read)
		}
		if err != nil {
			return
		}
		if _, end := dec.ReadToken(); !errors.Is(end, io.EOF) {
			err = errTrailing
		}
	})
	return replies, err
}

func readArray(dec *jsontext.Decoder, body []byte, limit int) ([]Reply, error) {
	if _, err := dec.ReadToken(); err != nil {
		return nil, err
	}
	replies := make([]Reply, 0, min(max(limit/2-8, 0), len(body)/16))
	for dec.PeekKind() != ']' {
		if len(replies) == limit {
			return nil, errTooMany
		}
		replies = append(replies, Reply{})
		// One bad entry must not cost the others their results.
		if err := readReply(dec, body, &replies[len(replies)-1], nil); errors.Is(err, errNotObject) {
			if err := dec.SkipValue(); err != nil {
				return nil, err
			}
		} else if err != nil {
			return nil, err
		}
	}
	_, err := dec.ReadToken()
	return replies, err
}

func readReply(dec *jsontext.Decoder, body []byte, r *Reply, read ResultReader) error {
	if dec.PeekKind() != '{' {
		return errNotObject
	}
	start := dec.InputOffset()
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	var failure, message, ignored []byte
	for dec.PeekKind() != '}' {
		key, err := dec.ReadValue()
		if err != nil {
			return err
		}
		into := &ignored
		switch string(key) {
		case `"id"`:
			into = &r.ID
		case `"result"`:
			into = &r.Result
		case `"error"`:
			into = &failure
		case `"message"`:
			into = &message
		}
		if from := dec.InputOffset(); into == &r.Result && read != nil && dec.PeekKind() != 'n' {
			r.Value, err = read(dec)
			r.Result = bytes.TrimLeft(body[from:dec.InputOffset()], ": \t\r\n")
		} else {
			*into, err = readValue(dec, body)
		}
		if err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	switch {
	case !IsNull(failure):
		r.Error = parseError(failure)
	case r.Result == nil && message != nil: // an error with no envelope
		r.Error = parseError(bytes.TrimLeft(body[start:dec.InputOffset()], ", \t\r\n"))
	}
	return err
}

// parseError accepts any value, as an error that is misshapen is still an error.
func parseError(value []byte) *Error {
	if value[0] != '{' {
		return &Error{Message: textOf(value)}
	}
	e := &Error{Message: textOf(Field(value, "message"))}
	e.Code, _ = strconv.Atoi(textOf(Field(value, "code")))
	if data := Field(value, "data"); !IsNull(data) {
		e.Data = bytes.Clone(data)
	}
	return e
}

func textOf(value []byte) string {
	if IsNull(value) || value[0] == '"' {
		return String(value)
	}
	return string(value)
}

// FirstID returns the first id in a message that could be one of ours. It reads no further.
func FirstID(message []byte) (id uint64, ok bool) {
	if jsontext.Value(message).Kind() != '[' {
		return (&Reply{ID: Field(message, "id")}).Number()
	}
	scan(message, func(dec *jsontext.Decoder) {
		for _, err := dec.ReadToken(); err == nil && !ok; {
			var element []byte
			element, err = readValue(dec, message)
			id, ok = (&Reply{ID: Field(element, "id")}).Number()
		}
	})
	return id, ok
}

// ErrorIn returns the error that a body holds, if any.
func ErrorIn(body []byte) *Error {
	if replies, err := ParseReplies(body, 1, nil); err == nil && len(replies) == 1 {
		return replies[0].Error
	}
	return nil
}
