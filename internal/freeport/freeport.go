// Package freeport reserves loopback ports for servers that start later, or that stop and start again.
package freeport

import "fmt"

// Port is a reserved TCP port of 127.0.0.1. While no server listens on it, connections to it are refused.
type Port struct {
	Number int
	// Release ends the reservation. It may be called more than once.
	Release func()
}

// Address is the port with its host.
func (p Port) Address() string { return fmt.Sprint("127.0.0.1:", p.Number) }
