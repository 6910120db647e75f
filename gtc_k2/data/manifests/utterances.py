"""Cuts as utterances: cuts that have exactly one supervision, which spans them."""

import logging
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from lhotse import SupervisionSegment
from lhotse.cut import Cut, MixedCut

from gtc_k2.errors import Unusable, UtteranceErrors
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

_SLACK_SECONDS = 0.01
_LHOTSE_SLACK_SECONDS = 0.001  # when it trims, Lhotse drops a supervision that overshoots by more
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CutOffSupervision(Unusable):
    """Only a part of the supervision's audio is in its cut."""

    cause = "a part of their audio outside the cut"
    advice = "make the cuts with trim_to_supervisions, or with longer windows"


class WindowPlaceholder(SupervisionSegment):
    """The supervision that is made up for a part of a recording that has none. It is stored like any other."""


def as_utterances(cuts: Iterable[Cut], faults: UtteranceErrors | None = None) -> list[Cut]:
    """The utterances of ``cuts`` as a list; see `iter_utterances`."""
    return list(iter_utterances(cuts, faults))


def iter_utterances(cuts: Iterable[Cut], faults: UtteranceErrors | None = None) -> Iterator[Cut]:
    """Cut out each whole supervision once. A cut that has none gets one without text, under the cut's id.

    A supervision that is whole in no cut is logged and left out, and it is an error if nothing else is left. If
    ``faults`` is given, such supervisions are only added to it.
    """
    trimmer = Trimmer()
    for cut in cuts:
        yield from trimmer.utterances(cut)
    if faults is None:
        trimmer.report()
    else:
        faults += trimmer.cut_off()


class Trimmer:
    """Trims a stream of cuts, in which neighbours and overlapping windows may share supervisions."""

    def __init__(self) -> None:
        self._whole = array("q")  # hashes of ids, so that a large corpus takes little memory
        self._cut_off: dict[int, tuple[str, str]] = {}
        self._windows: dict[int, tuple[int, ...]] = {}  # for each supervision that may be shared, where it was whole

    def utterances(self, cut: Cut) -> list[Cut]:
        """The whole supervisions of ``cut`` that no other window on the same audio has given."""
        supervisions = cut.supervisions
        if not supervisions:
            self._whole.append(hash(cut.id))
            return [_with_placeholder(cut)]
        whole = []
        for supervision in supervisions:
            if min(_margins(cut, supervision)) < -_SLACK_SECONDS:
                self._cut_off.setdefault(hash(supervision.id), (supervision.id, cut.id))
            else:
                self._whole.append(hash(supervision.id))
                whole.append(supervision)
        if len(supervisions) == len(whole) == 1 and _spans(cut, whole[0]) and _uses_every_channel(cut):
            is_shared = self._windows and _identity(cut, whole[0]) in self._windows
            return [cut] if not is_shared or self._is_new(cut, whole[0], None) else []
        if isinstance(cut, MixedCut):  # each mixture is audio of its own
            names = {supervision.id for supervision in whole}
            filtered = cut.filter_supervisions(lambda supervision: supervision.id in names)
        else:
            twin = _twin_id(cut)
            new = [_within(cut, supervision) for supervision in whole if self._is_new(cut, supervision, twin)]
            filtered = replace(cut, supervisions=new)
        return list(filtered.trim_to_supervisions(keep_overlapping=False)) if filtered.supervisions else []

    def cut_off(self) -> UtteranceErrors:
        """The supervisions that were whole in none of the cuts so far."""
        for key in self._whole if self._cut_off else []:
            self._cut_off.pop(key, None)
        return [
            (name, CutOffSupervision(f"supervision {name} reaches outside cut {cut}, so its text would not match"))
            for name, cut in self._cut_off.values()
        ]

    def report(self) -> None:
        """Log what was left out. Windows cut off any share of the supervisions, so only losing all is an error."""
        faults = self.cut_off()
        if faults and not self._whole:
            raise ValueError(f"no utterance is left: {faults[0][1]}; {CutOffSupervision.advice}")
        if faults:
            Skipped().add(faults)
            logger.warning("%d supervisions were left out, since no cut holds the whole of them", len(faults))

    def _is_new(self, cut: Cut, supervision: SupervisionSegment, twin: str | None) -> bool:
        """Whether no other window has given this supervision.

        A window that comes again is a deliberate copy, so a supervision counts as often as any one window does.
        """
        identity = _identity(cut, supervision)
        window = hash((cut.start, cut.duration, supervision.start, twin))
        earlier = self._windows.get(identity, ())
        self._windows[identity] = *earlier, window
        return earlier.count(window) == max(Counter(earlier).values(), default=0)


def _with_placeholder(cut: Cut) -> Cut:
    """Give a cut without supervisions one that has no text."""
    filled = cut.fill_supervision(add_empty=True)
    source = getattr(cut, "recording", None) or getattr(cut, "features", None)
    if source is None or cut.duration >= source.duration - _SLACK_SECONDS:
        return filled
    return filled.map_supervisions(lambda supervision: WindowPlaceholder(**vars(supervision)))


def _identity(cut: Cut, supervision: SupervisionSegment) -> int:
    """A hash that is equal for one supervision in two windows. It leaves out the start, which Shar does not keep."""
    transforms = getattr(getattr(cut, "recording", None), "transforms", None)
    labels = supervision.id, supervision.recording_id, supervision.text
    return hash((*labels, supervision.duration, str(supervision.channel), str(transforms)))


def _twin_id(cut: Cut) -> str | None:
    """Supervisions with equal times each get the same window from Lhotse, and only its random id tells them apart."""
    random_id = _RANDOM_ID.match(cut.id)
    has_twins = sum(_spans(cut, supervision) for supervision in cut.supervisions) > 1
    return random_id[0] if random_id and has_twins else None


def _margins(cut: Cut, supervision: SupervisionSegment) -> tuple[float, float]:
    """The seconds of the cut before and after the supervision, which are negative where it reaches outside."""
    return supervision.start, cut.duration - supervision.end


def _spans(cut: Cut, supervision: SupervisionSegment) -> bool:
    return max(map(abs, _margins(cut, supervision))) <= _SLACK_SECONDS


def _within(cut: Cut, supervision: SupervisionSegment) -> SupervisionSegment:
    """Clip the few milliseconds by which a supervision's rounded times overshoot its cut."""
    if supervision.start >= 0 and supervision.end <= cut.duration + _LHOTSE_SLACK_SECONDS:
        return supervision
    start = max(supervision.start, 0)
    return replace(supervision, start=start, duration=min(supervision.end, cut.duration) - start)


def _uses_every_channel(cut: Cut) -> bool:
    channels = getattr(cut, "channel", None)
    return not isinstance(channels, list) or cut.supervisions[0].channel == channels
