import pytest
from files import read_jsonl_gz
from webshop_tiny import task_asking, write_catalogue

from escalate.envs._webshop.environment import WebShop


@pytest.fixture(scope="session")
def index_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("webshop-cache")


@pytest.fixture(autouse=True)
def own_cache(index_cache, monkeypatch):
    monkeypatch.setenv("ESCALATE_CACHE", str(index_cache))


@pytest.fixture
def folder(tmp_path):
    return write_catalogue(tmp_path / "data")


@pytest.fixture
def shop(folder):
    return WebShop(path=folder)


@pytest.fixture
def kettle(shop):
    return task_asking(shop, "color: red, and size: small")


@pytest.fixture(scope="session")
def reference(test_data):
    """Reads one of the files that were recorded from the original."""
    return lambda name: read_jsonl_gz(test_data / "webshop" / f"{name}.jsonl.gz")
