"""The settings of the search."""

import math
from dataclasses import dataclass, field

from platformdirs import user_cache_dir

from gtc_k2.settings import bounded, one_of


@dataclass
class SearchConfig:
    """The ``search.*`` settings: how audio is decoded, for transcripts and for pseudo-labels."""

    method: str = one_of("beam", "greedy", "lattice")
    beam: int = bounded(40, 1)
    nbest: int = bounded(20, 1)
    margin: float | None = bounded(None, 0.1)
    exact: bool = False
    lang: str | None = None
    words: str | None = None
    lexicon: str | None = None
    lm: str | None = None
    lm_weight: float = bounded(0.3, 0)
    word_bonus: float = bounded(1.5, -math.inf)
    search_beam: float = bounded(20.0, 0.1, 1e6)
    lattice_beam: float = bounded(8.0, 0.1, 1e6)
    cache_dir: str = field(default_factory=lambda: user_cache_dir("gtc-k2"))
    merge: str = one_of("rescore", "vote")
    first_weight: float | None = bounded(None, 0.001)
    batch_seconds: float = bounded(200.0, 0.1)
    chunk: int = bounded(500, 1)
