"""Hostile replies fail as tool errors, and episodes share nothing."""

import decimal
import gc
import json
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import mpmath
import pytest
from bfcl_trajectories import calling, play

from escalate._chat.messages import as_message
from escalate._tasks.environment import Task
from escalate.envs._bfcl.multi_turn import BfclMultiTurn
from escalate.envs._bfcl.wheel import official, read_rows

FILES = "multi_turn_base_0"
ERROR = "Error during execution"


@pytest.fixture(scope="module")
def environment():
    return BfclMultiTurn()


def task_with(backend, category="base"):
    rows = read_rows(f"BFCL_v4_multi_turn_{category}.json")
    return next(row["id"] for row in rows if backend in row["involved_classes"])


def test_model_text_never_runs(environment, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    replies = [
        f"[{code}]",
        f"[exec({code!r})]",
        f"[echo(content={code})]",
        f"[echo(content='a' + str({code}))]",
        calling(f"{code} or ls"),
        calling("echo", **{f"content={code},file_name": "a"}),
    ]
    for reply in replies:
        episode, _ = play(environment, FILES, [reply])
        assert environment.start(Task(FILES)).effect(as_message(reply)) is None
        assert not episode.outcome().success
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["_load_scenario", "__init__", "root", "root._add_file", "add"])
def test_only_the_tools_of_the_tasks_backends_can_be_called(environment, name):
    assert play(environment, FILES, [calling(name)])[1] == [
        f"{ERROR}: name {name!r} is not defined"
    ]


def test_arguments_arrive_unchanged(environment):
    text = "Smith (CEO) said ls(a)"
    _, [output] = play(environment, FILES, [calling("echo", content=text)])
    assert json.loads(output) == {"terminal_output": text}


@pytest.mark.parametrize(
    "reply",
    [
        calling("power", base=9, exponent=10**9),
        calling("power", base=-(10**300), exponent=10**400),
        calling("square_root", number=2, precision=10**9),
        calling("logarithm", value=3, base=2, precision=10**9),
        calling("logarithm", value=3, base=2, precision="1000000000"),
        calling("logarithm", value="1e" + "9" * 4000, base=2, precision=5),
        calling("round_number", number=5, decimal_places=-(10**9)),
    ],
)
def test_huge_arithmetic_fails_quickly(environment, reply):
    episode, started = environment.start(Task(task_with("MathAPI"))), time.process_time()
    assert episode.effect(reply) is None
    assert episode.step(reply).startswith(ERROR)
    assert time.process_time() - started < 1


def test_large_but_printable_arithmetic_works(environment):
    _, [output] = play(environment, task_with("MathAPI"), ["[power(2, 10000)]"])
    assert json.loads(output) == {"result": 2**10000}


@pytest.mark.parametrize(
    "calls",
    [
        ["cp('document', 'document')"],
        [f"mkdir('d{n}')" for n in range(40)]
        + [f"cp('d{m}', 'd{n}')" for n in range(40) for m in range(max(0, n - 2), n)],
    ],
    ids=["cycle", "exponential"],
)
def test_walking_an_endless_tree_fails(environment, calls):
    episode, outputs = play(environment, FILES, [f"[{', '.join(calls)}]", "[find()]", "[du()]"])
    assert "rror" not in outputs[0]
    assert outputs[1:] == [f"{ERROR}: the folder tree is too large"] * 2
    assert episode.effect(calling("pwd"))


def test_deep_folders_still_have_effects(environment):
    deeper = "[" + "mkdir('a'), cd('a'), " * 60 + "]"
    episode, _ = play(environment, FILES, [deeper] * 19)
    assert episode.effect(calling("touch", file_name="b"))


def test_one_reply_cannot_fill_the_memory(environment):
    replies = ["[touch('a')]", calling("echo", content="x" * 500_000, file_name="a")]
    _, outputs = play(environment, FILES, [*replies, "[" + "cat('a'), " * 100 + "]"])
    assert len(outputs[-1]) < 3_000_000
    _, [output] = play(environment, FILES, ["[" + "pwd(), " * 200 + "]"])
    assert output.count(ERROR) == 200 - 128


def test_precision_stays_within_its_call(environment):
    task, before = task_with("MathAPI"), (decimal.getcontext().prec, mpmath.mp.dps)

    def outputs(digits):
        return play(environment, task, [f"[square_root(2, {digits}), logarithm(3, 2, {digits})]"])[
            1
        ]

    precisions = [5, 900, 30, 400] * 50
    alone = [outputs(digits) for digits in precisions]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(outputs, precisions)) == alone
    assert "Decimal('1.4142')" in alone[0][0]
    assert (decimal.getcontext().prec, mpmath.mp.dps) == before


def test_a_mention_stays_in_its_episode(environment):
    post = calling("post_tweet", content="Hello")
    login = next(iter(read_rows("BFCL_v4_multi_turn_base.json")))["initial_config"]["TwitterAPI"]
    replies = [calling("authenticate_twitter", **{k: login[k] for k in ("username", "password")})]
    episode, [_, tweet] = play(environment, FILES, [*replies, post])
    mention = calling("mention", tweet_id=json.loads(tweet)["id"], mentioned_usernames=["@a"])
    assert "success" in episode.step(mention)
    assert play(environment, FILES, [*replies, post])[1][1] == tweet


def test_long_context_cards_stay_in_their_episode(environment):
    extension = official("eval_checker.multi_turn_eval.func_source_code.long_context")
    task = task_with("TravelAPI", "long_context")
    entry = next(r for r in read_rows("BFCL_v4_multi_turn_long_context.json") if r["id"] == task)
    purchase = calling(
        "purchase_insurance",
        access_token=entry["initial_config"]["TravelAPI"]["access_token"],
        insurance_type="basic",
        insurance_cost=1,
        booking_id=next(iter(extension.BOOKING_RECORD_EXTENSION)),
        card_id=next(iter(extension.CREDIT_CARD_EXTENSION)),
    )
    cards = calling("get_all_credit_cards")
    _, [before, _, after] = play(environment, task, [cards, purchase, cards])
    assert after != before
    assert play(environment, task, [cards])[1] == [before]


def test_errors_list_sets_in_order(environment):
    updates = dict.fromkeys("hgfedcba", 1)
    replies = ["[ticket_login('a', 'b'), create_ticket('c')]"]
    episode, [output] = play(environment, task_with("TicketAPI"), replies)
    ticket = json.loads(output.splitlines()[1])["id"]
    output = episode.step(calling("edit_ticket", ticket_id=ticket, updates=updates))
    assert "a, b, c, d, e, f, g, h" in output


def test_no_backend_outlives_its_episode(environment):
    module = official("eval_checker.multi_turn_eval.func_source_code.gorilla_file_system")

    def alive():
        gc.collect()
        return sum(type(item) is module.GorillaFileSystem for item in gc.get_objects())

    before = alive()
    episode, _ = play(environment, FILES, ["[pwd()]", "Done."] * 4)
    episode.effect(calling("ls"))
    episode.outcome()
    assert alive() == before + 1
    reference = weakref.ref(episode)
    del episode
    assert alive() == before
    assert reference() is None
