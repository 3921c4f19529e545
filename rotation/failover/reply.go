package failover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rpcrotor/rpcrotor/internal/wire"
	"github.com/rpcrotor/rpcrotor/rotation"
)

const peekSize, maxPreview = 512, 120

// JSON is a Config.Check that refuses a body which cannot be JSON, such as a CDN's page.
func JSON(resp *http.Response, start []byte) error {
	start = bytes.TrimLeft(start, " \t\r\n\uFEFF")
	switch {
	case resp.Request.Method == http.MethodHead || resp.StatusCode == http.StatusNoContent:
	case resp.Header.Get("Content-Encoding") != "" && strings.Contains(resp.Header.Get("Content-Type"), "json"):
	case !startsJSON.Match(start):
		return ErrNotJSON
	}
	return nil
}

var startsJSON = regexp.MustCompile(`^([{["]|(-?[0-9][0-9.eE+-]*|true|false|null)\s*$)`)

// verdict judges a reply by its status.
func (b *base) verdict(resp *http.Response) rotation.Verdict {
	v := rotation.Verdict{Class: rotation.Answer}
	switch status := resp.StatusCode; {
	case status >= 200 && status < 400:
		return rotation.Verdict{Class: rotation.OK}
	case status == http.StatusNotFound || status == http.StatusGone || status == http.StatusUnavailableForLegalReasons:
		v.Class = rotation.Missing
	case status == http.StatusForbidden || status == http.StatusNotImplemented: // as often about one resource as about the endpoint
		v.Class = rotation.Unrecognized
	case status == http.StatusUnauthorized:
		v.Class = rotation.Auth
	case status == http.StatusPaymentRequired:
		v.Class = rotation.Quota
	case status == http.StatusTooManyRequests:
		v.Class = rotation.RateLimit
	case status >= 500 || status < 200 || status == http.StatusRequestTimeout:
		v.Class = rotation.Server
	}
	v.Wait, v.Err = wire.RetryAfter(resp.Header), &ReplyError{Endpoint: b.name, Status: resp.StatusCode}
	return v
}

// judge also reports whether the caller may be given the reply.
func (tr *trip) judge(b *base, asked *url.URL, resp *http.Response) (v rotation.Verdict, usable bool) {
	if slices.Contains(tr.cfg.Answers, resp.StatusCode) {
		v.Class = rotation.Answer
	} else {
		v = b.verdict(resp)
	}
	// A client would pass these on, to the next endpoint or to its caller.
	resp.Header.Del("Set-Cookie")
	resp.Header.Del("Content-Location")
	var flaw error
	switch redirect := !b.relocate(asked, resp) || tr.mode == rotation.Once; {
	case resp.StatusCode/100 == 3 && resp.StatusCode != http.StatusNotModified && redirect:
		flaw = errRedirect
	case resp.StatusCode/100 == 2 && tr.cfg.Check != nil:
		start, err := peek(resp)
		if err != nil {
			return rotation.Verdict{Class: rotation.Server, Err: err}, false
		}
		flaw = tr.cfg.Check(resp, start)
		if flaw != nil {
			return rotation.Verdict{Class: rotation.Server, Err: &ReplyError{b.name, resp.StatusCode, b.preview(start), flaw}}, false
		}
	}
	if flaw != nil {
		return rotation.Verdict{Class: rotation.Server, Err: &ReplyError{Endpoint: b.name, Status: resp.StatusCode, Err: flaw}}, false
	}
	return v, resp.StatusCode >= 200 && (v.Class.Final() || v.Class.Tentative() || tr.mode == rotation.Once || tr.cfg.Attempts == 1)
}

// preview leaves out the last word of a body that goes on, which could be half a secret.
func (b *base) preview(start []byte) string {
	return b.redactor.Clean(string(start[:max(bytes.LastIndexAny(start, " \t\n<>\"'"), 0)+min(len(start), 1)]), maxPreview)
}

// relocate rewrites a Location under the base URL as a path of the caller's. For any
// other it returns false, and removes one that would be followed or that holds a secret.
func (b *base) relocate(asked *url.URL, resp *http.Response) bool {
	location := resp.Header.Get("Location")
	to, err := asked.Parse(location)
	if err != nil || location == "" {
		resp.Header.Del("Location")
		return false
	}
	rest, under := strings.CutPrefix(to.EscapedPath(), strings.TrimSuffix(b.url.EscapedPath(), "/")+"/")
	if !under || to.Host != asked.Host || to.Scheme != asked.Scheme {
		if resp.StatusCode/100 == 3 || b.redactor.Redact(location) != location {
			resp.Header.Del("Location")
		}
		return false
	}
	query := to.Query()
	for name := range b.url.Query() {
		query.Del(name)
	}
	resp.Header.Set("Location", strings.TrimSuffix("/"+strings.TrimLeft(rest, "/")+"?"+query.Encode(), "?"))
	return true
}

// peek returns the first bytes that are not all space, and leaves them to be read again.
func peek(resp *http.Response) ([]byte, error) {
	start := make([]byte, 0, peekSize)
	var err error
	for err == nil && len(start) < peekSize && len(bytes.TrimSpace(start)) == 0 {
		var n int
		n, err = resp.Body.Read(start[len(start):peekSize])
		start = start[:len(start)+n]
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	return start, nil
}

// body ends a read that stalls.
type body struct {
	io.ReadCloser
	caller   context.Context
	cancel   context.CancelFunc
	patience time.Duration
	stalled  atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	timer := time.AfterFunc(b.patience, func() {
		b.stalled.Store(true)
		b.cancel()
	})
	defer timer.Stop()
	n, err := b.ReadCloser.Read(p)
	switch {
	case err == nil || errors.Is(err, io.EOF):
	case b.caller.Err() != nil:
		err = b.caller.Err()
	case b.stalled.Load():
		err = fmt.Errorf("the body stalled for %v: %w", b.patience, context.DeadlineExceeded)
	}
	return n, err
}

func (b *body) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
