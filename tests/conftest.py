import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder of other people's benchmark data. Once it is named, a missing file fails."""
    if not (folder := os.environ.get("ESCALATE_TEST_DATA")):
        pytest.skip("ESCALATE_TEST_DATA does not name the folder of benchmark data")
    return Path(folder).resolve()
