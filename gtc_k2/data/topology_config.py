"""The ``topology`` settings."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

from gtc_k2.settings import bounded

if TYPE_CHECKING:
    from gtc_k2.graphs.algorithms.topology import MaxRepeats, MinRepeats
    from gtc_k2.tokenizers.base import Tokenizer


class TopologyOptions(TypedDict):
    """The keyword arguments of `GraphBatch.build`."""

    blank: int | None
    min_repeats: "MinRepeats"
    max_repeats: "MaxRepeats"
    merge_repeated: bool


@dataclass
class TopologyConfig:
    """The ``topology`` settings: how many frames a token takes, and whether there is a blank."""

    min_repeats: int = bounded(1, 1)
    max_repeats: int | None = bounded(None, 1)
    min_repeats_of: dict[str, int] = field(default_factory=dict)
    max_repeats_of: dict[str, int] = field(default_factory=dict)
    merge_repeated: bool = True
    use_blank: bool = True

    def options(self, tokenizer: "Tokenizer") -> TopologyOptions:
        """These settings as the arguments of `GraphBatch.build`, with token ids in place of symbols."""
        from gtc_k2.graphs.algorithms.topology import topology  # settings load without torch

        unknown = (self.min_repeats_of.keys() | self.max_repeats_of.keys()) - set(tokenizer.symbols)
        if unknown:
            raise ValueError(f"topology: repeats are given for {min(unknown)!r}, which is not a token")
        options = TopologyOptions(
            blank=tokenizer.blank if self.use_blank else None,
            min_repeats=self.min_repeats,
            max_repeats=self.max_repeats,
            merge_repeated=self.merge_repeated,
        )
        tokens = list(enumerate(tokenizer.symbols))
        if self.min_repeats_of:
            options["min_repeats"] = {token: self.min_repeats_of.get(name, self.min_repeats) for token, name in tokens}
        if self.max_repeats_of:
            options["max_repeats"] = {token: self.max_repeats_of.get(name, self.max_repeats) for token, name in tokens}
        topology(**options)  # a contradiction should not wait for the first batch
        return options
