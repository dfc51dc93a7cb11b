"""The vLLM plugin: hidden states from the pass that generates, returned with the reply.

vLLM's `extract_hidden_states` method caches one layer's states beside the keys and values.
`middleware` gives a request a ticket, `connector` sets aside its rows when it ends, and `worker`
pools them when the middleware brings the ticket back.
"""

import json

FIELD = "hidden_states"
"""Its name in a request, in a reply, and in the server's list of models."""


def server_flags(layer: int) -> list[str]:
    """What `vllm serve` needs, with no space inside a word, so that a shell may split them."""
    extraction = {
        "method": "extract_hidden_states",
        "num_speculative_tokens": 1,
        "draft_model_config": {"hf_config": {"eagle_aux_hidden_state_layer_ids": [layer]}},
    }
    connector = {
        "kv_connector": "StatesConnector",
        "kv_connector_module_path": f"{__name__}.connector",
        "kv_role": "kv_producer",
    }
    return [
        *("--speculative-config", json.dumps(extraction, separators=(",", ":"))),
        *("--kv-transfer-config", json.dumps(connector, separators=(",", ":"))),
        *("--scheduler-cls", f"{__name__}.guesses.scheduler"),
        *("--worker-extension-cls", f"{__name__}.worker.Pooling"),
        *("--middleware", f"{__name__}.middleware.WithStates"),
    ]
