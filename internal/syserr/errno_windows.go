package syserr

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// Package syscall defines ENOSPC and its kin here too, but Windows never returns those numbers.
var (
	outOfDescriptors = []syscall.Errno{windows.WSAEMFILE, windows.WSAENOBUFS, windows.ERROR_TOO_MANY_OPEN_FILES}
	noNetwork        = []syscall.Errno{windows.WSAENETUNREACH, windows.WSAENETDOWN, windows.ERROR_NETWORK_UNREACHABLE}
	diskFull         = []syscall.Errno{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED}
)
