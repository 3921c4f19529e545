package wire

import (
	"context"
	"io"

	"golang.org/x/sync/semaphore"
)

const (
	// sharedMemory is what the replies that are being read may take together.
	sharedMemory = 64 << 20
	// A reply takes memory in steps of this size, of which the first is not counted, so that small replies never wait.
	memoryStep = 256 << 10
)

// Memory bounds the replies that are being read at one time. Once they have used up what they
// share, one at a time of each endpoint may go on up to its own limit. So they never wait for
// each other in a circle, and an endpoint that stalls holds up no other.
type Memory struct {
	shared, overflow *semaphore.Weighted
}

// NewMemory returns a Memory that is not in use.
func NewMemory() *Memory {
	return &Memory{shared: semaphore.NewWeighted(sharedMemory), overflow: semaphore.NewWeighted(1)}
}

// ForEndpoint returns the same Memory, for the replies of one more endpoint.
func (m *Memory) ForEndpoint() *Memory {
	return &Memory{shared: m.shared, overflow: semaphore.NewWeighted(1)}
}

// meter counts the bytes of one reply against a Memory, which may be nil.
type meter struct {
	io.Reader
	ctx    context.Context
	memory *Memory

	read, held  int64
	overflowing bool
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.reserve(m.read + 1); err != nil {
		return 0, err
	}
	n, err := m.Reader.Read(p)
	m.read += int64(n)
	return n, err
}

// reserve waits until the reply may have the given size.
func (m *meter) reserve(size int64) error {
	lacking := size - memoryStep - m.held
	if lacking <= 0 || m.overflowing || m.memory == nil {
		return nil
	}
	if step := max(lacking, memoryStep); m.memory.shared.TryAcquire(step) {
		m.held += step
		return nil
	}
	err := m.memory.overflow.Acquire(m.ctx, 1)
	m.overflowing = err == nil
	return err
}

func (m *meter) release() {
	if m.held > 0 {
		m.memory.shared.Release(m.held)
	}
	if m.overflowing {
		m.memory.overflow.Release(1)
	}
}
