package jsonrpc

import (
	"bytes"
	"sync"

	"encoding/json/jsontext"
)

type scanner struct {
	input bytes.Buffer // jsontext reads a Buffer in place
	dec   jsontext.Decoder
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// scan lends f a decoder over data.
func scan(data []byte, f func(*jsontext.Decoder)) { scanWith(data, Lenient, f) }

// Read applies a ResultReader to a result that was not offered to it.
func (read ResultReader) Read(result []byte) (value any, err error) {
	scanWith(result, Exact, func(dec *jsontext.Decoder) { value, err = read(dec) })
	return value, err
}

func scanWith(data []byte, opts jsontext.Options, f func(*jsontext.Decoder)) {
	s := scanners.Get().(*scanner)
	s.input = *bytes.NewBuffer(data)
	s.dec.Reset(&s.input, opts)
	f(&s.dec)
	s.input = bytes.Buffer{}
	s.dec.Reset(&s.input) // let go of data
	scanners.Put(s)
}

// readValue returns the next value as a part of data, which dec is reading.
func readValue(dec *jsontext.Decoder, data []byte) ([]byte, error) {
	value, err := dec.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(dec.InputOffset())
	return data[end-len(value) : end : end], nil
}
