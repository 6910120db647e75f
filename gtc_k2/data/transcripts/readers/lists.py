"""N-best lists as a source, from a file or from a mapping."""

from collections.abc import Mapping

from gtc_k2.data.manifests.stored_labels import best_text, source_entries
from gtc_k2.data.transcripts.contents import UNKNOWN_MODEL, Transcripts
from gtc_k2.files import AnyPath
from gtc_k2.graphs.formats.nbest import NBest, read_nbest


def read_lists(path: AnyPath, scores: AnyPath | None = None, costs: bool = False) -> Transcripts:
    """A file of N-best lists as one source. The arguments are `read_nbest`'s."""
    return of_mapping(path, read_nbest(path, scores, costs=costs))


def of_mapping(label: AnyPath, transcripts: Mapping[str, str | NBest]) -> Transcripts:
    """Texts or N-best lists by utterance id, as one source. Lists with scores count as a model's."""
    texts = {}
    lists = {}
    for name, transcript in transcripts.items():
        if not (isinstance(name, str) and isinstance(transcript, str | NBest)):
            raise ValueError(f"{label}: expected a string or an NBest under each id, not {name!r}: {transcript!r}")
        if isinstance(transcript, str):
            texts[name] = transcript
        elif transcript.transcripts:
            wordings = [words if isinstance(words, str) else " ".join(words) for words in transcript.transcripts]
            model = {} if transcript.scores is None else {"model": UNKNOWN_MODEL}
            lists[name] = source_entries(wordings, transcript.scores, **model)
            texts[name] = best_text(lists[name], f"{label}, utterance {name}")
    return Transcripts(label, "json", texts, lists=lists)
