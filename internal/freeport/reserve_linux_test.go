package freeport_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/freeport"
)

func TestAReservedPortGoesOnlyToItsServer(t *testing.T) {
	reserved := map[string]freeport.Port{}
	for range 100 { // so many that some of the listeners below would get one
		port, err := freeport.Reserve()
		expect.OK(t, err)
		defer port.Release()
		reserved[port.Address()] = port
	}
	for range 1000 {
		other, err := net.Listen("tcp", "127.0.0.1:0")
		expect.OK(t, err)
		_, taken := reserved[other.Addr().String()]
		expect.Equal(t, "a reserved port was given away", taken, false)
		expect.OK(t, other.Close())
	}
	for address := range reserved {
		_, err := net.Dial("tcp", address)
		expect.Is(t, err, syscall.ECONNREFUSED)
		server, err := net.Listen("tcp", address)
		expect.OK(t, err)
		expect.OK(t, server.Close())
	}
}
