// Package decode reads the common shapes of large results in one pass, into
// go-ethereum's own types.
//
// It accepts only what go-ethereum accepts, and gives equal values. An error
// from it is no verdict: it means that go-ethereum's decoder must decide.
// Each decoder must have the options of jsonrpc.Exact.
package decode

import (
	"bytes"
	"errors"

	"encoding/json/jsontext"
	"encoding/json/v2"
)

var errRare = errors.New("left to go-ethereum")

// each reads an array, and calls element with the decoder at each of its values.
func each(dec *jsontext.Decoder, element func() error) error {
	if dec.PeekKind() != '[' {
		return errRare
	}
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != ']' {
		err = element()
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}

// keeping decodes the next value, and also returns its text. The decoder must hold its whole input.
func keeping(dec *jsontext.Decoder, into any) ([]byte, error) {
	dec.PeekKind() // a new decoder has yet to take its input
	rest, start := dec.UnreadBuffer(), dec.InputOffset()
	if err := json.UnmarshalDecode(dec, into); err != nil {
		return nil, err
	}
	return bytes.TrimLeft(rest[:dec.InputOffset()-start], ",: \t\r\n"), nil
}
