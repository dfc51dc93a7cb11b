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
    text = {name: value for name, value in (sizes | tokens | options).items() if value is not None}
    if vision := text.pop("vision_config", None):
        text = {"text_config": text, "vision_config": vision}
    config = transformers.AutoConfig.for_model(model_type, **text)
    torch.manual_seed(0)
    _auto_class(config).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def stock_model(name):
    config = transformers.AutoConfig.from_pretrained(name)
    return _auto_class(config).from_pretrained(name, dtype=torch.float32)


def _auto_class(config):
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def stock_features(model, layer, prompt_ids, reply_ids):
    """h(p) and h(p, y) by transformers' own forward pass, in float32."""
    inputs = {"input_ids": [prompt_ids + reply_ids[:-1]]}
    if model.config.is_encoder_decoder:
        opening = model.config.decoder_start_token_id
        inputs = {"input_ids": [prompt_ids], "decoder_input_ids": [[opening, *reply_ids[:-1]]]}
    with torch.no_grad():
        output = model(**{k: torch.tensor(v) for k, v in inputs.items()}, output_hidden_states=True)
    hidden = output.get("decoder_hidden_states") or output.hidden_states
    states = hidden[layer][0, -len(reply_ids) :].numpy()
    return states[0], states[1:].mean(axis=0)


def cosine(a, b):
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
