"""The words of a corpus: the rivals to search among, and how its transcripts write each."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

from gtc_k2.auditing.speller import Speller
from gtc_k2.auditing.transcript import Transcript, as_typed, ends_sentence
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.text.spoken.forms import as_alternations
from gtc_k2.text.spoken.punctuation import split_edges, tag_of


class CorpusVocabulary:
    """Collects the words of transcripts. ``spoken`` has them as the model spells them, and any words of its own."""

    def __init__(self, speller: Speller) -> None:
        self._speller = speller
        self.spoken = set(speller.tokenizer.symbols[1:] if speller.tokens_are_words else ())
        self._written: Counter[str] = Counter()
        self._lower_case_lead = 0  # how many more transcripts have small letters than have only capitals

    def add(self, transcript: Transcript) -> None:
        """Add the words of one transcript."""
        pieces = list(chain.from_iterable(transcript.words))
        readings = (word for word in as_alternations(pieces) if isinstance(word, str))
        self.spoken.update(self._speller.units(" ".join(readings)))
        written = [word for word in map(as_typed, pieces) if not tag_of(word)]
        # The first word of a sentence does not show whether it is a name.
        self._written.update(split_edges(word)[0] for before, word in pairwise(written) if not ends_sentence(before))
        text = "".join(written)
        self._lower_case_lead += (text != text.upper()) - text.isupper()

    def grammar(self) -> Grammar | None:
        """Any sequence of the corpus's words. A model whose tokens are words needs no grammar."""
        if self._speller.tokens_are_words:
            return None
        lexicon = self._speller.lexicon
        spellings = {word: [*lexicon.spellings(word)] for word in sorted(self.spoken) if word in lexicon}
        return Grammar(spellings, separator=lexicon.separator) if spellings else None

    def as_written(self, heard: Sequence[str]) -> str:
        """The text of heard words, in the letter case that the transcripts give them."""
        return self._speller.joined([*map(self._cased, heard)])

    def _cased(self, heard: str) -> str:
        word = split_edges(heard)[0] or heard
        usual = word.lower() if self._lower_case_lead > 0 else word.upper()
        return max([usual, word, word.capitalize(), word.upper()], key=self._written.__getitem__)
