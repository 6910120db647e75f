"""Tiny lang folders of pieces and of characters, in icefall's formats."""

import io
import math

import sentencepiece
import torch
from lang_folder import saved

SENTENCES = ["do re mi fa", "fa mi re do", "do do mi", "re fa", "doremi mire"]
MARKS = ["<blk>", "<sos/eos>", "<unk>"]


def write_tables(folder, tokens, spellings):
    """Write the symbol tables and the lexicon, which has no silence, as a table and as L."""
    spellings = {"<UNK>": ["<unk>"]} | spellings
    words = ["<eps>", *spellings, "#0"]
    for name, symbols in {"tokens.txt": [*tokens, "#0"], "words.txt": words}.items():
        (folder / name).write_text("".join(f"{symbol} {label}\n" for label, symbol in enumerate(symbols)), "utf-8")
    (folder / "lexicon.txt").write_text("".join(f"{w} {' '.join(units)}\n" for w, units in spellings.items()), "utf-8")
    arcs = []
    free = 1
    for word, units in spellings.items():
        states = [0, *range(free, free + len(units) - 1), 0]
        free += len(units) - 1
        for position, unit in enumerate(units):
            output = 0 if position else words.index(word)
            arcs.append((states[position], states[position + 1], tokens.index(unit), 0, output))
    arcs = sorted([*arcs, (0, free, -1, 0, -1)], key=lambda arc: arc[0])
    torch.save(saved(arcs, [arc[4] for arc in arcs]), folder / "L.pt")
    return folder


def write_piece_lang(folder):
    """Write a ``lang_bpe`` with the bigram P of `bigram_weight`."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        vocab_size=14,
        user_defined_symbols=MARKS[:2],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    (folder / "bpe.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    tokens = pieces.id_to_piece([*range(len(pieces))])
    # State 0 is the start, state k follows token k, and the last is what they back off to.
    unigram = len(tokens)
    lines = [f"{state} {unigram} {len(tokens)} 0 0.7" for state in range(unigram)]
    lines += [f"{unigram} {token} {token} {token} {2 + token / 10}" for token in range(1, unigram)] + [f"{unigram} 1.5"]
    lines += [f"{a} {b} {b} {b} 0.9" for a in range(unigram) for b in range(1, unigram) if (a + b) % 3 == 0]
    (folder / "P.fst.txt").write_text("".join(f"{line}\n" for line in sorted(lines, key=lambda x: int(x.split()[0]))))
    return write_tables(folder, tokens, {word: pieces.encode(word, out_type=str) for word in SENTENCES[0].split()})


def bigram_weight(tokens):
    """The log weight of token ids in P, where backing off is always allowed."""
    pairs = zip([0, *tokens], tokens, strict=False)
    return sum(math.log(math.exp(-2.7 - b / 10) + math.exp(-0.9) * ((a + b) % 3 == 0)) for a, b in pairs) - 2.2
