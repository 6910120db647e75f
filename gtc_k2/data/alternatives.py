"""Merges a supervision's list of alternatives into one label."""

from collections import Counter
from collections.abc import Callable, Sequence

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.stored_labels import Alternative, shares_of
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.graphs.confusion import confusion_network
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.markup import Mark
from gtc_k2.text.words import is_unspaced
from gtc_k2.tokenizers.base import Tokenizer


def merge_alternatives(
    entries: Sequence[Alternative],
    config: LabelConfig,
    tokenizer: Tokenizer,
    pieces_of: Callable[[str], list[str | Mark]],
) -> list[int] | LabelGraph | WordGraph:
    """Merge alternatives: a model's hypotheses by aligning their tokens, and written ones by their words."""
    if all("tokens" in entry for entry in entries):
        return _merged([entry["tokens"] for entry in entries], entries, config)
    transcripts = [pieces_of(entry["text"]) for entry in entries]
    if any(Mark.OPEN in transcript for transcript in transcripts):
        raise ValueError("alternatives cannot hold { / } themselves; list each wording")
    symbols = list(dict.fromkeys(piece for transcript in transcripts for piece in transcript))
    is_plain = tokenizer.kind != "word" and all(isinstance(symbol, str) for symbol in symbols)
    if is_plain and any(is_unspaced(str(symbol)) for symbol in symbols):  # a "word" may be a whole sentence
        return _merged([tokenizer.encode(" ".join(map(str, words))) for words in transcripts], entries, config)
    labels = {symbol: label for label, symbol in enumerate(symbols)}
    merged = _merged([[labels[piece] for piece in transcript] for transcript in transcripts], entries, config)
    return WordGraph.marked(LabelGraph.from_nbest([merged]) if isinstance(merged, list) else merged, symbols)


def _merged(
    transcripts: Sequence[list[int]], entries: Sequence[Alternative], config: LabelConfig
) -> list[int] | LabelGraph:
    """The transcripts as one label of the kind that the settings name. ``entries`` has their scores."""
    if config.kind == "one_best" or len(entries) == 1:
        votes: Counter[tuple[int, ...]] = Counter()
        for transcript, share in zip(transcripts, shares_of(entries, 1.0).exp().tolist(), strict=True):
            votes[tuple(transcript)] += share
        return list(votes.most_common(1)[0][0])
    if config.kind == "nbest":
        return LabelGraph.from_nbest(transcripts, shares_of(entries, config.score_scale if config.weighted else 0.0))
    confusions = confusion_network(transcripts, shares_of(entries, config.score_scale), prune=config.prune)
    if config.kind == "consensus":
        return confusions.consensus()
    return (confusions if config.weighted else confusions.unweighted()).to_label_graph()
