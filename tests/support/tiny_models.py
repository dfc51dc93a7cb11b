import numpy as np
import torch
import transformers

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_tiny_model(folder, model_type="llama", **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 8192,
        "initializer_range": 0.2,
    }
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(model_type, **sizes | tokens | options)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def stock_model(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def stock_features(model, layer, prompt_ids, reply_ids):
    """h(p) and h(p, y) by transformers' own forward pass, in float32."""
    with torch.no_grad():
        output = model(torch.tensor([prompt_ids + reply_ids[:-1]]), output_hidden_states=True)
    states = output.hidden_states[layer][0].numpy()
    return states[len(prompt_ids) - 1], states[len(prompt_ids) :].mean(axis=0)


def cosine(a, b):
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
