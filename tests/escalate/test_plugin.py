"""The plugin's parts that need no vLLM. `test_vllm.py` runs it in a real server."""

import base64

import numpy as np
import pytest
import torch

from escalate._base.errors import Unavailable
from escalate._vllm import require_supported
from escalate._vllm.worker import pooled

ROWS = torch.tensor([[1.0, 0], [2, 2], [4, 6], [90, 90]])


@pytest.mark.parametrize("version", ["0.31.2", "0.33.0", "0.320.0"])
def test_another_version_is_refused_by_name(version):
    require_supported("0.32.1+cpu")
    with pytest.raises(Unavailable, match=f"this is vLLM {version}"):
        require_supported(version)


def test_rows_past_the_reply_are_left_out_and_an_empty_reply_takes_the_prompt_s():
    states = pooled([ROWS, ROWS], [3, 1], lambda rows: rows)
    vectors = np.frombuffer(base64.b64decode(states["vectors"]), "<f4").reshape(3, -1)
    assert vectors.tolist() == [[1, 0], [3, 4], [1, 0]]


@pytest.mark.parametrize(("rows", "words"), [(0 * ROWS, "all-zero"), (ROWS[:2], "freed")])
def test_states_that_are_zero_or_missing_are_refused_by_name(rows, words):
    assert words in pooled([ROWS, rows], [3, 3], lambda rows: rows)["error"]
