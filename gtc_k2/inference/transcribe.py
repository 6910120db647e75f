"""Decoding utterances to their best transcripts."""

from collections.abc import Sequence

from lhotse.cut import Cut

from gtc_k2.config import SearchConfig
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.stored_labels import text_of
from gtc_k2.data.transcripts.files import by_name
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import MAX_SKIPPED_SHARE, Skipped


def transcribe(
    recognizer: Recognizer,
    utterances: Sequence[Cut],
    config: SearchConfig,
    max_skipped_share: float = MAX_SKIPPED_SHARE,
    skipped: Skipped | None = None,
) -> dict[str, str]:
    """The best hypothesis for each supervision id.

    Utterances that cannot be read are logged, noted in ``skipped`` and left out, up to ``max_skipped_share``.
    """
    # Empty texts first refuse an id that occurs twice, and keep the order of the utterances.
    texts = by_name((f"cut {utterance.id}", name_of(utterance), "") for utterance in utterances)
    decoder = Decoder(recognizer, config, nbest=1)
    skipped = skipped or Skipped()
    with progress_bar("decoding", total=len(utterances)) as bar:
        for indexes, log_probs, lengths in recognizer.scored_batches(utterances, config.batch_seconds, skipped):
            skipped.check(len(utterances), max_skipped_share)
            for index, (best,) in zip(indexes, decoder(log_probs, lengths), strict=True):
                texts[name_of(utterances[index])] = text_of(best, recognizer.tokenizer)
            bar.update(len(indexes))
    skipped.check(len(utterances), max_skipped_share)
    return {name: text for name, text in texts.items() if name not in skipped.by_name}
