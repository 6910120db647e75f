"""Utterances that wait on disk, so that memory does not grow with them."""

import hashlib
import json
import os
import pickle
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np
from lhotse.cut import Cut

from gtc_k2.data.manifests.audio_digests import audio_digests
from gtc_k2.data.manifests.io import iter_utterances, supervision_of
from gtc_k2.data.manifests.stored_labels import field_of, typed_texts
from gtc_k2.progress import progress_bar
from gtc_k2.text.markup import MarkupCounts


class Corpus(Sequence[Cut]):
    """A sequence of utterances that is kept on disk, in a nameless temporary file that no other process reads.

    The cuts are read once. A stream could only be shuffled within a buffer, and resumed by reading it again. Here any
    utterance is one read away, so each epoch is a true permutation, for 16 bytes of memory per utterance.
    """

    def __init__(self, cuts: Iterable[Cut]) -> None:
        if isinstance(cuts, str | os.PathLike):
            raise TypeError(f"expected cuts, not the path {cuts}; stream_utterances reads a manifest")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("q", [0])
        weakref.finalize(self, self._file.close)
        self.durations = array("d")
        self.sample_rates: Counter[int] = Counter()
        self.markup = MarkupCounts()
        summary = hashlib.sha256()
        for utterance in iter_utterances(progress_bar("reading the cuts", cuts)):
            supervision = supervision_of(utterance)
            labels = [supervision.id, utterance.duration, supervision.text, field_of(supervision)]
            summary.update(json.dumps(labels).encode())
            self._offsets.append(self._offsets[-1] + self._file.write(pickle.dumps(utterance)))
            self.durations.append(utterance.duration)
            self.sample_rates[utterance.sampling_rate] += 1
            self.markup.add(supervision.id, typed_texts(supervision))
        self._file.flush()
        # Changes with the utterances' names, durations and labels. `audio_digests` has the rest.
        self.digest = summary.hexdigest()[:16]

    @classmethod
    def of(cls, cuts: Iterable[Cut]) -> "Corpus":
        """The cuts as a `Corpus`, which is not read again if it is one already."""
        return cuts if isinstance(cuts, Corpus) else cls(cuts)

    @cached_property
    def audio_digests(self) -> np.ndarray:
        """A checksum of each utterance's audio."""
        return audio_digests(progress_bar("checking the audio", self))

    def __len__(self) -> int:
        return len(self.durations)

    @overload
    def __getitem__(self, index: int) -> Cut: ...

    @overload
    def __getitem__(self, index: slice) -> list[Cut]: ...

    def __getitem__(self, index: int | slice) -> Cut | list[Cut]:
        chosen = range(len(self))[index]
        return [*map(self.__getitem__, chosen)] if isinstance(chosen, range) else unpacked(self.packed(chosen))

    def packed(self, index: int) -> bytes:
        """An utterance in the form in which it goes to a loader worker."""
        self._file.raw.seek(self._offsets[index])
        return self._file.raw.read(self._offsets[index + 1] - self._offsets[index])

    def sample(self, most: int) -> Iterator[Cut]:
        """Up to ``most`` evenly spaced utterances."""
        count = min(most, len(self))
        return (self[index * len(self) // count] for index in range(count))


unpacked = pickle.loads
