//go:build !unix

package wire

import "net"

// nothingToRead cannot tell on this system, and leaves it to net/http, which reads a close within moments.
func nothingToRead(net.Conn) bool { return true }
