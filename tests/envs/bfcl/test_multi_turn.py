"""Options, the protocol, transcripts and equivalence."""

import json
import re
from collections import Counter
from itertools import pairwise

import pytest
from bfcl_trajectories import calling, play, reference_replies, references, with_tool_calls

from escalate._actions.action import same_action
from escalate._base.errors import BadInput
from escalate._chat.messages import as_message
from escalate._tasks.environment import Outcome, Task
from escalate.envs import load_environment
from escalate.envs._bfcl.multi_turn import CATEGORIES, BfclMultiTurn
from escalate.envs._bfcl.wheel import official

FILES = "multi_turn_base_0"
CAR = "multi_turn_base_50"
WITHHELD_SORT = "multi_turn_miss_func_0"
MODES = ["function_calling", "prompt"]


@pytest.fixture(scope="module")
def environment():
    return BfclMultiTurn()


def test_the_first_tasks_mix_scenarios_and_categories(environment):
    tasks = environment.tasks()
    assert len({task.id for task in tasks}) == 800
    assert all(task.id.endswith(f"_{task.scenario}") for task in tasks)
    assert len({task.scenario for task in tasks[:200]}) == 200
    assert Counter(t.id.rpartition("_")[0] for t in tasks[:20]) == dict.fromkeys(CATEGORIES, 5)
    # Each fifty numbers use another backend.
    assert {int(task.scenario) // 50 for task in tasks[:20]} == {0, 1, 2, 3}


def test_categories_and_ids_pick_tasks():
    tasks = BfclMultiTurn(categories=["multi_turn_miss_func"]).tasks()
    assert {task.id for task in tasks} == {f"multi_turn_miss_func_{n}" for n in range(200)}
    assert BfclMultiTurn(ids=[CAR, FILES, CAR]).tasks() == [Task(CAR, "50"), Task(FILES, "0")]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"categories": ["multi_turn_bse"]}, "Did you mean 'multi_turn_base'"),
        ({"categories": "multi_turn_base"}, "tasks.categories: it should be a list"),
        ({"categories": []}, "as a list"),
        ({"mode": "prompting"}, "'function_calling' or 'prompt'"),
        ({"ids": ["multi_turn_base_200"]}, "such as 'multi_turn_base_0'"),
    ],
)
def test_bad_options_say_what_to_do(options, advice):
    with pytest.raises(BadInput, match=advice):
        load_environment("bfcl", **options)


def test_only_the_closing_reply_may_be_missing(environment):
    replies = reference_replies(references()[FILES])
    episode, outcomes = environment.start(Task(FILES)), []
    for reply in replies:
        outcomes.append(episode.outcome())
        episode.step(reply)
    assert outcomes == [Outcome(False, 0.0)] * (len(replies) - 1) + [Outcome(True, 1.0)]
    assert episode.step(calling("rm", file_name="temp")) == ""
    assert episode.outcome().success


def test_the_21st_calling_step_of_a_turn_ends_the_episode(environment):
    episode, _ = play(environment, FILES, ["[pwd()]"] * 20 + ["Done."] + ["[pwd()]"] * 20)
    assert episode.prompt() is not None
    episode.step(as_message("[pwd()]"))
    assert episode.prompt() is None
    assert not episode.outcome().success


@pytest.mark.parametrize("reply", ["Done.", "", "[cd(folder=", with_tool_calls([{"cd": '{""}'}])])
def test_a_reply_without_a_readable_call_opens_the_next_turn(environment, reply):
    episode, [observation] = play(environment, FILES, [reply])
    *_, answer, question = episode.prompt().messages
    assert question == {"role": "user", "content": observation}
    assert "grep" in observation
    assert answer == {"role": "assistant", "content": reply if reply == "Done." else "(no reply)"}


def test_withheld_tools_arrive_as_schemas(environment):
    def offered(episode):
        return {tool["function"]["name"] for tool in episode.prompt().tools}

    episode, _ = play(environment, WITHHELD_SORT, ["No."] * 2)
    before = offered(episode)
    prompts = official("constants.default_prompts")
    assert episode.step(as_message("No.")) == prompts.DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
    assert offered(episode) - before == {"sort"}
    assert offered(environment.start(Task(WITHHELD_SORT))) == before


def test_prompt_mode_shows_the_official_messages():
    entry = official("utils").load_dataset_entry("multi_turn_miss_func")[0]
    opening = official("model_handler.utils").system_prompt_pre_processing_chat_model(
        entry["question"][0], entry["function"], entry["id"]
    )
    replies = [calling("cd", folder="document"), "No.", "No.", "No."]
    episode, observations = play(BfclMultiTurn(mode="prompt"), WITHHELD_SORT, replies)
    prompt = episode.prompt()
    result = {"role": "tool", "name": "cd(folder='document')", "content": observations[0]}
    assert prompt.tools is None
    assert prompt.messages[:4] == [
        *opening,
        {"role": "assistant", "content": "[cd(folder='document')]"},
        {"role": "user", "content": repr([result])},
    ]
    assert "'name': 'sort'" in prompt.messages[-1]["content"]


@pytest.mark.parametrize("mode", MODES)
def test_compact_tools_drop_only_the_responses(mode):
    full, compact = (
        str(BfclMultiTurn(mode=mode, compact_tools=flag).start(Task(FILES)).prompt())
        for flag in (False, True)
    )
    assert "terminal_output" in full
    assert "terminal_output" not in compact
    assert "username_to_unfollow" in compact
    assert "    " not in compact


@pytest.mark.parametrize("mode", MODES)
def test_every_form_of_a_call_leaves_the_same_transcript(mode):
    forms = [
        calling("cd", folder="document") | {"reasoning_content": "Hm.", "content": "Moving."},
        "<think>Hm.</think>[cd('document')]",
        '<tool_call>{"name": "cd", "arguments": {"folder": "document"}}</tool_call>',
    ]
    first, *others = (play(BfclMultiTurn(mode=mode), FILES, [form])[0].prompt() for form in forms)
    assert others == [first, first]
    assert "Hm." not in str(first)


@pytest.mark.parametrize("mode", MODES)
def test_prompts_only_grow_and_are_the_callers_to_change(mode):
    environment = BfclMultiTurn(mode=mode)
    episode, prompts = environment.start(Task(FILES)), []
    for reply in reference_replies(references()[FILES]):
        spoiled = episode.prompt()
        for item in spoiled.messages + (spoiled.tools or []):
            item.clear()
        prompts.append(episode.prompt())
        episode.step(reply)
    assert prompts[0] == environment.start(Task(FILES)).prompt()
    for earlier, later in pairwise(prompts):
        assert later.messages[: len(earlier.messages)] == earlier.messages
        assert later.tools == earlier.tools


def test_the_history_of_odd_calls_is_still_a_valid_request(environment):
    odd = with_tool_calls([{"ls<|channel|>": "{}"}, {"echo": r"{'content': '\ud83d é'}"}])
    episode, _ = play(environment, FILES, [odd, odd, "<think>unfinished"])
    messages = episode.prompt().messages
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    ids = [call["id"] for call in calls]
    assert ids == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert len(set(ids)) == 4
    for call in calls:
        assert re.fullmatch("[a-z0-9]{9}", call["id"])
        assert re.fullmatch("[a-z_]+", call["function"]["name"])
        assert isinstance(json.loads(call["function"]["arguments"]), dict)
    assert b"unfinished" not in json.dumps(messages, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("[find()]", "[find('.', name=None)]", True),
        ("[find()]", "[find(name='None')]", False),
        ("Done.", "Anything else?", True),
        ("Done.", "[pwd()]", False),
    ],
)
def test_parsed_actions_use_the_schemas_in_prompt_mode_too(first, second, same):
    environment = BfclMultiTurn(mode="prompt")
    prompt = environment.start(Task(FILES)).prompt()
    actions = (environment.action(prompt, as_message(text)) for text in (first, second))
    assert same_action(*actions) == same


@pytest.mark.parametrize("reply", ["[head()]", "[ls(colour=True)]", "[cd(folder="])
def test_unknown_tools_and_arguments_are_no_action(environment, reply):
    assert environment.action(environment.start(Task(FILES)).prompt(), as_message(reply)) is None


@pytest.mark.parametrize(
    ("task", "first", "second", "same"),
    [
        (FILES, "Done.", "Anything else?", True),
        (FILES, "Done.", "[pwd()]", False),
        (FILES, "[ls()]", "[ls(a=True)]", True),
        (FILES, "[cd('document')]", "[cd('document/')]", True),
        (FILES, "[touch('a'), mkdir('b')]", "[mkdir('b'), touch('a')]", True),
        (FILES, "[pwd(), ls()]", "[ls(), pwd()]", True),
        (FILES, "[pwd()]", "[ls()]", False),
        # Each of these pairs has equal outputs, and differs only in the state.
        (FILES, "[touch('a')]", "[touch('b')]", False),
        (FILES, "[cd('archive'), mkdir('a')]", "[mkdir('a'), cd('archive')]", False),
        (CAR, "[adjustClimateControl(20)]", "[adjustClimateControl(20, fanSpeed=1)]", False),
    ],
)
def test_effects(environment, task, first, second, same):
    episode = environment.start(Task(task))
    effects = [episode.effect(as_message(text)) for text in (first, second)]
    assert None not in effects
    assert (effects[0] == effects[1]) == same


@pytest.mark.parametrize(
    "reply", ["[cd(folder=", "[head()]", "[cd()]", "[cd('nowhere')]", "[pwd(), cat('nothing')]"]
)
def test_invalid_replies_and_failing_calls_have_no_effect(environment, reply):
    assert environment.start(Task(FILES)).effect(as_message(reply)) is None


def test_effects_start_from_the_live_state_and_leave_it_alone(environment):
    speed = calling("get_current_speed")
    _, untouched = play(environment, CAR, [speed, speed])
    episode, effects, observations = environment.start(Task(CAR)), [], []
    for _ in range(2):
        effects.append({episode.effect(speed), episode.effect(speed)})
        observations.append(episode.step(speed))
    assert observations == untouched
    assert [len(found) for found in effects] == [1, 1]
    assert effects[0] != effects[1]
