//go:build !windows

package syserr

import "syscall"

var (
	outOfDescriptors = []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS}
	noNetwork        = []syscall.Errno{syscall.ENETUNREACH, syscall.ENETDOWN}
	diskFull         = []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}
)
