package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
)

var errTooLarge = errors.New("reply too large")

// trustedLength is the most that is allocated on the word of a Content-Length.
const trustedLength = 64 << 20

// readAll reads to the end of the body, so that the connection can be used again.
func readAll(ctx context.Context, resp *http.Response, limit int64, memory *Memory) ([]byte, error) {
	size := resp.ContentLength // -1 if unknown
	if size > limit {
		return nil, errTooLarge
	}
	var from io.Reader = resp.Body
	if strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") && size != 0 {
		// This gzip is faster than net/http's, and inflating a large reply costs more than decoding it.
		inflater, err := gzip.NewReader(resp.Body)
		if err != nil {
			return nil, err
		}
		from, size = inflater, -1
	}
	metered := &meter{Reader: io.LimitReader(from, limit+1), ctx: ctx, memory: memory}
	defer metered.release()
	if err := metered.reserve(size); err != nil {
		return nil, err
	}
	var (
		body []byte
		err  error
	)
	if size >= 0 && size <= trustedLength {
		buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		_, err = buffer.ReadFrom(metered)
		body = buffer.Bytes()
	} else {
		body, err = io.ReadAll(metered)
	}
	if int64(len(body)) > limit {
		return nil, errTooLarge
	}
	return body, err
}

// RetryAfter reads the header of that name.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if value == "" {
		return 0
	}
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e6) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}
