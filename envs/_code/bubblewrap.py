"""The bubblewrap command that shuts a Python interpreter off from the host."""

import errno
import os
import shutil
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from escalate._base.errors import Unavailable, needs_extra

DISK_BYTES = 32 * 1024**2
REMEDY = (
    "It needs Linux with bubblewrap 0.7 or later and libseccomp (apt install bubblewrap "
    "libseccomp2), and leave to create namespaces, which containers and AppArmor may withhold. "
    'On a machine that you can afford to lose, tasks.sandbox = "none" runs programs without one.'
)

_CLONE_THREAD = 0x10000
# Limits on time and memory bind one process, so there is only one. The next group holds memory
# that no limit counts, and the last is kernel surface that no solution needs.
_REFUSED_CALLS = (
    *("fork", "vfork"),
    *("memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open"),
    *("unshare", "setns", "mount", "ptrace", "bpf", "io_uring_setup", "userfaultfd"),
    *("perf_event_open", "add_key", "request_key", "keyctl"),
)


def interpreter() -> Path:
    """The real interpreter, not a virtual environment's link to it or copy of it."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def library_folder() -> Path:
    return Path(sysconfig.get_path("stdlib")).resolve().parent


def find() -> str:
    if sys.platform != "linux" or not (program := shutil.which("bwrap")):
        raise Unavailable(f"Generated programs run in a sandbox, and there is none. {REMEDY}")
    return program


def wrapper(program: str, filter_descriptor: int, as_root: bool) -> list[str]:
    """What goes before the interpreter's own command. The descriptor reads `call_filter`."""
    command = [program, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += [f"--unshare-{kind}" for kind in ("pid", "net", "ipc", "uts", "cgroup-try")]
    # Root in a user namespace is still root to the limit on threads, so it must change user.
    to_change_user = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    command += to_change_user if as_root else ["--unshare-user"]
    command += ["--size", str(DISK_BYTES), "--perms", "1777", "--tmpfs", "/scratch"]
    command += [*_runtime(), "--remount-ro", "/", "--chdir", "/scratch"]
    # With no /proc, an interpreter cannot find libraries relative to itself.
    command += ["--setenv", "LD_LIBRARY_PATH", str(library_folder())]
    return [*command, "--hostname", "sandbox", "--seccomp", str(filter_descriptor), "--"]


@cache
def _runtime() -> list[str]:
    system = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
    shown = [*map(Path, system), library_folder(), library_folder().with_name("lib"), interpreter()]
    devices = [Path("/dev/null"), Path("/dev/urandom")]
    mounts = []
    for path in dict.fromkeys(filter(Path.exists, shown + devices)):
        # Left to bubblewrap, the folders on the way are closed to other users.
        for parent in reversed(path.parents[:-1]):
            mounts += ["--dir", str(parent)]
        mounts += ["--dev-bind" if path in devices else "--ro-bind", str(path), str(path)]
    if (packages := Path(sysconfig.get_path("stdlib"), "site-packages").resolve()).is_dir():
        mounts += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    return mounts


@cache
def call_filter() -> bytes:
    """A seccomp program that allows threads, but no new process."""
    try:
        with needs_extra("acecode"):
            import pyseccomp as seccomp  # type: ignore[import-untyped]
    except RuntimeError as error:
        raise Unavailable(f"The sandbox cannot start: {error}. {REMEDY}") from error

    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    for call in _REFUSED_CALLS:
        # An older libseccomp does not know the newest calls.
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, call) != -1:
            rules.add_rule(refuse, call)
    rules.add_rule(refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0))
    # A filter cannot read the flags of clone3. Told that it is missing, libc uses clone.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        return os.pread(file.fileno(), 1024**2, 0)
