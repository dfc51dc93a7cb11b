from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from quiz import TOOLS
from tiny_models import SMALL, cosine, save_tiny_model, stock_features, stock_model

from escalate._base.errors import BadInput, RequestFailed
from escalate._chat.completion import Completion, Reply
from escalate._chat.messages import Prompt
from escalate._models.local import engine, loading
from escalate._models.local.request import Sampling, _draw
from escalate._models.opening import open_local
from escalate._models.settings import ModelSettings

OPTIONS = {
    "mistral": {"sliding_window": 16},
    "gemma3_text": {
        "sliding_window": 16,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


def ask(text, tools=None):
    return Prompt([{"role": "user", "content": text}], tools)


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.setattr(loading, "_placement", lambda: ("cpu", torch.float32))


@pytest.mark.parametrize("architecture", loading.ARCHITECTURES)
def test_batched_tokens_and_states_equal_those_of_transformers(
    tmp_path, exact, monkeypatch, architecture
):
    monkeypatch.setattr(engine, "TOKENS_PER_REQUEST", 24)
    name = save_tiny_model(tmp_path, architecture, **OPTIONS.get(architecture, {}))
    model = open_local(ModelSettings(model=name, max_tokens=6, batch_size=8), layer=2)
    prompts = [ask("One two three. " * count) for count in (9, 1, 30, 9, 4)]
    with ThreadPoolExecutor(5) as pool:
        sampled = list(pool.map(lambda prompt: model.sample(prompt, 3, seed=1), prompts))
    stock = stock_model(name)
    for prompt, completion in zip(prompts, sampled, strict=True):
        reread = model.read(prompt, completion)
        for row, reply in enumerate(completion.replies):
            h_p, h_py = stock_features(stock, 2, completion.prompt_token_ids, reply.token_ids)
            for features in completion.features, reread:
                assert features.prompt == pytest.approx(h_p, abs=2e-3)
                assert features.replies[row] == pytest.approx(h_py, abs=2e-3)
    greedy = model.sample(prompts[2], 1, seed=1, greedy=True)
    expected = stock.generate(torch.tensor([greedy.prompt_token_ids]), max_new_tokens=6)
    assert greedy.replies[0].token_ids == expected[0, len(greedy.prompt_token_ids) :].tolist()


@pytest.mark.parametrize(("layer", "number"), [(0.5, 15), ("last", 30)])
def test_generation_and_encoder_agree_with_transformers_on_a_real_model(layer, number):
    settings = ModelSettings(model=SMALL, max_tokens=30, temperature=0.3)
    prompt = ask("Answer with the value 7.", TOOLS)
    completion = open_local(settings, layer).sample(prompt, 2, seed=3)
    text_only = Completion([replace(reply, token_ids=None) for reply in completion.replies])
    encoded = open_local(settings, layer, generates=False).read(prompt, text_only)
    stock = stock_model(SMALL)
    for row, reply in enumerate(completion.replies):
        assert parse_name(reply) == "answer", (
            "SmolLM2's template drops tools, so they must be shown"
        )
        h_p, h_py = stock_features(stock, number, completion.prompt_token_ids, reply.token_ids)
        for features in completion.features, encoded:
            assert cosine(features.prompt, h_p) > 0.999
            assert cosine(features.replies[row], h_py) > 0.999


def parse_name(reply):
    return reply.message["content"].lstrip("[").partition("(")[0]


def test_a_shared_prefix_and_a_prompt_with_many_samples_are_read_once(tmp_path):
    name = save_tiny_model(tmp_path)
    model = open_local(ModelSettings(model=name, max_tokens=1))
    read = []
    embedding = loading.load(name, 48).engine._model.get_input_embeddings()
    embedding.register_forward_hook(lambda module, ids, output: read.append(ids[0].numel()))
    first = model.sample(ask("Shared words. " * 40 + "One?"), 8, 1)
    model.sample(ask("Shared words. " * 40 + "Two?"), 8, 1)
    assert read[0] == first.prompt_tokens and sum(read[1:]) < 12


@pytest.mark.parametrize("generates", [True, False])
def test_a_step_of_an_episode_reads_only_what_is_new(tmp_path, exact, generates):
    name = save_tiny_model(tmp_path)
    model, read = open_local(ModelSettings(model=name, max_tokens=1), 2, generates=generates), []
    reply = Reply({"role": "assistant", "content": "I will look. " * 20})
    before = ask("A long page. " * 40)
    model.read(before, Completion([reply]))
    embedding = loading.load(name, 48).engine._model.get_input_embeddings()
    embedding.register_forward_hook(lambda module, ids, output: read.append(ids[0].numel()))
    after = Prompt([*before.messages, reply.message, {"role": "user", "content": "Go on."}])
    cached = model.read(after, Completion([Reply({"role": "assistant", "content": "Done."})]))
    assert sum(read) < 20
    loading.load.cache_clear()
    afresh = open_local(ModelSettings(model=name), 2).read(after, Completion([reply]))
    assert cached.prompt == pytest.approx(afresh.prompt, abs=2e-3)


def test_replies_that_open_alike_share_their_tokens_and_keep_their_own_states(tmp_path, exact):
    name = save_tiny_model(tmp_path)
    model, read = open_local(ModelSettings(model=name), layer=2), []
    texts = ["a b c d e f", "a b c d x y", "a b c", "a b c d e f", "z"]
    replies = [Reply({"role": "assistant", "content": text}) for text in texts]
    alone = [model.read(ask("Hi"), Completion([reply])) for reply in replies]
    embedding = loading.load(name, 48).engine._model.get_input_embeddings()
    embedding.register_forward_hook(lambda module, ids, output: read.append(ids[0].numel()))
    together = model.read(ask("Hi"), Completion(replies))
    assert sum(read) == 1 + 6 + 2 + 1
    for part in "replies", "blend", "confidence":
        expected = np.concatenate([getattr(features, part) for features in alone])
        assert getattr(together, part) == pytest.approx(expected, abs=2e-3)


def test_confidence_is_that_of_transformers_whether_sampled_or_read(tmp_path, exact):
    name = save_tiny_model(tmp_path)
    model = open_local(ModelSettings(model=name, max_tokens=5), layer=2)
    completion = model.sample(ask("Hi"), 1, seed=1)
    prompt, reply = completion.prompt_token_ids, completion.replies[0].token_ids
    logits = stock_model(name)(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    guesses = torch.distributions.Categorical(logits=logits.detach())
    expected = [
        float(summary(values))
        for values in (guesses.entropy(), -guesses.log_prob(torch.tensor(reply)))
        for summary in (torch.mean, torch.max, torch.sum)
    ]
    for features in completion.features, model.read(ask("Hi"), completion):
        assert features.confidence[0] == pytest.approx(expected, rel=1e-3)


def test_a_window_reads_both_ends_of_what_would_not_fit(tiny_model):
    model = open_local(ModelSettings(model=tiny_model), layer=2, generates=False, window=64)

    def state(middle, end):
        text = "word " * 5000 + middle + " word" * 5000 + end
        return model.read(ask(text), Completion([Reply({"content": text})])).replies[0]

    assert cosine(state("one", "."), state("two", ".")) > 0.999
    assert cosine(state("one", "."), state("one", " and so on" * 8)) < 0.99


def test_sample_i_depends_on_seed_plus_i_alone(tmp_path, exact):
    model = open_local(ModelSettings(model=save_tiny_model(tmp_path), max_tokens=4))
    together = model.sample(ask("Hi"), 3, seed=10).replies
    assert together == [model.sample(ask("Hi"), 1, seed=10 + i).replies[0] for i in range(3)]
    assert together[0] != together[1] and together[0].cut_off


def test_draws_follow_the_tempered_nucleus():
    logits = torch.tensor([0.1, 0.6, 0.3]).log()
    for temperature, top_p, expected in (0.5, 1, [1, 36, 9]), (1, 0.8, [0, 2, 1]):
        sampling = Sampling(temperature, top_p, 0, bool)
        drawn = [_draw(logits, sampling, chance) for chance in np.arange(0.0005, 1, 0.001)]
        shares = np.bincount(drawn, minlength=3) / 1000
        assert shares == pytest.approx(np.array(expected) / sum(expected), abs=0.002)


def test_stop_text_ends_a_reply_and_is_left_out(tiny_model):
    [reply] = (
        open_local(ModelSettings(model=tiny_model, stop=["e"])).sample(ask("Hi"), 1, 1).replies
    )
    assert not reply.cut_off and "e" not in reply.message["content"] and len(reply.token_ids) < 20


def test_an_empty_reply_has_the_state_of_its_prompt(tiny_model):
    model = open_local(ModelSettings(model=tiny_model), layer=1)
    features = model.read(ask("Hi"), Completion([Reply({"role": "assistant", "content": ""})]))
    assert features.prompt.any() and (features.replies[0] == features.prompt).all()


def test_what_cannot_run_is_named(tiny_model, tmp_path):
    with pytest.raises(RequestFailed, match="over the context"):
        open_local(ModelSettings(model=tiny_model)).sample(ask("word " * 9000), 1, 1)
    with pytest.raises(BadInput, match="has 4"):
        open_local(ModelSettings(model=tiny_model), layer=5)
    with pytest.raises(BadInput, match="Could not load"):
        open_local(ModelSettings(model=str(tmp_path / "absent")))
    with pytest.raises(BadInput, match="Serve it with vLLM"):
        open_local(ModelSettings(model=save_tiny_model(tmp_path, "gemma2")))
