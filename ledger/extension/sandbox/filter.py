"""The system calls that a tool may make.

A worker is one process with one thread. That limit binds root, which RLIMIT_NPROC does not, and it makes the
limit on a process's memory a limit on the tool's.
"""

import errno
import socket
import tempfile
from functools import cache

from ledger.extension.sandbox.errors import make_sandbox_unavailable_error
from ledger.extras import require_extra

_SPAWN_SYSCALLS = "clone clone3 fork vfork"
_ALLOWED_SYSCALLS = """
    execve exit exit_group arch_prctl set_tid_address set_robust_list rseq futex restart_syscall
    brk mmap mremap munmap mprotect madvise
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer pause
    getpid gettid getppid getuid geteuid getgid getegid uname getrandom getrusage times prlimit64 getrlimit
    sched_getaffinity sched_yield clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep
    open openat close read readv pread64 write writev pwrite64 lseek dup dup2 dup3 fcntl ioctl flock pipe pipe2
    stat fstat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 ftruncate fsync fdatasync
    umask chmod fchmod fchmodat utimensat
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    connect sendto recvfrom shutdown getsockname getpeername getsockopt setsockopt
"""


@cache
def build_seccomp_program() -> bytes:
    """Starting a process or thread kills the worker. Any other call that is not listed fails."""
    try:
        with require_extra("extension"):
            import pyseccomp as seccomp  # type: ignore[import-untyped]
    except RuntimeError:
        raise make_sandbox_unavailable_error("libseccomp is not installed") from None

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
    for name in _SPAWN_SYSCALLS.split():
        rules.add_rule(seccomp.KILL_PROCESS, name)
    for name in _ALLOWED_SYSCALLS.split():
        rules.add_rule(seccomp.ALLOW, name)
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
        for name in ("socket", "socketpair"):
            rules.add_rule(seccomp.ALLOW, name, seccomp.Arg(0, seccomp.EQ, family))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
