"""Lhotse's cut transforms, such as speed perturbation and noise, applied to each training batch repeatably."""

import copy
import hashlib
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from lhotse import CutSet, MultiCut, Recording, SupervisionSegment, fix_random_seed
from lhotse.cut import Cut
from lhotse.dataset import PerturbSpeed

from gtc_k2.data.features.audio import why_unreadable
from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.data.manifests.io import name_of, read_items

CutTransform = Callable[[CutSet], CutSet]

_POSITION = "gtc_batch_position"  # a custom field, since transforms rename, reorder and drop cuts
_GENERATOR_NAMES = "random", "rng"  # where Lhotse's transforms keep a generator, which is None before the first call
_MIN_MIXED_SECONDS = 0.1  # Lhotse leaves the last 50 ms of a cut without noise, and fails on a shorter one
_TRIAL_UTTERANCES = 20


class CutTransforms:
    """A chain of cut transforms whose result depends only on the batch and a seed, and not on earlier batches."""

    def __init__(self, transforms: Iterable[CutTransform]) -> None:
        self._transforms = [_with_eager_cuts(transform) for transform in transforms]

    @classmethod
    def of(
        cls, config: AugmentConfig, others: Iterable[CutTransform], utterances: Sequence[Cut], allow_commands: bool
    ) -> "CutTransforms | None":
        """The transforms that the ``augment`` settings ask for, and then ``others``; or None if there are none.

        They are tried on a few of the ``utterances``, so that a mistake does not wait for the first step.
        """
        transforms: list[CutTransform] = []
        if factors := [speed for speed in config.speeds if speed != 1]:
            transforms.append(PerturbSpeed(factors, p=len(factors) / len(config.speeds)))
        if config.noise:
            transforms.append(_AddNoise(_read_noise(config.noise, allow_commands), config))
        transforms += others
        if not transforms:
            return None
        chain = cls(transforms)
        sample = utterances[:: -(-len(utterances) // _TRIAL_UTTERANCES)]
        for position, transformed in chain(sample, 0, 0):
            reason = transformed is not None and why_unreadable(transformed)
            if reason and not why_unreadable(sample[position]):  # or training would blame the speech
                raise ValueError(f"after the cut transforms, {reason}")
        return chain

    def __call__(self, utterances: Sequence[Cut], seed: int, number: int) -> list[tuple[int, Cut | None]]:
        """Transform batch ``number`` of a run.

        Each result is a position in ``utterances`` and the new utterance, which keeps its name. It is None where the
        transforms changed nothing, so that cached or stored features still hold.
        """
        fix_random_seed(int(np.random.SeedSequence([seed, number], spawn_key=[0]).generate_state(1)[0]))
        originals = [_numbered(utterance, position) for position, utterance in enumerate(utterances)]
        cuts = CutSet.from_cuts(copy.deepcopy(originals))  # a transform may change its cuts in place
        for transform in self._transforms:
            try:
                cuts = CutSet.from_cuts(list(_reseeded(transform)(cuts)))
            except Exception as error:  # Lhotse checks its arguments with assertions
                reason = " ".join(str(error).split())[:300] or type(error).__name__
                raise ValueError(
                    f"the cut transform {_name(transform)} fails on the batch of {name_of(utterances[0])}: {reason}"
                ) from None
        return sorted((_traced(cut, originals) for cut in cuts), key=lambda result: result[0])


def describe(transforms: Iterable[CutTransform]) -> list[str]:
    """Each transform's name and plain arguments, by which an experiment folder tells one run from another."""
    return [f"{_name(transform)}({', '.join(_arguments(transform))})" for transform in transforms]


class _AddNoise:
    """Mixes noise into a share of the cuts. Unlike Lhotse's ``CutMix``, it takes cuts of any sample rates."""

    def __init__(self, noise: list[Cut], config: AugmentConfig) -> None:
        self._noise = noise
        self._config = config
        self._resampled: dict[int, CutSet] = {}

    def __call__(self, cuts: CutSet) -> CutSet:
        result = [cut for cut in cuts if cut.duration < _MIN_MIXED_SECONDS]
        mixable = [cut for cut in cuts if cut.duration >= _MIN_MIXED_SECONDS]
        for rate in sorted({cut.sampling_rate for cut in mixable}):
            group = CutSet.from_cuts(cut for cut in mixable if cut.sampling_rate == rate)
            if lacking := [cut.id for cut in group if not cut.has_recording]:
                raise ValueError(f"augment.noise needs audio, and {lacking[0]} has only features")
            result += group.mix(
                self._noise_at(rate),
                snr=self._config.noise_snr,
                mix_prob=self._config.noise_share,
                seed=random.getrandbits(32),
                random_mix_offset=True,
            )
        return CutSet.from_cuts(result)

    def _noise_at(self, rate: int) -> CutSet:
        if rate not in self._resampled:
            self._resampled[rate] = CutSet.from_cuts(
                cut if cut.sampling_rate == rate else cut.resample(rate) for cut in self._noise
            )
        return self._resampled[rate]


def _read_noise(path: str, allow_commands: bool) -> list[Cut]:
    """The whole cuts or recordings of a manifest, with one channel each and without their supervisions."""
    noise: list[Cut] = []
    for location, item in read_items(path, allow_commands):
        cut = item.to_cut() if isinstance(item, Recording) else item
        if not (isinstance(cut, Cut) and cut.has_recording and cut.duration > 0):
            raise ValueError(f"{location}: augment.noise needs cuts or recordings that have audio")
        cut = _without_features(cut).drop_supervisions()
        noise += cut.to_mono() if isinstance(cut, MultiCut) else [cut]
    if reason := why_unreadable(noise[0].fill_supervision()) if noise else "it is empty":
        raise ValueError(f"augment.noise: {path}: {reason}")
    return noise


def _without_features(cut: Cut) -> Cut:
    """Stored features no longer hold once the audio changes, and Lhotse would warn of that for each cut."""
    return cut.drop_features() if cut.has_features and cut.has_recording else cut


def _numbered(utterance: Cut, position: int) -> Cut:
    """A copy for the transforms, whose supervision records its position in the batch."""
    return _without_features(utterance).map_supervisions(
        lambda supervision: replace(supervision, custom=(supervision.custom or {}) | {_POSITION: position})
    )


def _is_numbered(supervision: SupervisionSegment) -> bool:
    return _POSITION in (supervision.custom or {})


def _traced(cut: Cut, originals: Sequence[Cut]) -> tuple[int, Cut | None]:
    """The position that a transformed cut came from, and the cut as an utterance, or None if it is unchanged."""
    supervisions = list(filter(_is_numbered, cut.supervisions))  # noise may bring supervisions of its own
    if len(supervisions) != 1:
        raise ValueError(
            f"the cut transforms gave a cut with {len(supervisions)} of the batch's supervisions, where each must keep "
            "one and its custom fields; CutConcatenate cannot be used"
        )
    position = supervisions[0].custom[_POSITION]
    if cut == originals[position]:
        return position, None
    name = name_of(originals[position])
    utterance = cut.filter_supervisions(_is_numbered).map_supervisions(partial(replace, id=name))
    return position, utterance


def _reseeded(transform: CutTransform) -> CutTransform:
    """A copy whose generators are seeded from the global one, since theirs would follow a worker's history."""
    reseeded = copy.copy(transform)
    for name, value in _attributes(transform).items():
        if isinstance(value, random.Random) or (value is None and name in _GENERATOR_NAMES):
            vars(reseeded)[name] = random.Random(random.getrandbits(64))
        elif isinstance(value, np.random.Generator):
            vars(reseeded)[name] = np.random.default_rng(random.getrandbits(64))
    return reseeded


def _with_eager_cuts(transform: CutTransform) -> CutTransform:
    """A copy that holds its noise in memory, since ``CutMix`` would read a lazy manifest twice for each batch."""
    if not callable(transform):
        raise TypeError(f"a cut transform must be callable, and {transform!r} is not")
    eager = copy.copy(transform)
    for name, value in _attributes(transform).items():
        if isinstance(value, CutSet):
            vars(eager)[name] = value.to_eager()
    return eager


def _attributes(transform: CutTransform) -> dict[str, object]:
    return getattr(transform, "__dict__", {})


def _name(transform: CutTransform) -> str:
    return getattr(transform, "__name__", type(transform).__name__).lstrip("_")


def _arguments(transform: CutTransform) -> Iterator[str]:
    plain = bool, int, float, str
    for name, value in sorted(_attributes(transform).items()):
        if isinstance(value, CutSet):  # not by their ids, which Lhotse may draw at random
            spans = repr([(cut.start, cut.duration) for cut in value])
            yield f"{name}=cuts with digest {hashlib.sha256(spans.encode()).hexdigest()[:16]}"
        elif all(isinstance(part, plain) for part in (value if isinstance(value, list | tuple) else [value])):
            yield f"{name}={value}"
