import pytest

from escalate._base.errors import Unavailable
from escalate.envs._shared.worker.pool import Workers, require

SCRIPT = """
import os, signal, time

def power(n): return len(hex(9 ** n))
def allocate(size): return len(bytes(size))
def nap(): return time.sleep(0.5) or "awake"
def clock(name): return time.monotonic_ns()
def variable(name): return os.environ.get(name, "unset")
def killed(): os.kill(os.getpid(), signal.SIGKILL)
def broken(): return {}["key"]
"""


@pytest.fixture
def workers(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    (tmp_path / "script.py").write_text(SCRIPT)
    return Workers(tmp_path / "script.py", seconds=0.2)


@pytest.mark.parametrize("call", [("power", 20_000_000), ("allocate", 2 * 1024**3)])
def test_a_call_over_a_limit_gives_none_and_the_next_one_works(workers, call):
    assert workers.call(*call) is None
    assert workers.call("power", 1) == 3


def test_waiting_is_not_charged_as_time(workers):
    assert workers.call("nap") == "awake"


def test_a_repeated_call_is_not_made_again(workers):
    assert workers.call("clock", "a") == workers.call("clock", "a") != workers.call("clock", "b")


def test_a_worker_inherits_no_secret(workers):
    assert workers.call("variable", "SECRET") == "unset"


@pytest.mark.parametrize(("name", "words"), [("killed", "from outside"), ("broken", "KeyError")])
def test_a_fault_of_the_worker_is_never_an_answer(workers, name, words):
    with pytest.raises(Unavailable, match=words):
        workers.call(name)


def test_a_broken_install_shows_at_once(tmp_path):
    (tmp_path / "script.py").write_text("import not_installed")
    with pytest.raises(Unavailable, match=r"could not start: .*not_installed"):
        Workers(tmp_path / "script.py", seconds=1)
    with pytest.raises(Unavailable, match=r"pip install '.\[math\]'"):
        require("not_installed", "math")
