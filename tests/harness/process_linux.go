package harness

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent covers a test that times out or is killed, and so runs no clean-up.
func dieWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// BreakDisk makes every write to a file fail in the process, until mend is called.
func (p *Process) BreakDisk() (mend func()) {
	p.t.Helper()
	var before unix.Rlimit
	Check(unix.Prlimit(p.command.Process.Pid, unix.RLIMIT_FSIZE, nil, &before))
	Check(unix.Prlimit(p.command.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: before.Max}, nil))
	return func() { Check(unix.Prlimit(p.command.Process.Pid, unix.RLIMIT_FSIZE, &before, nil)) }
}

// ResidentBytes is the memory of a process that is still running.
func (p *Process) ResidentBytes() int {
	var size, resident int
	Must(fmt.Sscan(string(Must(os.ReadFile(fmt.Sprint("/proc/", p.command.Process.Pid, "/statm")))), &size, &resident))
	return resident * os.Getpagesize()
}
