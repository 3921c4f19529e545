// Package jsonrpc writes JSON-RPC requests, and reads replies as real endpoints shape them.
package jsonrpc

import (
	"bytes"
	"slices"
	"strconv"

	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
)

// Lenient accepts what encoding/json accepts, and skips the cost of checking more.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Exact matches names as encoding/json does, and refuses repeated ones, which that merges in its own way.
var Exact = json.JoinOptions(json.MatchCaseInsensitiveNames(true), jsonv1.MatchCaseSensitiveDelimiter(true), jsontext.AllowInvalidUTF8(true))

// AppendRequest appends one call. Params is valid JSON, or empty for none.
func AppendRequest(dst []byte, id uint64, method string, params []byte) []byte {
	dst = append(dst, `{"jsonrpc":"2.0","id":`...)
	dst = strconv.AppendUint(dst, id, 10)
	dst = append(dst, `,"method":`...)
	dst, _ = jsontext.AppendQuote(dst, method) // invalid UTF-8 is replaced
	if len(params) > 0 {
		dst = append(dst, `,"params":`...)
		dst = append(dst, params...)
	}
	return append(dst, '}')
}

// Call is a request as a client sent it. A notification has no ID.
type Call struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Params jsontext.Value `json:"params"`
}

// ParseCalls reads a request body, which is one call or a batch.
func ParseCalls(body []byte) (calls []Call, batch bool, err error) {
	batch = jsontext.Value(body).Kind() == '['
	if batch {
		err = json.Unmarshal(body, &calls, Lenient)
	} else {
		calls = make([]Call, 1)
		err = json.Unmarshal(body, &calls[0], Lenient)
	}
	return calls, batch, err
}

// AppendResponse appends the reply to a Call: its error if it has one, or else its result.
func AppendResponse(dst, id, result []byte, failure *Error) []byte {
	if len(id) == 0 {
		id = []byte("null")
	}
	member := `,"result":`
	if failure != nil {
		member = `,"error":`
		result, _ = json.Marshal(failure, Lenient) // its Data is valid JSON
	}
	dst = append(append(dst, `{"jsonrpc":"2.0","id":`...), id...)
	return append(append(append(dst, member...), result...), '}')
}

// Param returns the ith positional parameter, or nil.
func Param(params []byte, i int) []byte {
	var found []byte
	scan(params, func(dec *jsontext.Decoder) {
		if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '[' {
			return
		}
		for range i {
			if dec.SkipValue() != nil {
				return
			}
		}
		found, _ = readValue(dec, params)
	})
	return found
}

// EditParam returns params with the ith replaced. Any that are absent up to it are null.
func EditParam(params []byte, i int, edit func(jsontext.Value) (jsontext.Value, error)) ([]byte, error) {
	var list []jsontext.Value
	err := json.Unmarshal(params, &list, Lenient)
	if err != nil && len(params) > 0 {
		return nil, err
	}
	for len(list) <= i {
		list = append(list, jsontext.Value("null"))
	}
	list[i], err = edit(list[i])
	if err != nil {
		return nil, err
	}
	return json.Marshal(list, Lenient)
}

// Field returns a member of an object, or nil. It reads no further than that member.
func Field(object []byte, name string) []byte {
	var found []byte
	scan(object, func(dec *jsontext.Decoder) {
		if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '{' {
			return
		}
		for {
			key, err := dec.ReadValue()
			if err != nil {
				return
			}
			if string(key[1:len(key)-1]) == name {
				found, _ = readValue(dec, object)
				return
			}
			if dec.SkipValue() != nil {
				return
			}
		}
	})
	return found
}

// String returns the text of a JSON string, or "" for any other value.
func String(value []byte) string {
	if len(value) < 2 || value[0] != '"' {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

// IsNull reports whether a value is null or absent.
func IsNull(value []byte) bool { return len(value) == 0 || string(value) == "null" }

// Elements returns the values of an array, as parts of it. It returns false for anything else.
func Elements(array []byte) (elements [][]byte, ok bool) {
	scan(array, func(dec *jsontext.Decoder) {
		if tok, err := dec.ReadToken(); err != nil || tok.Kind() != '[' {
			return
		}
		for dec.PeekKind() != ']' {
			element, err := readValue(dec, array)
			if err != nil {
				return
			}
			elements = append(elements, element)
		}
		ok = true
	})
	return elements, ok
}

// List returns the array of the given values.
func List(elements [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(elements, []byte(",")), []byte("]"))
}
