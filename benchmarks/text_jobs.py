"""For functions.py: the calls that start from text. ``scale`` multiplies a batch's words, or a corpus's entries."""

import json
import random
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import sentencepiece
import torch
from harness import Work
from lhotse import MonoCut, SupervisionSegment

import gtc_k2 as gtc

BATCH, WORDS_PER_TEXT, ALTERNATIVES, ENTRIES, VOCABULARY = 32, 20, 5, 200, 2000
WRITTEN = "On May {day}, {year}, Dr. Lee paid ${price:,.2f} for {day}% of the 2nd shop, and said that it was cheap."


class Texts:
    """Seeded sentences of made-up words, and versions of them with errors."""

    def __init__(self, vocabulary: int = VOCABULARY) -> None:
        self._rng = rng = random.Random(0)
        self.words = sorted({"".join(rng.choices(ascii_lowercase, k=rng.randint(3, 7))) for _ in range(vocabulary)})

    def sentences(self, count: int, words: int = WORDS_PER_TEXT) -> list[str]:
        """``count`` random sentences."""
        return [" ".join(self._rng.choices(self.words, k=words)) for _ in range(count)]

    def written(self, count: int) -> str:
        """Sentences with a date and a price, which are new each time, since readings are remembered."""
        draw = self._rng.randint
        fields = ({"day": draw(1, 31), "year": draw(1800, 2100), "price": draw(1, 10**6) / 100} for _ in range(count))
        return " ".join(map(WRITTEN.format_map, fields))

    def corrupted(self, text: str) -> str:
        """``text`` with a tenth of its words replaced."""
        return " ".join(self._rng.choice(self.words) if self._rng.random() < 0.1 else word for word in text.split())

    def alternatives(self, texts: list[str]) -> list[list[str]]:
        """Several versions of each text."""
        return [[self.corrupted(text) for _ in range(ALTERNATIVES)] for text in texts]


def transcript_jobs(scale: int, folder: Path) -> dict[str, Work]:
    """Reading, merging and scoring the transcripts of a corpus."""
    texts = Texts()
    truth = {f"u{number}": text for number, text in enumerate(texts.sentences(ENTRIES * scale))}
    sources = {source: {name: texts.corrupted(text) for name, text in truth.items()} for source in "abc"}
    cuts = [MonoCut(name, 0, 8, 0, [SupervisionSegment(name, name, 0, 8)]) for name in truth]
    errors = [gtc.count_errors(truth, sources[source]) for source in "ab"]
    gtc.write_texts(folder / "text", truth)
    return {
        "`verbalize`, 20 written words": lambda: gtc.verbalize(texts.written(scale)),
        "`vote`, three sources": partial(gtc.vote, sources),
        "`merge_transcripts`, three sources": partial(gtc.merge_transcripts, sources, cuts),
        "`count_errors`": partial(gtc.count_errors, truth, sources["a"]),
        "`count_errors`, normalised": partial(gtc.count_errors, truth, sources["a"], normalize=True),
        "`compare_systems`": partial(gtc.compare_systems, *errors),
        "`read_texts`": partial(gtc.read_texts, folder / "text"),
        "`write_cuts`": partial(gtc.write_cuts, folder / "cuts.jsonl.gz", cuts),
    }


def write_lang(folder: Path, texts: Texts) -> None:
    """A lang folder of 200 pieces, with a lexicon of the words and a unigram of the pieces as P."""
    import k2

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(Texts().words),
        model_prefix=folder / "bpe",
        vocab_size=200,
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "bpe.model"))
    tables = {"tokens.txt": pieces.id_to_piece([*range(len(pieces))]), "words.txt": ["<eps>", *texts.words]}
    for name, symbols in tables.items():
        (folder / name).write_text("".join(f"{symbol} {label}\n" for label, symbol in enumerate(symbols)), "utf-8")
    (folder / "P.fst.txt").write_text("".join(f"0 0 {token} {token} 5.3\n" for token in range(1, len(pieces))) + "0\n")
    arcs: list[tuple[int, ...]] = []
    for word, tokens in enumerate(pieces.encode(texts.words), 1):
        states = [0, *range(len(arcs) - word + 2, len(arcs) - word + 1 + len(tokens)), 0]
        arcs += [(states[at], states[at + 1], token, 0 if at else word) for at, token in enumerate(tokens)]
    final = len(arcs) - len(texts.words) + 1
    lines = [" ".join(map(str, [*arc, 0])) for arc in sorted([*arcs, (0, final, -1, -1)])]
    torch.save(k2.Fsa.from_str("\n".join([*lines, str(final)]), acceptor=False).as_dict(), folder / "L.pt")


def icefall_jobs(scale: int, folder: Path) -> dict[str, Work]:
    """A lang folder of 2,000 words, and its graph compilers on a batch."""
    texts = Texts(VOCABULARY * scale)
    write_lang(folder, texts)
    batch = texts.sentences(BATCH, WORDS_PER_TEXT * scale)
    alternatives = texts.alternatives(batch)
    compiler = gtc.GraphCompiler(folder)
    mmi_compiler = gtc.MmiGraphCompiler(folder)
    return {
        "`read_lang`, with the lexicon of 2,000 words": lambda: gtc.read_lang(folder).lexicon,
        "`load_fsa` of that lexicon": partial(gtc.load_fsa, folder / "L.pt"),
        "`GraphCompiler.labels`": partial(compiler.labels, batch),
        "`GraphCompiler.labels`, 5 alternatives": partial(compiler.labels, alternatives),
        "`GraphCompiler.compile`": partial(compiler.compile, batch),
        "`MmiGraphCompiler.compile`": partial(mmi_compiler.compile, batch),
        "`MmiGraphCompiler.compile`, 5 alternatives": partial(mmi_compiler.compile, alternatives),
    }


def collator_jobs(scale: int, folder: Path) -> dict[str, Work]:
    """The collator of a model of letters on a batch, whose audio is one second long at either size."""
    import transformers

    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", *ascii_lowercase]
    (folder / "vocab.json").write_text(json.dumps({symbol: label for label, symbol in enumerate(symbols)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    with torch.device("meta"):
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=len(symbols)))
    collator = gtc.GtcCollator(processor, model)
    texts = Texts()
    batch = texts.sentences(BATCH, WORDS_PER_TEXT * scale)
    audio: dict[str, Any] = {"audio": {"array": np.random.default_rng(0).normal(size=16000), "sampling_rate": 16000}}
    return {
        "`GtcCollator`": partial(collator, [audio | {"text": text} for text in batch]),
        "`GtcCollator`, 5 alternatives": partial(
            collator, [audio | {"alternatives": versions} for versions in texts.alternatives(batch)]
        ),
    }
