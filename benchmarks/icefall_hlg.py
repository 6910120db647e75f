"""Prepares the inputs of icefall's ``compile_HLG`` with icefall's own functions and kaldilm, as its recipes do."""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import k2
import torch

SCRIPTS = "egs/librispeech/ASR/local"


def icefall_compiler(icefall: Path, lexicon: Mapping[str, Sequence[int]], arpa: Path) -> Callable[[], Any]:
    """A call of ``compile_HLG``, which finds L and G ready as saved FSAs in a new folder beside ``arpa``."""
    import kaldilm

    sys.path[:0] = [str(icefall.resolve()), str(icefall.resolve() / SCRIPTS)]
    prepare, compile_hlg = map(importlib.import_module, ["prepare_lang_bpe", "compile_hlg"])
    folder = Path(tempfile.mkdtemp(dir=arpa.parent))
    plain = [(word, [*map(str, tokens)]) for word, tokens in lexicon.items()]
    marked, last_mark = prepare.add_disambig_symbols(plain)
    classes = max(map(max, lexicon.values())) + 1
    tokens = ["<blk>", *map(str, range(1, classes)), *(f"#{mark}" for mark in range(last_mark + 1))]
    words = ["<eps>", *lexicon, "#0", "<s>", "</s>"]
    token_ids, word_ids = ({symbol: label for label, symbol in enumerate(table)} for table in (tokens, words))
    prepare.write_mapping(folder / "tokens.txt", token_ids)
    prepare.write_mapping(folder / "words.txt", word_ids)
    text = kaldilm.arpa2fst(str(arpa), disambig_symbol="#0", read_symbol_table=str(folder / "words.txt"))
    (folder / "data/lm").mkdir(parents=True)
    for name, fsa in {
        "Linv.pt": k2.arc_sort(prepare.lexicon_to_fst_no_sil(plain, token_ids, word_ids).invert()),
        "L_disambig.pt": prepare.lexicon_to_fst_no_sil(marked, token_ids, word_ids, need_self_loops=True),
        "data/lm/G.pt": k2.Fsa.from_openfst(text, acceptor=False),
    }.items():
        torch.save(fsa.as_dict(), folder / name)

    def run() -> Any:
        before = Path.cwd()
        os.chdir(folder)  # it looks for G under the working directory
        try:
            with patch.object(k2, "remove_epsilon", _remove_epsilon):
                return compile_hlg.compile_HLG(".", "G")
        finally:
            os.chdir(before)

    return run


def _remove_epsilon(fsa: Any) -> Any:
    """k2 1.23.4 copies its input's count of label edits to the result, which its next operation then refuses."""
    result = k2.fsa_algo.remove_epsilon(fsa)
    result.labels_version = result.labels._version
    return result
