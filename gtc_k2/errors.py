"""Errors of single utterances. A command skips such an utterance, whereas any other error ends it."""


class Unusable(ValueError):
    """An error of one utterance. A subclass names its ``cause`` and gives ``advice``, for the summary of a run."""

    cause: str
    advice: str
    is_expected = False  # if true, it does not count against max_skipped_share


class UnreadableAudio(Unusable):
    """The audio is missing, broken or cut short."""

    cause = "unreadable audio"
    advice = "check the paths in the manifest"


class WrongSampleRate(Unusable):
    """The audio's sample rate is not the one that is stated for it."""

    cause = "a wrong sample rate"
    advice = "make the manifest again from the audio"


class UnknownWord(Unusable):
    """A word cannot be spelled in the tokens."""

    cause = "words outside the vocabulary"
    advice = "check the letter case, or use tokens.kind=char"


class BadTranscript(Unusable):
    """There is no transcript, or no graph can be made of it."""

    cause = "a missing or faulty transcript"
    advice = "mend the text, or label the audio with `gtc-k2 pseudo-label`"


class EmptyWindow(Unusable):
    """A window of a longer recording holds no supervision, as happens in its pauses."""

    cause = "no supervision in their window"
    advice = "give the cuts supervisions, or label the audio with `gtc-k2 pseudo-label`"
    is_expected = True


class TooFewFrames(Unusable):
    """The graph has no path of the utterance's length."""

    cause = "too few frames for their tokens"
    advice = "lower model.halvings or use longer tokens"


class NonFiniteLoss(Unusable):
    """The loss or its gradient is NaN or infinite."""

    cause = "a non-finite loss"
    advice = "try a lower training.learning_rate"


UtteranceErrors = list[tuple[str, Unusable]]  # pairs of an utterance's id and its error
