package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/rpcrotor/rpcrotor/rotation"
)

var (
	errProxySetting = errors.New("the proxy variables in the environment are invalid")
	errNoReply      = errors.New("no reply in time")
	errNoConnection = errors.New("no connection in time")
)

// failure stands in for an error of the network stack, whose fields can hold
// a host name that is a secret. It keeps only identities that hold no text.
type failure struct {
	message  string
	identity error
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.identity }

func (s *conns) flatten(err error) error {
	f := &failure{message: s.cfg.Redactor.Clean(err.Error(), 200)}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		f.identity = errno
	}
	for _, plain := range []error{io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, plain) {
			f.identity = plain
		}
	}
	return f
}

// connectFailure is the verdict on an exchange that never had a connection.
func (s *conns) connectFailure(ctx context.Context, err error) rotation.Verdict {
	v := rotation.Verdict{Class: rotation.Connection, Err: s.flatten(err), NotSent: true}
	_, dns := errors.AsType[*net.DNSError](err)
	switch {
	case ctx.Err() != nil:
		v.Err = errNoConnection
	case isAny(err, syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS), dns && exhausted():
		v.Class = rotation.Resources
	case isAny(err, syscall.ENETUNREACH, syscall.ENETDOWN):
		v.Cause = rotation.CauseNetwork
	case dns:
		v.Cause = rotation.CauseDNS
	}
	return v
}

// exchangeFailure is the verdict on an exchange that broke off.
func (s *conns) exchangeFailure(ctx context.Context, class rotation.Class, err error) rotation.Verdict {
	if ctx.Err() != nil {
		return rotation.Verdict{Class: rotation.Timeout, Err: &failure{errNoReply.Error(), ctx.Err()}}
	}
	s.disconnects.Add(1)
	return rotation.Verdict{Class: class, Err: s.flatten(err)}
}

func overLimit(limit int64) rotation.Verdict {
	return rotation.Verdict{Class: rotation.TooLarge, Err: fmt.Errorf("the reply is over the limit of %d bytes", limit)}
}

func isAny(err error, errnos ...syscall.Errno) bool {
	for _, errno := range errnos {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}

// exhausted reports whether the process is out of file descriptors. A resolver
// that is says so only in words, or claims that the name does not exist.
func exhausted() bool {
	f, err := os.Open(os.DevNull)
	if err != nil {
		return isAny(err, syscall.EMFILE, syscall.ENFILE)
	}
	_ = f.Close()
	return false
}
