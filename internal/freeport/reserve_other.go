//go:build !linux

package freeport

import "net"

// Reserve returns a port that is free now. Only on Linux is it kept from other sockets.
func Reserve() (Port, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return Port{}, err
	}
	return Port{Number: listener.Addr().(*net.TCPAddr).Port, Release: func() {}}, listener.Close()
}
