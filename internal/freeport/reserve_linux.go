package freeport

import (
	"fmt"
	"sync"
	"syscall"
)

// Reserve binds a socket that never listens. Linux then gives its port to no socket
// that asks for any port, but lets a server that sets SO_REUSEADDR listen on it by number.
func Reserve() (Port, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return Port{}, fmt.Errorf("reserving a port: %w", err)
	}
	release := sync.OnceFunc(func() { _ = syscall.Close(socket) })
	number, err := bind(socket)
	if err != nil {
		release()
		return Port{}, fmt.Errorf("reserving a port: %w", err)
	}
	return Port{Number: number, Release: release}, nil
}

func bind(socket int) (port int, err error) {
	if err := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	if err := syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return 0, err
	}
	address, err := syscall.Getsockname(socket)
	if err != nil {
		return 0, err
	}
	return address.(*syscall.SockaddrInet4).Port, nil
}
