package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/rpcrotor/rpcrotor/internal/syserr"
	"github.com/rpcrotor/rpcrotor/rotation"
)

var (
	errProxySetting = errors.New("the proxy variables in the environment are invalid")
	errNoReply      = errors.New("no reply in time")
	errNoConnection = errors.New("no connection in time")
)

// redactedError replaces an error of the network stack, whose fields can hold a host name that is a secret.
type redactedError struct {
	message  string
	sentinel error // for errors.Is: an errno, io.EOF or the like, none of which holds a name
}

func (f *redactedError) Error() string { return f.message }
func (f *redactedError) Unwrap() error { return f.sentinel }

func (s *conns) redact(err error) error {
	f := &redactedError{message: s.cfg.Redactor.Clean(err.Error(), 200)}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		f.sentinel = errno
	}
	for _, plain := range []error{io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, plain) {
			f.sentinel = plain
		}
	}
	return f
}

// connectFailure is the verdict on an exchange that never had a connection.
func (s *conns) connectFailure(ctx context.Context, err error) rotation.Verdict {
	v := rotation.Verdict{Class: rotation.Connection, Err: s.redact(err), NotSent: true}
	_, dns := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, errBusy):
		v.Class = rotation.Resources
	case ctx.Err() != nil:
		v.Err = errNoConnection
	case syserr.OutOfDescriptors(err), dns && outOfDescriptors():
		v.Class = rotation.Resources
	case syserr.NoNetwork(err):
		v.Cause = rotation.CauseNetwork
	case dns:
		v.Cause = rotation.CauseDNS
	}
	return v
}

// exchangeFailure is the verdict on an exchange that broke off.
func (s *conns) exchangeFailure(ctx context.Context, class rotation.Class, err error) rotation.Verdict {
	if ctx.Err() != nil {
		return rotation.Verdict{Class: rotation.Timeout, Err: &redactedError{errNoReply.Error(), ctx.Err()}}
	}
	s.disconnects.Add(1)
	return rotation.Verdict{Class: class, Err: s.redact(err)}
}

func overLimit(limit int64) rotation.Verdict {
	return rotation.Verdict{Class: rotation.TooLarge, Err: fmt.Errorf("the reply is over the limit of %d bytes", limit)}
}

// outOfDescriptors tries to open a file. A resolver that has run out of
// descriptors says so only in words, or claims that the name does not exist.
func outOfDescriptors() bool {
	f, err := os.Open(os.DevNull)
	if err != nil {
		return syserr.OutOfDescriptors(err)
	}
	_ = f.Close()
	return false
}
