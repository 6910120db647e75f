"""Several sources' transcripts of a corpus, merged into a confusion network for each utterance."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.stored_labels import Alternative
from gtc_k2.data.merging import merge_corpus
from gtc_k2.data.sources.by_id import Grouped
from gtc_k2.data.sources.styles import Styles
from gtc_k2.errors import Unusable
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.scoring.network_quality import quality
from gtc_k2.skipping import MAX_SKIPPED_SHARE, Skipped
from gtc_k2.text.markup import Mark, has_alternations, pieces, word_or_wildcard
from gtc_k2.text.spoken.languages import ENGLISH, find_language, language_code
from gtc_k2.text.spoken.verbalizer import in_units, spoken_forms
from gtc_k2.text.words import join_units

if TYPE_CHECKING:
    from lhotse.cut import Cut

    from gtc_k2.graphs.builders.word_graph import WordGraph

logger = logging.getLogger(__name__)

_LISTED_SOURCES = 10
_SPACE = "<space>"  # as in symbol tables


class UnusableTranscripts(Unusable):
    """An utterance's transcripts have broken markup, or cannot be aligned."""

    cause = "an unusable transcript"
    advice = "correct the transcripts or take them out"


class NoTranscript(Unusable):
    """The sources have nothing for an utterance."""

    cause = "no transcript in the sources"
    advice = "check that the sources are of these recordings"
    is_expected = True


@dataclass(frozen=True)
class MergeOptions:
    """How transcripts are compared. `merge_transcripts` and `confusion_network` describe the fields."""

    characters: bool = False
    spoken: bool | None = None
    language: str | None = None
    scale: float = 1.0
    prune: float = 0.0
    reserved_words: Sequence[str] = ()  # that the output's format cannot hold
    utterance: str | None = None  # the only one that is wanted; the others still tell how reliable each source is


class Merged:
    """The merged alternatives of a corpus, as networks, as texts or as labels. Unusable utterances are `skipped`.

    Args:
        grouped: The alternatives.
        options: How they are compared.
        utterances: The cuts, if there are any, for their language.
        for_training: Whether the result becomes labels. Then scores are scaled as training does by default, and
            written text is always read aloud.
    """

    def __init__(
        self, grouped: Grouped, options: MergeOptions, utterances: "Sequence[Cut]" = (), for_training: bool = False
    ) -> None:
        self._parts = grouped.parts
        self._characters = options.characters
        self._utterance = options.utterance
        styles = Styles(entry for parts in grouped.parts.values() for entries in parts for entry in entries)
        needs_spoken = not options.characters and (styles.differ or (for_training and styles.has_written_text))
        self._is_spoken = needs_spoken if options.spoken is None else options.spoken
        self._language = _language(options.language, utterances, styles) if self._is_spoken else None
        if self._is_spoken and options.spoken is None:
            numbers = f"numbers are read in the language {self._language}" if self._language else "digits stay"
            logger.info("the sources are compared in their spoken form, without case and punctuation; %s", numbers)
        self._corpus = merge_corpus(
            {
                key: entries
                for name, parts in self._parts.items()
                for key, entries in zip(self._keys(name), parts, strict=True)
            },
            spoken=self._is_spoken,
            language=self._language,
            characters=options.characters,
            scale=LabelConfig().resolved().score_scale if for_training else options.scale,
            prune=options.prune,
        )
        self.skipped = Skipped()
        self.names: list[str] = []
        wanted = list(self._parts) if options.utterance is None else [options.utterance]
        for name in wanted:
            with self.skipped.catching(name):
                self._check(name, options.reserved_words)
                self.names.append(name)
        self.skipped.check(len(wanted), MAX_SKIPPED_SHARE)
        self._log_error_rates()

    @property
    def error_rates(self) -> dict[str, float]:
        """Each source's estimated error rate in percent; empty if nothing was estimated."""
        return {str(name): 100 * estimate["error_rate"] for name, estimate in self._corpus.reliability.items()}

    def consensus(self, name: str) -> str:
        """The text that the sources vote for."""
        return join_units(filter(None, map(self._corpus.consensus, self._keys(name))))

    def graph(self, name: str, unweighted: bool = False) -> "WordGraph":
        """An utterance's graph of words. In a single transcript, each choice of an alternation weighs 1."""
        from gtc_k2.graphs.builders.word_graph import WordGraph  # which loads torch

        first, *others = (entry["text"] for entries in self._parts[name] for entry in entries)
        if not (others or self._is_spoken or self._characters) and has_alternations(first):
            return WordGraph.of(first)
        networks = [self._corpus.networks[key] for key in self._keys(name)]
        network = networks[0] if len(networks) == 1 else ConfusionNetwork([*chain(*(part.slots for part in networks))])
        graph, words = (network.unweighted() if unweighted else network).to_indexed_graph()
        return WordGraph.marked(graph, [word_or_wildcard(word, star=False) for word in words])

    def word_network(self, name: str) -> ConfusionNetwork[str]:
        """An utterance's confusion network of single words. Among characters, the space is ``<space>``."""
        slots = [slot for key in self._keys(name) for slot in self._corpus.networks[key].word_slots()]
        return ConfusionNetwork([{_SPACE if word == " " else word: p for word, p in slot.items()} for slot in slots])

    def quality(self, references: Mapping[str, str]) -> dict[str, float]:
        """The consensus and oracle error rates and the density, against references by utterance id."""
        wanted = references if self._utterance is None else references.keys() & {self._utterance}
        texts = {name: self._comparable(references[name]) for name in wanted}
        scored = [name for name in self.names if name in texts]
        if not scored:
            raise ValueError(f"the reference has none of the utterances, such as {self.names[0]}")
        if len(scored) < len(self.names):
            logger.warning("the rates leave out %d utterances without a reference", len(self.names) - len(scored))
        report = quality({name: self.word_network(name) for name in scored}, texts)
        return {name.replace("WER", "CER") if self._characters else name: value for name, value in report.items()}

    def labels(self, name: str) -> dict[str, object]:
        """What a cut stores of an utterance: every source's transcripts, and their consensus."""
        (entries,) = self._parts[name]
        labels = {
            "alternatives": [self._with_reliability(entry) for entry in entries],
            "consensus": self.consensus(name),
            "network": self._corpus.stored_network(name),
            "unit": "character" if self._characters else None,
        }
        return {key: value for key, value in labels.items() if value is not None}

    def _comparable(self, reference: str) -> str:
        """A reference in the units of `word_network`. Where it is read aloud, each reading is right."""
        if self._is_spoken:
            reference = " ".join(map(_typed, spoken_forms(in_units(pieces(reference, star=False)), self._language)))
        if not self._characters:
            return reference
        return " ".join(_SPACE if letter == " " else letter for letter in " ".join(reference.split()))

    def _keys(self, name: str) -> list[str]:
        count = len(self._parts[name])
        return [name] if count == 1 else [f"{name}\n{number}" for number in range(count)]

    def _check(self, name: str, reserved_words: Sequence[str]) -> None:
        if not self._parts[name]:
            raise NoTranscript(f"utterance {name}: it has no transcript, or most sources have no word at its time")
        errors = [self._corpus.errors[key] for key in self._keys(name) if key in self._corpus.errors]
        if errors:
            raise UnusableTranscripts(f"utterance {name}: {errors[0]}")
        texts = [entry["text"] for entries in self._parts[name] for entry in entries]
        for word in reserved_words:
            if any(word in text for text in texts) and any(word in slot for slot in self.word_network(name).slots):
                raise UnusableTranscripts(f"utterance {name}: the output's format cannot hold the word {word!r}")

    def _with_reliability(self, entry: Alternative) -> Alternative:
        estimate = self._corpus.reliability.get(entry["name"])
        return entry if estimate is None else {**entry, "reliability": estimate}

    def _log_error_rates(self) -> None:
        rates = self.error_rates
        if len(rates) > _LISTED_SOURCES:
            message = "the estimated error rates of %d sources run from %.1f%% to %.1f%%"
            logger.info(message, len(rates), min(rates.values()), max(rates.values()))
        elif rates:
            logger.info("estimated error rates: %s", ", ".join(f"{name} {rate:.1f}%" for name, rate in rates.items()))


def _language(given: str | None, utterances: "Iterable[Cut]", styles: Styles) -> str | None:
    """The language in which numbers are read, or None if they cannot be."""
    if given is not None:
        return language_code(given)
    languages = Counter(utterance.supervisions[0].language for utterance in utterances)
    commonest = languages.most_common(1)[0][0] if languages else None
    if commonest:
        return find_language(commonest)
    return None if styles.is_unspaced else ENGLISH


def _typed(form: Mark | tuple[str, Mapping[str, float]]) -> str:
    """A mark or a spoken form as it would be typed, with several readings as an alternation."""
    if isinstance(form, Mark):
        return form.value
    readings = form[1]
    return "".join(readings) if len(readings) == 1 else "{ " + " / ".join(words or "@" for words in readings) + " }"
