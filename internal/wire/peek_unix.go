//go:build unix

package wire

import (
	"net"
	"syscall"
)

// nothingToRead reports whether the kernel holds nothing new for an idle connection:
// no close, reset or goodbye that net/http has yet to read.
func nothingToRead(c net.Conn) bool {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return true // there is no telling, and net/http reads a close within moments
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	// Go's sockets do not block, so an empty one answers EAGAIN.
	err = raw.Control(func(fd uintptr) { _, _, peeked = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) })
	return err == nil && peeked == syscall.EAGAIN
}
