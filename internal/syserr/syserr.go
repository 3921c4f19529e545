// Package syserr recognises failures of this host, whose error numbers differ between operating systems.
package syserr

import (
	"errors"
	"slices"
	"strings"
	"syscall"
)

// OutOfDescriptors reports that the process or the system can open no more files or sockets.
func OutOfDescriptors(err error) bool { return isAny(err, outOfDescriptors) }

// NoNetwork reports that this host has no route to the network.
func NoNetwork(err error) bool { return isAny(err, noNetwork) }

// DiskFull reports that a file cannot grow. It also reads the error's text, which is all that bbolt keeps when it grows a file.
func DiskFull(err error) bool {
	return err != nil && slices.ContainsFunc(diskFull, func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || strings.Contains(err.Error(), errno.Error())
	})
}

func isAny(err error, errnos []syscall.Errno) bool {
	return slices.ContainsFunc(errnos, func(errno syscall.Errno) bool { return errors.Is(err, errno) })
}
