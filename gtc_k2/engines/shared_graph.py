"""One frame graph that all utterances of a batch share, such as the denominator of LF-MMI."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gtc_k2.graphs.core.ragged import RaggedArcs

Layout = TypeVar("Layout")


@dataclass(eq=False)
class SharedGraph(RaggedArcs):
    """A batch of one graph, which in a `Job` stands for every item's. The engines keep their layouts of it here.

    Its weights are finite and fixed, and the job's scores are batch-first log probabilities.
    """

    blank: int | None
    _layouts: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layouts": {}}

    def layout(self, key: Hashable, lay_out: Callable[[], Layout]) -> Layout:
        """What ``lay_out`` returned when ``key`` was first asked for."""
        if key not in self._layouts:
            self._layouts[key] = lay_out()
        return self._layouts[key]

    def copies(self, count: int) -> RaggedArcs:
        """An ordinary batch in which each of ``count`` items has this graph."""
        return self.select(np.zeros(count, np.int64))
