"""The nouns of a title, by the tagger that the original uses."""

import threading
from collections.abc import Callable
from functools import cache, lru_cache

from escalate._base.errors import Unavailable, needs_extra

_PIPELINE = "en_core_web_sm"

Nouns = Callable[[str], tuple[str, ...]]


@cache
def load_tagger() -> Nouns:
    """A function from a title to its lower-cased nouns and proper nouns, repeats included."""
    with needs_extra("webshop"):
        import spacy
    try:
        pipeline = spacy.load(_PIPELINE, exclude=["parser", "lemmatizer", "ner", "senter"])
    except OSError as error:
        raise Unavailable(
            f"WebShop's reward needs spaCy's {_PIPELINE}, which is not on PyPI. Run: python -m "
            f"spacy download {_PIPELINE} (or install spacy-model-{_PIPELINE} from conda-forge)."
        ) from error
    lock = threading.Lock()

    @lru_cache(maxsize=65_536)
    def nouns(title: str) -> tuple[str, ...]:
        with lock:
            return tuple(word.lower_ for word in pipeline(title) if word.pos_ in ("NOUN", "PROPN"))

    return nouns
