"""Utterances that cannot be used: they are named, counted and left out, unless there are too many."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from gtc_k2.errors import Unusable, UtteranceErrors
from gtc_k2.files import AnyPath, write_json

logger = logging.getLogger(__name__)

_NAMED_IN_LOG = 10
MAX_SKIPPED_SHARE = 0.05
FAIR_SAMPLE = 200  # utterances seen before the share of unusable ones is judged


def skipped_file(output: AnyPath) -> Path:
    """The file that lists the utterances which are missing from ``output``."""
    return Path(f"{Path(output)}.skipped.json")


class SkipRecord(TypedDict):
    """Why an utterance was skipped, and how often."""

    cause: str
    message: str
    times: int


@dataclass
class Skipped:
    """The utterances that a job has left out, by id."""

    by_name: dict[str, SkipRecord] = field(default_factory=dict)

    def add(self, errors: UtteranceErrors) -> None:
        """Record errors of utterances. The first few utterances are named in the log."""
        for name, error in errors:
            if name not in self.by_name and len(self.by_name) < _NAMED_IN_LOG:
                logger.warning("skipping %s", error)
            self.by_name.setdefault(name, {"cause": error.cause, "message": str(error), "times": 0})["times"] += 1

    @contextmanager
    def catching(self, name: str) -> Iterator[None]:
        """Record an error of the utterance ``name`` that ends the block, and go on."""
        try:
            yield
        except Unusable as error:
            self.add([(name, error)])

    def causes(self) -> list[tuple[str, int]]:
        """How many utterances each cause hit, the commonest first."""
        return Counter(entry["cause"] for entry in self.by_name.values()).most_common()

    def summary(self) -> str:
        """The count of each cause, as a phrase for a message."""
        return ", ".join(f"{count} with {cause}" for cause, count in self.causes())

    def save(self, output: AnyPath) -> None:
        """List the utterances beside ``output``, or remove an earlier run's list if there are none."""
        path = skipped_file(output)
        path.unlink(missing_ok=True)
        if self.by_name:
            write_json(path, self.by_name)

    def report(self, output: AnyPath) -> None:
        """`save` the list, and log where it is."""
        self.save(output)
        if self.by_name:
            logger.warning("utterances were skipped: %s; %s lists them", self.summary(), skipped_file(output))

    def check(self, seen: int, max_share: float) -> None:
        """Raise if more than ``max_share`` of ``seen`` utterances were skipped. One among several is let pass.

        Expected errors are left out of both numbers, unless there is nothing else.
        """
        kinds = {kind.cause: kind for kind in Unusable.__subclasses__()}
        expected = {cause for cause, kind in kinds.items() if kind.is_expected}
        counted = Skipped({name: entry for name, entry in self.by_name.items() if entry["cause"] not in expected})
        num_expected = len(self.by_name) - len(counted.by_name)
        if num_expected < seen:
            seen -= num_expected
        else:
            counted = self
        if len(counted.by_name) <= max(max_share * seen, max_share > 0 and seen > 1):
            return
        cause = counted.causes()[0][0]
        example = next(entry["message"] for entry in counted.by_name.values() if entry["cause"] == cause)
        raise ValueError(
            f"{len(counted.by_name)} of {seen} utterances are unusable ({counted.summary()}), which is more than "
            f"max_skipped_share={max_share}; {kinds[cause].advice}. For example, {example}"
        )
