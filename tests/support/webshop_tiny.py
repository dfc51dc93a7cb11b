"""An invented catalogue in WebShop's layout, and short ways to play it."""

import json

from escalate._chat.messages import as_message
from escalate.envs import Task

KETTLE, LAMP, TEAPOT = "B0KETTLE01", "B0DESKLAMP", "B0TEAPOT01"
SHADES = [f"shade {number}" for number in range(20)]


def item(asin, name, pricing, options=None, query="kitchen things", description=""):
    return {
        "asin": asin,
        "name": name,
        "full_description": description,
        "small_description": [f"About the {name}.", "Ships in a box."],
        "pricing": pricing,
        "customization_options": {
            option: values and [{"value": value} for value in values]
            for option, values in (options or {}).items()
        },
        "category": "home",
        "query": query,
        "product_category": f"Home \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} {query}",
    }


ITEMS = [
    item(
        KETTLE,
        "Brindle Steel Kettle",
        "$20.00 - $28.00",
        {"Color": ["Red", "Blue"], "Size": ["Small", " 1/2 Gallon"], "Pattern": None},
        description="It whistles when the water boils.",
    ),
    item(LAMP, "Orrin Desk Lamp", "$1,200.50", {"Color": SHADES}, query="Lamps "),
    item(TEAPOT, "Brindle Clay Teapot", ""),
    item(KETTLE, "A second record of the kettle", "$1.00"),
    item("nan", "A kettle with no ASIN", "$1.00"),
    *(item(f"B0MUG{number:05}", "Plain Mug", "$4.00") for number in reversed(range(12))),
]
ATTRIBUTES = {
    asin: {"attributes": [wanted], "instruction": text, "instruction_attributes": [wanted]}
    for asin, wanted, text in [
        (KETTLE, "fast boiling", "Find me fast boiling kettles"),
        (LAMP, "dimmable", "Find me dimmable lamps"),
        (TEAPOT, "hand made", "Find me hand made teapots"),
    ]
}
HUMAN_GOALS = {
    KETTLE: [
        {
            "instruction": "i need a blue kettle that whistles.",
            "instruction_attributes": ["whistles"],
            "instruction_options": ["blue"],
        },
        {"instruction": "anything", "instruction_attributes": [], "instruction_options": []},
    ]
}


def write_catalogue(folder):
    folder.mkdir(exist_ok=True)
    (folder / "items_shuffle_1000.json").write_text(json.dumps(ITEMS))
    (folder / "items_ins_v2_1000.json").write_text(json.dumps(ATTRIBUTES))
    (folder / "items_human_ins.json").write_text(json.dumps(HUMAN_GOALS))
    return folder


def task_asking(shop, words):
    return next(task for task in shop.tasks() if words in shop.start(task).observation)


def play(shop, task, *replies):
    episode = shop.start(task if isinstance(task, Task) else Task(str(task)))
    for reply in replies:
        episode.step(as_message(reply))
    return episode


def finish(episode, policy):
    while prompt := episode.prompt():
        episode.step(as_message(policy(prompt.messages, prompt.tools)))
    return episode.outcome()
