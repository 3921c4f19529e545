package wire

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

var errTooLarge = errors.New("reply too large")

// trustedLength is the most that is allocated on the word of a Content-Length.
const trustedLength = 32 << 20

// readAll reads to the end of the body, so that the connection can be used again.
func readAll(resp *http.Response, limit int64) ([]byte, error) {
	size := resp.ContentLength
	if size > limit {
		return nil, errTooLarge
	}
	if size < 0 || size > trustedLength {
		body, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
		if int64(len(body)) > limit {
			return nil, errTooLarge
		}
		return body, err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(resp.Body, body); err != nil {
		return nil, err
	}
	_, err := io.Copy(io.Discard, resp.Body)
	return body, err
}

func retryAfter(header http.Header) time.Duration {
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
