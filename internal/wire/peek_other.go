//go:build !unix

package wire

import "net"

// nothingToRead cannot look into a socket here, so every write gets a fresh connection.
func nothingToRead(net.Conn) bool { return false }
