"""Whether sources must be brought to their spoken form before they can be compared."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gtc_k2.data.manifests.stored_labels import Alternative
from gtc_k2.text.words import is_unspaced, split_units

_SAMPLE_UNITS = 20_000  # of each source
_RARE = 0.002  # a share of the words at which a trait may be a slip
_TAG = re.compile(r"[<\[{(].*|.*[>\]})]")
_NUMBER = re.compile(r"\W?\d")
_PUNCTUATION = re.compile(r"[,.;:!?\u3001\u3002\uff01\uff0c\uff1f]\W*$")


class Styles:
    """For each source, the shares of its words that have capitals, small letters, digits and punctuation."""

    def __init__(self, entries: Iterable[Alternative]) -> None:
        units: dict[str, list[str]] = defaultdict(list)
        for entry in entries:
            sample = units[entry.get("name", "")]
            if len(sample) < _SAMPLE_UNITS:
                sample += [unit for unit in split_units(entry["text"]) if not _TAG.fullmatch(unit)]
        samples = [sample for sample in units.values() if sample]
        self._shares = np.array([np.mean([*map(_traits, sample)], 0) for sample in samples]).reshape(-1, 5)

    @property
    def differ(self) -> bool:
        """Whether a trait is much commoner in one source than in another, as digits are in Whisper's text."""
        shares = self._shares[:, :4]
        return bool(len(shares) and ((shares.max(0) >= _RARE) & (shares.min(0) < shares.max(0) / 4)).any())

    @property
    def has_written_text(self) -> bool:
        """Whether any source has digits, punctuation or both letter cases."""
        capitals, small, digits, punctuation, _ = (self._shares >= _RARE).T
        return bool(((capitals & small) | digits | punctuation).any())

    @property
    def is_unspaced(self) -> bool:
        """Whether most of the text is in a script without spaces."""
        return bool(len(self._shares) and self._shares[:, 4].mean() > 0.5)


def _traits(unit: str) -> tuple[bool, ...]:
    has_number = _NUMBER.match(unit) is not None
    return unit != unit.lower(), unit != unit.upper(), has_number, bool(_PUNCTUATION.search(unit)), is_unspaced(unit)
