package wire

import (
	"bytes"
	"errors"
	"sync/atomic"
)

// The states of a sealableBody. It leaves untouched once, and for good.
const (
	untouched int32 = iota
	opened
	sealed
)

var errSealed = errors.New("the request was withdrawn")

// sealableBody is a request body that can prove it never left. The transport's
// first Read and the caller's seal race for one atomic state, so the answer
// holds even while the transport's goroutines are still running.
type sealableBody struct {
	state atomic.Int32
	data  bytes.Reader // not embedded: its WriteTo would get around Read
}

func newSealableBody(data []byte) *sealableBody {
	b := new(sealableBody)
	b.data.Reset(data)
	return b
}

func (b *sealableBody) Read(p []byte) (int, error) {
	if !b.open() {
		return 0, errSealed
	}
	return b.data.Read(p)
}

// open reports whether bytes may leave, in which case the body can no longer be sealed.
func (b *sealableBody) open() bool {
	b.state.CompareAndSwap(untouched, opened)
	return b.state.Load() == opened
}

func (b *sealableBody) Close() error { return nil }

// seal reports whether no byte has been read, in which case none ever will be.
func (b *sealableBody) seal() bool { return b.state.CompareAndSwap(untouched, sealed) }
