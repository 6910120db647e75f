"""The teachers of a self-training run: their settings, their training, and their pseudo-labels."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import kaldialign
import numpy as np
from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig, overlaid
from gtc_k2.data.labeller import Labeller, vocabulary_texts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import stream_utterances, supervision_of
from gtc_k2.experiment import derived
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import write_text
from gtc_k2.graphs.formats.lexicon import read_words
from gtc_k2.inference.decoder import make_grammar
from gtc_k2.inference.loading import new_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transcribe import transcribe
from gtc_k2.lm.bigram import bigram_arpa
from gtc_k2.self_training.calibrated_cuts import mismatch_of, token_counts
from gtc_k2.self_training.calibration import CalibrationTarget
from gtc_k2.self_training.chunks import write_pseudo_labels
from gtc_k2.self_training.pseudo_labels import PseudoLabeller
from gtc_k2.text.words import split_units
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.choice import is_closed, lacks_spaces
from gtc_k2.training.setup import settled_model
from gtc_k2.training.trainer import train

logger = logging.getLogger(__name__)

# Teachers that disagree on more than this share of the words are far from the untranscribed speech.
_MAX_DISAGREEMENT = 0.25
_MAX_MISMATCH = 1.0  # see calibration.py
_SAMPLE = 300  # utterances


class Teachers:
    """The seed model and any further teachers. Each is trained on the transcribed speech when it is first needed.

    Attributes:
        settings: Each teacher's configuration and tokenizer, the seed model's first.
    """

    def __init__(self, config: Config, transcribed: Corpus, untranscribed: Corpus, dev: Corpus, folder: Path) -> None:
        self._transcribed = transcribed
        self._untranscribed = untranscribed
        self._dev = dev
        self._folder = folder
        self._labels = config.labels
        self._bigram_file = cache(self._write_bigram)
        self.model = cache(self._train)
        self.settings = [self._resolved(config, 0)]
        others = config.self_training.other_teachers
        if others is None:  # a teacher with other tokens makes different errors; one with another seed hardly does
            has_words = self.settings[0][1].kind == "word" and not config.labels.lexicon
            others = [{"tokens": {"kind": "char"}}] if has_words and self._has_closed_vocabulary else []
            reason = "are the words of a closed vocabulary" if others else "are not the words of a closed vocabulary"
            logger.info("self_training.other_teachers=%s, since the tokens %s", json.dumps(others), reason)
        if (
            config.self_training.bigram is None
            and not (config.search.lm or config.search.lang)
            and config.search.method != "greedy"
        ):
            closed = self._has_closed_vocabulary
            reason = "closed" if closed else "not closed"
            logger.info("self_training.bigram=%s, since the vocabulary is %s", json.dumps(closed), reason)
        for index, settings in enumerate(others, 1):
            self.settings.append(
                self._resolved(overlaid(replace(config, seed=config.seed + 1000 * index), settings), index)
            )

    def others(self) -> list[Recognizer]:
        """All teachers but the seed model. A default one is left out where the text differs."""
        if len(self.settings) > 1 and self.settings[0][0].self_training.other_teachers is None and self._text_differs:
            return []
        return [self.model(index) for index in range(1, len(self.settings))]

    def labelled(
        self,
        path: Path,
        models: Callable[[], list[Recognizer]],
        config: Config,
        target: CalibrationTarget | None = None,
    ) -> Iterator[Cut]:
        """The pseudo-labelled cuts in ``path``, which are made first if that file is not there.

        Args:
            path: A manifest.
            models: Gives the seed model or one in its place, and then all other teachers or none.
            config: The settings for the labels.
            target: Given if the labels are to be calibrated.
        """
        if not process_group().on_rank_zero(path.exists):
            teachers = models()
            searches = [self.search(settings) for settings, _ in self.settings[: len(teachers)]]
            labeller = PseudoLabeller(teachers, config, searches)
            write_pseudo_labels(labeller, self._untranscribed, self._untranscribed.digest, path, target=target)
        return stream_utterances(path, allow_commands=True)  # any commands were allowed when the cuts were read

    def search(self, config: Config) -> SearchConfig:
        """The search for pseudo-labels, with a bigram model of the transcripts where that is wanted."""
        search = config.search
        if search.lm or search.lang or search.method == "greedy":
            return search
        wanted = config.self_training.bigram
        if wanted is None:
            wanted = self._has_closed_vocabulary and not self._text_differs
        return replace(search, lm=str(self._bigram_file(search.lexicon or search.words))) if wanted else search

    @cached_property
    def token_counts(self) -> np.ndarray:
        """How often the transcripts have each of the seed model's tokens."""
        config, tokenizer = self.settings[0]
        return token_counts(self._transcribed, Labeller(tokenizer, config.labels))

    @cached_property
    def agree(self) -> bool:
        """Whether another teacher's transcripts of the untranscribed speech are near the seed model's."""
        if not self.others():
            return False
        decoders = [(self.model(index), self.search(config)) for index, (config, _) in enumerate(self.settings)]

        def least_disagreement() -> float:
            sample = list(self._untranscribed.sample(_SAMPLE))
            seed_texts, *other_texts = (
                transcribe(model, sample, search, max_skipped_share=1) for model, search in decoders
            )
            return min(_disagreement(seed_texts, texts) for texts in other_texts)

        share = process_group().on_rank_zero(least_disagreement)
        role = "every relabelling" if share <= _MAX_DISAGREEMENT else "only the first relabellings"
        logger.info("the teachers disagree on %.0f%% of the words, so the others join %s", 100 * share, role)
        return share <= _MAX_DISAGREEMENT

    @cached_property
    def _text_differs(self) -> bool:
        """Whether the untranscribed speech has other words than the transcripts, whose teachers would then mislead."""
        config = self.settings[0][0]
        if config.self_training.relabellings == 0:  # the method of 0.2.0, whose folders must resume as they began
            return False
        labels = replace(config.labels, kind="nbest", scale=None, optimize=False)
        labeller = PseudoLabeller([self.model(0)], replace(config, labels=labels))

        def measure() -> float:
            cuts = labeller(list(self._untranscribed.sample(_SAMPLE)))
            return mismatch_of(cuts, self.token_counts, labels.score_scale)

        mismatch = process_group().on_rank_zero(measure)
        if mismatch > _MAX_MISMATCH:
            logger.warning(
                "the untranscribed speech has other words than the transcripts (mismatch %.1f), so the default bigram "
                "model and the default second teacher are left out",
                mismatch,
            )
        return mismatch > _MAX_MISMATCH

    def _train(self, index: int) -> Recognizer:
        config, tokenizer = self.settings[index]
        if config.model.pretrained and (not self._transcribed or config.self_training.seed_steps == 0):
            recognizer = new_recognizer(config, tokenizer)
            if recognizer.new_weights:
                raise ValueError(f"{config.model.pretrained} has new tokens, so it cannot teach before it is trained")
            return recognizer
        folder = self._teacher_folder(index)
        steps = config.training.steps if index else config.self_training.seed_steps
        config = replace(config, training=replace(config.training, steps=steps))
        seconds = sum(self._transcribed.durations)
        config = derived.with_schedule(config, tokenizer, seconds, folder, derived.TEACHER_PATIENCE)
        return train(config, self._transcribed, folder, tokenizer, dev=self._dev)

    def _teacher_folder(self, index: int) -> Path:
        return self._folder / (f"teacher-{index + 1}" if index else "seed")

    def _resolved(self, config: Config, index: int) -> tuple[Config, Tokenizer]:
        if index:
            logger.info("for teacher %d:", index + 1)
        config, tokenizer = settled_model(config, [self._transcribed, self._untranscribed], self._teacher_folder(index))
        make_grammar(tokenizer, config.search)  # a faulty file should fail before the training
        return config, tokenizer

    def _write_bigram(self, word_list: str | None) -> Path:
        text = bigram_arpa(self._texts(), read_words(word_list) if word_list else [])
        path = self._folder / f"bigram-{hashlib.sha256(text.encode()).hexdigest()[:8]}.arpa"
        process_group().on_rank_zero(lambda: write_text(path, text))
        return path

    @cached_property
    def _has_closed_vocabulary(self) -> bool:
        words = Counter(word for text in self._texts() for word in text.split())
        return bool(words) and is_closed(words) and (self.settings[0][1].kind == "word" or not lacks_spaces(words))

    def _texts(self) -> Iterator[str]:
        return vocabulary_texts(map(supervision_of, self._transcribed), replace(self._labels, lexicon=None))


def _disagreement(first: Mapping[str, str], second: Mapping[str, str]) -> float:
    """The edit distance between two teachers' transcripts, for each word of the first's."""
    pairs = [(split_units(first[name]), split_units(second[name])) for name in first.keys() & second.keys()]
    return sum(kaldialign.edit_distance(*pair)["total"] for pair in pairs) / max(
        sum(len(words) for words, _ in pairs), 1
    )
