"""BM25 with Lucene's roundings, which decide the order of close results."""

import math
from collections import Counter

import numpy as np

from escalate.envs._webshop.analyzer import terms
from escalate.envs._webshop.catalogue import Catalogue

RESULT_LIMIT = 50
_K1, _B = 0.9, 0.4
_EXACT_LENGTHS = 24


class Ranker:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        lengths = catalogue.listings["length"]
        self._documents = int(np.count_nonzero(lengths))
        relative = _as_stored(lengths) * self._documents / lengths.sum()
        self._inverse_norms = (1 / (_K1 * (1 - _B + _B * relative))).astype(np.float32)

    def search(self, query: str) -> tuple[int, ...]:
        """The numbers of the best products, best first. Ties go by ASIN."""
        totals = np.zeros(len(self._inverse_norms))
        for term, repeats in Counter(terms(query)).items():
            postings = self._catalogue.postings(term)
            products, counts = postings[:, 0].astype(np.intp), postings[:, 1].astype(np.float32)
            rarity = (self._documents - len(products) + 0.5) / (len(products) + 0.5)
            weight = repeats * math.log1p(rarity)
            totals[products] += weight - weight / (1 + counts * self._inverse_norms[products])
        found = np.flatnonzero(totals)
        scores = totals[found].astype(np.float32)
        if len(found) > RESULT_LIMIT:
            best = scores >= np.partition(scores, -RESULT_LIMIT)[-RESULT_LIMIT]
            found, scores = found[best], scores[best]
        order = np.lexsort((self._catalogue.listings["asin"][found], -scores))
        return tuple(found[order[:RESULT_LIMIT]].tolist())


def _as_stored(lengths: np.ndarray) -> np.ndarray:
    """Lucene keeps a length in one byte: past the first few, only four leading bits survive."""
    excess = np.maximum(lengths - _EXACT_LENGTHS, 0)
    lost_bits = np.maximum(np.frexp(excess)[1] - 4, 0)
    stored: np.ndarray = lengths - excess + (excess >> lost_bits << lost_bits)
    return stored
