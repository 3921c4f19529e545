package wire

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
)

var errTooLarge = errors.New("reply too large")

const (
	// trustedLength is the most that is allocated on the word of a Content-Length.
	trustedLength    = 64 << 20
	minLent, maxLent = 16 << 10, 2 * trustedLength
)

// buffers holds large bodies that have been decoded, as clearing and collecting a new one costs a tenth of decoding it.
var buffers sync.Pool

// inflaters stand in for the transport's own, as inflating a large reply costs more than decoding it.
var inflaters = sync.Pool{New: func() any { return new(gzip.Reader) }}

// Recycle takes back the body of a reply that was lent. Nothing may use it afterwards.
func Recycle(body []byte) {
	if cap(body) >= minLent && cap(body) <= maxLent {
		buffers.Put(bytes.NewBuffer(body[:0]))
	}
}

// readAll reads to the end of the body, so that the connection can be used again.
func readAll(resp *http.Response, limit int64, lend bool) ([]byte, error) {
	size := resp.ContentLength
	if size > limit {
		return nil, errTooLarge
	}
	var from io.Reader = resp.Body
	if strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") && size != 0 {
		inflater := inflaters.Get().(*gzip.Reader)
		defer inflaters.Put(inflater)
		if err := inflater.Reset(resp.Body); err != nil {
			return nil, err
		}
		from, size = inflater, -1
	}
	var buffer *bytes.Buffer
	if lend && (size < 0 || size >= minLent) {
		buffer, _ = buffers.Get().(*bytes.Buffer)
	}
	if buffer == nil && size >= 0 && size < minLent {
		body := make([]byte, size)
		_, err := io.ReadFull(resp.Body, body)
		if err == nil {
			_, err = io.Copy(io.Discard, resp.Body)
		}
		return body, err
	} else if buffer == nil {
		buffer = new(bytes.Buffer)
	}
	buffer.Grow(int(min(max(size, 0), trustedLength)) + bytes.MinRead)
	from = io.LimitReader(from, limit+1)
	n, err := buffer.ReadFrom(io.LimitReader(from, trustedLength))
	body := buffer.Bytes()
	if n == trustedLength && err == nil { // past this, a buffer that doubles would hold four times the reply
		body, err = io.ReadAll(io.MultiReader(buffer, from))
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
