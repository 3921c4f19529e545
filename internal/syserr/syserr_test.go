package syserr_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/rpcrotor/rpcrotor/internal/expect"
	"github.com/rpcrotor/rpcrotor/internal/syserr"
)

func TestDiskFullReadsTheNumberOrItsText(t *testing.T) {
	full := syscall.ENOSPC
	if runtime.GOOS == "windows" {
		full = 112 // ERROR_DISK_FULL
	}
	for err, want := range map[error]bool{
		&os.PathError{Op: "write", Path: "outbox.db", Err: full}: true,
		errors.New("file resize error: " + full.Error()):         true,
		os.ErrPermission: false,
		nil:              false,
	} {
		expect.Equal(t, fmt.Sprintf("DiskFull(%v)", err), syserr.DiskFull(err), want)
	}
}
