//go:build !unix

package wire

import "net"

// quiet cannot look into a socket here, so every write gets a fresh connection.
func quiet(net.Conn) bool { return false }
