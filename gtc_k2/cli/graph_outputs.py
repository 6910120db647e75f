"""The formats that ``gtc-k2 graph`` writes, which the output's ending chooses."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gtc_k2.files import atomic, check_outputs, write_text
from gtc_k2.skipping import skipped_file

if TYPE_CHECKING:
    from lhotse.cut import Cut

    from gtc_k2.data.sources.merged import Merged
    from gtc_k2.graphs.builders.word_graph import WordGraph
    from gtc_k2.graphs.confusion import ConfusionNetwork

_MANIFESTS = ".jsonl", ".jsonl.gz"
_ACCEPTORS = ".fst.txt", ".k2.txt"
_CORPORA = *_MANIFESTS, ".txt", ".sau"
_PLOTS = ".png", ".pdf", ".svg"
_DRAWING = ".dot"
_ENDINGS = *_ACCEPTORS, *_CORPORA, *_PLOTS, _DRAWING


class Output:
    """The file to write, and the symbol table that goes with an acceptor."""

    def __init__(self, path: Path) -> None:
        ending = next((ending for ending in _ENDINGS if path.name.lower().endswith(ending)), None)
        if ending is None:
            raise ValueError(f"{path} must end in one of {', '.join(_ENDINGS)}")
        self.path = path
        self.is_manifest = ending in _MANIFESTS
        self._ending = ending
        self._symbol_table = path.with_name(path.name[: -len(ending)] + ".syms")

    @property
    def reserved_words(self) -> Sequence[str]:
        """The words that the format cannot hold."""
        from gtc_k2.graphs.formats.sausages import RESERVED_WORDS

        return RESERVED_WORDS if self._ending == ".sau" else ()

    def check(self, inputs: Sequence[Path | None]) -> None:
        """Refuse to write over an input, or where the next run would read the output as one."""
        symbol_table = self._symbol_table if self._ending in _ACCEPTORS else None
        check_outputs([self.path, skipped_file(self.path), symbol_table], inputs)
        for folder in (path for path in inputs if path is not None and path.is_dir()):
            if self._ending in (*_MANIFESTS, *_ACCEPTORS, ".txt") and folder.resolve() in self.path.resolve().parents:
                raise ValueError(f"{self.path} would be read as a part of {folder}; write to another folder")

    def check_count(self, count: int) -> None:
        """Refuse more utterances than the format holds."""
        if count > 1 and self._ending not in _CORPORA:
            raise ValueError(
                f"a {self._ending} file holds one utterance, and there are {count}; choose with --utterance"
            )

    def write(self, merged: "Merged", utterances: Sequence["Cut"], unweighted: bool) -> None:
        """Write the merged utterances."""
        from gtc_k2.data.transcripts.files import write_texts
        from gtc_k2.graphs.formats.sausages import write_sausages

        def network_of(name: str) -> "ConfusionNetwork[str]":
            return merged.word_network(name).unweighted() if unweighted else merged.word_network(name)

        if self.is_manifest:
            from gtc_k2.data.manifests.io import write_cuts
            from gtc_k2.data.sources.merge import labelled

            write_cuts(self.path, labelled(utterances, merged))
        elif self._ending == ".txt":
            write_texts(self.path, {name: merged.consensus(name) for name in merged.names})
        elif self._ending == ".sau":
            write_sausages(self.path, {name: network_of(name) for name in merged.names})
        elif self._ending in _PLOTS:
            self._write_plot(merged.names[0], network_of(merged.names[0]))
        else:
            self._write_graph(merged.graph(merged.names[0], unweighted))

    def _write_plot(self, title: str, network: "ConfusionNetwork[str]") -> None:
        from gtc_k2.plotting import plot_network

        with atomic(self.path) as temporary:
            plot_network(network, title=title).savefig(temporary, dpi=150)

    def _write_graph(self, label: "WordGraph") -> None:
        from gtc_k2.graphs.formats import fst_text

        # Word 0 trades its id with a blank behind the last word, which leaves 0 to epsilon.
        blank = len(label.words)
        if self._ending == _DRAWING:
            write_text(self.path, label.graph.draw(label.words).source)
        elif self._ending == ".fst.txt":
            table = self._symbol_table
            fst_text.write_openfst(self.path, label.graph, symbols=label.words, symbol_table=table, blank=blank)
        else:
            fst_text.write_symbols(self._symbol_table, label.graph, label.words, blank=blank)
            fst_text.write_k2_text(self.path, label.graph, blank=blank)
