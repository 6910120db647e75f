"""Spelling in a plain table of letters or phones, as the wav2vec 2.0 families have."""

from gtc_k2.text.words import unicode_forms


class UnitSpeller:
    """Splits a word into units, which may have several characters and be in any Unicode form."""

    def __init__(self, units: dict[str, int]) -> None:
        self._ids = {form: token for unit, token in units.items() for form in unicode_forms(unit) if form} | units
        self._longest = max(map(len, self._ids), default=0)

    def __contains__(self, unit: str) -> bool:
        return unit in self._ids

    def spell(self, word: str) -> list[int] | None:
        """The ids of ``word``, longer units first, or None if the units cannot spell it."""
        return next(filter(None, map(self._spell_form, unicode_forms(word))), None)

    def _spell_form(self, word: str) -> list[int] | None:
        # From the back, so that a long unit is taken only if the rest of the word can follow it.
        unit_ends = {len(word): len(word)}
        for start in reversed(range(len(word))):
            for end in range(min(len(word), start + self._longest), start, -1):
                if end in unit_ends and word[start:end] in self._ids:
                    unit_ends[start] = end
                    break
        if 0 not in unit_ends:
            return None
        tokens = []
        start = 0
        while start < len(word):
            tokens.append(self._ids[word[start : unit_ends[start]]])
            start = unit_ends[start]
        return tokens
