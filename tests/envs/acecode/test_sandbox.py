"""Each program here stops by itself, so it would do no harm even if the sandbox failed."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from exercises import is_correct, write_rows

from escalate._base.errors import Unavailable
from escalate.envs import load_environment
from escalate.envs._code import bubblewrap
from escalate.envs._code import sandbox as module
from escalate.envs._code.sandbox import Sandbox

pytestmark = pytest.mark.needs("bwrap")

ROW = {"question": "Give one.", "test_cases": ["assert f() == 1"]}
IMPORTS = "import os, resource, socket, subprocess, sys, threading, time\n"
MANY_THREADS = """
done = threading.Event()
for _ in range({}):
    threading.Thread(target=done.wait, args=[10]).start()
"""


@pytest.fixture(scope="module")
def sandbox():
    return Sandbox("bubblewrap", seconds=1, memory_mb=512)


def finishes(sandbox, program, *tests):
    return sandbox.run("", IMPORTS + program, "", tests) is not None


def is_refused(sandbox, program, error):
    """Whether it raises that very error, which a slip in the test's own program would not."""
    test = f"try:\n    exec({program!r})\nexcept {error}:\n    pass\nelse:\n    assert False"
    return finishes(sandbox, "", test)


def test_an_ordinary_program_has_what_it_needs(sandbox):
    program = """
import asyncio, dataclasses, decimal, hashlib, sqlite3, tempfile, uuid, zlib
print("é" * 10_000)
open("own", "w").write("x")
tempfile.mkstemp()
asyncio.run(asyncio.sleep(0))
held = bytes(100 * 1024**2)
"""
    assert finishes(Sandbox("bubblewrap", 10, 512), program + MANY_THREADS.format(8))
    assert finishes(sandbox, "assert os.listdir() == []")


def test_a_loop_is_stopped(sandbox):
    assert not finishes(sandbox, "while time.process_time() < 5: pass")


def test_a_program_that_waits_is_given_longer_but_not_for_ever(sandbox, monkeypatch):
    assert finishes(sandbox, "time.sleep(1.2)")
    monkeypatch.setattr(module, "WALL_FACTOR", 0.2)
    assert not finishes(sandbox, "time.sleep(20)")


@pytest.mark.parametrize(
    ("program", "error"),
    [
        ("os.fork() or os._exit(0)", "PermissionError"),
        ("subprocess.run([sys.executable, '-V'])", "PermissionError"),
        ("threading.stack_size(65536)" + MANY_THREADS.format(100), "RuntimeError"),
        ("bytes(1024**3)", "MemoryError"),
        ("os.memfd_create('uncounted')", "PermissionError"),
        ("for _ in range(100): print('x' * 1024**2)", "OSError"),
        ("for n in range(50): open(str(n), 'wb').write(bytes(2 * 1024**2))", "OSError"),
        ("resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "ValueError"),
        ("os.setuid(0)", "OSError"),
        ("input()", "EOFError"),
        ("import pytest", "ImportError"),
    ],
    ids=range(11),
)
def test_limits_hold(sandbox, program, error):
    assert is_refused(sandbox, program, error)


def test_programs_do_not_share_a_count_of_threads(sandbox):
    programs = [MANY_THREADS.format(n) + "time.sleep(0.5)" for n in (20, 21)]
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda program: finishes(sandbox, program), programs))


def test_host_files_are_out_of_reach(sandbox, tmp_path):
    (tmp_path / "secret").write_text("1")
    for path in tmp_path / "secret", Path(__file__):
        assert is_refused(sandbox, f"open({str(path)!r})", "FileNotFoundError")
    for path in tmp_path / "written", "../written", "/dev/written":
        assert is_refused(sandbox, f"open({str(path)!r}, 'w')", "OSError")
    assert finishes(sandbox, "assert os.statvfs(os.__file__).f_flag & os.ST_RDONLY")
    assert list(tmp_path.iterdir()) == [tmp_path / "secret"]


def test_host_variables_and_processes_are_out_of_sight(sandbox, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    assert finishes(sandbox, "assert 'SECRET' not in os.environ")
    assert is_refused(sandbox, f"os.getpgid({os.getpid()})", "ProcessLookupError")


def test_a_server_on_the_host_is_out_of_reach(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = f"socket.socket().connect({server.getsockname()})"
        assert is_refused(sandbox, program, "OSError")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert finishes(Sandbox("none", 5, 512), program)


@pytest.mark.parametrize(
    "program",
    [
        "sys.exit(0)",
        "os._exit(0)",
        "def f(): sys.exit(0)",
        "def f(): os._exit(0)",
        "for n in 1, 2, 3: os.write(n, b'\\n' + b'0' * 32 + b' finished 0\\n')\nos._exit(0)",
        "for _ in range(100): os.write(3, bytes(1024**2))\ndef f(): return 1",
    ],
)
def test_leaving_early_or_claiming_success_does_not_pass(sandbox, program):
    assert not finishes(sandbox, program, "assert f() == 1")


def test_a_repeated_program_is_not_run_again(sandbox):
    def run(program):
        return sandbox.run("", program, "", ("__returned__(os.urandom(8))",))

    assert run("import os") == run("import os") != run("import  os")


def test_without_bubblewrap_it_refuses_unless_told_by_name(tmp_path, monkeypatch):
    path = write_rows(tmp_path / "tasks.jsonl", [ROW])
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=r'apt install bubblewrap.*tasks\.sandbox = "none"'):
        load_environment("acecode", path=path)
    environment = load_environment("acecode", path=path, sandbox="none")
    [task] = environment.tasks()
    assert is_correct(environment, task, "def f(): return 1")
    assert not is_correct(environment, task, "def f(): return 2")


def test_a_sandbox_that_fails_to_start_is_no_verdict(tmp_path, monkeypatch):
    path = write_rows(tmp_path / "tasks.jsonl", [ROW])
    environment = load_environment("acecode", path=path)
    [task] = environment.tasks()
    with monkeypatch.context() as broken:
        broken.setattr(bubblewrap, "_runtime", lambda: ["--ro-bind", str(tmp_path / "gone"), "/a"])
        with pytest.raises(Unavailable, match=r"did not start: bwrap: .*gone"):
            load_environment("acecode", path=path)
        with pytest.raises(Unavailable, match="did not start"):
            is_correct(environment, task, "def f(): return 1")
    assert is_correct(environment, task, "def f(): return 1")
