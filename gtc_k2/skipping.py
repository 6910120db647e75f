"""Utterances that cannot be used: they are named, counted and left out, unless there are too many."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gtc_k2.errors import Unusable, UtteranceErrors
from gtc_k2.files import AnyPath, write_json

logger = logging.getLogger(__name__)

_NAMED_IN_LOG = 10
MAX_SKIPPED_SHARE = 0.05
FAIR_SAMPLE = 200  # utterances seen before the share of unusable ones is judged


def skipped_file(output: AnyPath) -> Path:
    """Where the utterances that are missing from ``output`` are listed."""
    return Path(f"{Path(output)}.skipped.json")


@dataclass
class Skipped:
    """For each utterance: ``cause``, ``message`` and ``times``."""

    by_name: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, faults: UtteranceErrors) -> None:
        for name, fault in faults:
            if name not in self.by_name and len(self.by_name) < _NAMED_IN_LOG:
                logger.warning("skipping %s", fault)
            self.by_name.setdefault(name, {"cause": fault.cause, "message": str(fault), "times": 0})["times"] += 1

    @contextmanager
    def catching(self, name: str) -> Iterator[None]:
        """Note a fault of the utterance ``name`` that ends the block, and go on."""
        try:
            yield
        except Unusable as fault:
            self.add([(name, fault)])

    def causes(self) -> list[tuple[str, int]]:
        """How many utterances each cause hit, the commonest first."""
        return Counter(entry["cause"] for entry in self.by_name.values()).most_common()

    def summary(self) -> str:
        return ", ".join(f"{count} with {cause}" for cause, count in self.causes())

    def save(self, output: AnyPath) -> None:
        """List the utterances beside ``output``, or remove an earlier run's list if there are none."""
        path = skipped_file(output)
        path.unlink(missing_ok=True)
        if self.by_name:
            write_json(path, self.by_name)

    def report(self, output: AnyPath) -> None:
        """`save`, and say so."""
        self.save(output)
        if self.by_name:
            logger.warning("utterances were skipped: %s; %s lists them", self.summary(), skipped_file(output))

    def check(self, seen: int, most: float) -> None:
        """Raise if more than the share ``most`` of ``seen`` utterances were skipped. One among several is let pass."""
        if len(self.by_name) <= max(most * seen, most > 0 and seen > 1):
            return
        cause = self.causes()[0][0]
        example = next(entry["message"] for entry in self.by_name.values() if entry["cause"] == cause)
        advice = next(kind.advice for kind in Unusable.__subclasses__() if kind.cause == cause)
        raise ValueError(
            f"{len(self.by_name)} of {seen} utterances are unusable ({self.summary()}), which is more than "
            f"max_skipped_share={most}; {advice}. For example, {example}"
        )
