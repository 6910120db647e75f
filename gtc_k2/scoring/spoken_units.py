"""What an error rate counts when it compares the spoken forms of two transcripts."""

from collections.abc import Sequence

from gtc_k2.scoring.scored_units import OptionalUnit, scored_units
from gtc_k2.text.markup import Mark
from gtc_k2.text.spoken.forms import SpokenWord, as_alternations
from gtc_k2.text.spoken.verbalizer import spoken_forms
from gtc_k2.text.words import split_units


def spoken_pair(
    reference: str, hypothesis: str, language: str, characters: bool, optional_words: bool
) -> tuple[list[str | Mark], list[str]]:
    """The units of the reference with all of its readings, and of the hypothesis in those that are nearest to it."""
    reference_units = _spoken_units(reference, language, optional_words)
    hypothesis_units: Sequence[str | Mark] = _spoken_units(hypothesis, language, optional_words)
    if Mark.OPEN in hypothesis_units:
        from gtc_k2.scoring.nearest_path import nearest_path  # which loads Numba

        hypothesis_units = nearest_path(hypothesis_units, reference_units)
    if characters:
        reference_units = _in_characters(reference_units)
        hypothesis_units = _in_characters(hypothesis_units)
    return reference_units, [unit for unit in hypothesis_units if isinstance(unit, str)]


def _spoken_units(text: str, language: str, optional_words: bool) -> list[str | Mark]:
    """`scored_units` in their spoken forms: a word with several readings becomes an alternation."""
    units: list[str | Mark] = []
    for word in as_alternations(spoken_forms(scored_units(text, optional_words=optional_words), language)):
        if isinstance(word, SpokenWord):
            units += map(OptionalUnit if isinstance(word.written, OptionalUnit) else str, split_units(word))
        else:
            units.append(word)
    return units


def _in_characters(units: Sequence[str | Mark]) -> list[str | Mark]:
    """The characters of ``units``, between the same marks."""
    return [part for unit in units for part in (map(type(unit), unit) if isinstance(unit, str) else [unit])]
