"""Trained models and their outputs, for the search and alignment benchmarks."""

import json
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import numpy as np
import sentencepiece
import torch
from lhotse.cut import Cut

from gtc_k2.config import load_config
from gtc_k2.data.transcripts.files import reference_texts
from gtc_k2.experiment.checkpoints import load_tensors, save_tensors
from gtc_k2.files import write_json, write_text
from gtc_k2.inference.loading import load_tokenizer
from gtc_k2.lm.bigram import bigram_arpa
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.training.trainer import train

ROOT = Path(__file__).parents[1]
TASKS = "AN4 characters", "synthetic pieces"
UTTERANCES = 200


@dataclass
class Task:
    """A trained model's outputs for unseen utterances, with their references, words and language model."""

    name: str
    tokenizer: Tokenizer
    log_probs: list[torch.Tensor]
    references: list[str]
    words: list[str]
    lm: Path

    @classmethod
    def load(cls, folder: Path, name: str) -> "Task":
        """Read what `main` wrote for the task ``name``."""
        tensors, _ = load_tensors(folder / name / "outputs.safetensors")
        texts = json.loads((folder / name / "texts.json").read_bytes())
        tokenizer = load_tokenizer(folder / name)
        outputs = [tensors[str(i)] for i in range(len(tensors))]
        title = f"{name}, {len(tokenizer.symbols)} classes"
        return cls(title, tokenizer, outputs, texts["references"], texts["words"], folder / name / "bigram.arpa")


def synthetic_corpus(folder: Path) -> tuple[list[Cut], list[Cut]]:
    """Sentences of 1,000 made-up words, in which each word has a few likely successors."""
    from gtc_k2.demo.corpus import speak  # the benchmarks themselves need no eSpeak NG

    random = np.random.default_rng(0)
    syllables = ["".join(pair) for pair in product("bdfgklmnprstvz", ["a", "ee", "o", "oo", "oy", "ay"])]
    words = sorted({"".join(random.choice(syllables, random.integers(1, 4))) for _ in range(3000)})
    words = random.permutation(words)[:1000].tolist()
    successors = random.integers(len(words), size=(len(words), 4))
    cuts = []
    for index in range(3000 + UTTERANCES):
        sentence = [random.integers(len(words))]
        for _ in range(random.integers(4, 10)):
            sentence.append(
                random.choice(successors[sentence[-1]]) if random.random() < 0.7 else random.integers(len(words))
            )
        cuts.append(
            speak(
                folder / f"{index}.wav", " ".join(words[word] for word in sentence), f"en-us+m{1 + index % 3}", random
            )
        )
    return cuts[:-UTTERANCES], cuts[-UTTERANCES:]


@click.command()
@click.option("--corpus-dir", required=True, type=Path, help="AN4.")
@click.option("--exp-dir", required=True, type=Path)
@click.option("--task", "names", multiple=True, default=TASKS, type=click.Choice(TASKS))
def main(corpus_dir: Path, exp_dir: Path, names: list[str]) -> None:
    """Train a model of characters on AN4's transcribed part, and one of 500 pieces on synthetic speech."""
    sys.path.append(str(ROOT / "recipes" / "an4"))
    from prepare import split

    for name in names:
        files = [ROOT / "conf" / "an4.yaml"]
        folder = exp_dir / name
        settings = ["training.steps=2000"]
        settings += ["model={width: 128, dropout: 0.15}", "training.weight_decay=0.05"]
        if name == TASKS[0]:
            settings.append("model={halvings: 2, layers: 5}")
            train_cuts, test_cuts, _ = split(corpus_dir, held_out=True)
            files.append(ROOT / "conf" / "an4_characters.yaml")
        else:
            train_cuts, test_cuts = synthetic_corpus(folder / "audio")
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(reference_texts(train_cuts).values()),
                model_prefix=str(folder / "bpe"),
                model_type="bpe",
                vocab_size=499,
                minloglevel=2,
            )
            settings += ["tokens.kind=sentencepiece", f"tokens.model={folder}/bpe.model", "model.dropout=0"]
            settings.append("model={halvings: 3, layers: 3}")
        recognizer = train(load_config(files, settings), train_cuts, folder)
        test_cuts = test_cuts[:UTTERANCES]
        outputs = {
            str(index): scores[:length]
            for indexes, log_probs, lengths in recognizer.scored_batches(test_cuts, 200)
            for index, scores, length in zip(indexes, log_probs, lengths, strict=True)
        }
        texts = list(reference_texts(train_cuts).values())
        words = sorted({word for text in texts for word in text.split()})
        save_tensors(folder / "outputs.safetensors", outputs, {})
        write_json(folder / "texts.json", {"references": list(reference_texts(test_cuts).values()), "words": words})
        write_text(folder / "bigram.arpa", bigram_arpa(texts, words))


if __name__ == "__main__":
    main()
