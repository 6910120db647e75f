"""Times beam search beside flashlight-text, fast-ctc-decode, pyctcdecode and TensorFlow, on one thread each."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import numpy as np
import torch
from harness import machine, quartiles
from tabulate import tabulate
from trained_models import TASKS, Task

import gtc_k2 as gtc
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.scoring.error_rates import count_errors

# Each gives every utterance's best tokens or, with a language model, its words.
Decoder = Callable[[], list[Any]]

LM_WEIGHT, WORD_BONUS = 0.8, 1.0
# Each decoder gets those of these pruning settings that it has.
TOKENS_PER_FRAME, LOWEST_TOKEN, SCORE_BEAM = 10, 1e-3, 15.0


def ours(task: Task, beam: int, with_lm: bool) -> Decoder:
    grammar = None
    if with_lm:
        lexicon = {word: task.tokenizer.encode(word) for word in task.words}
        grammar = gtc.Grammar(
            lexicon,
            gtc.read_arpa(task.lm),
            separator=task.tokenizer.separator,
            lm_weight=LM_WEIGHT,
            word_bonus=WORD_BONUS,
        )
    batch = padded(task.log_probs)

    def decode() -> list[Any]:
        lists = gtc.beam_search(*batch, beam=beam, grammar=grammar, margin=SCORE_BEAM)
        return [(found[0].words if with_lm else found[0].tokens) if found else [] for found in lists]

    return decode


def flashlight(task: Task, beam: int, with_lm: bool) -> Decoder:
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    classes, separator = len(task.tokenizer.symbols), task.tokenizer.separator
    pruning = beam, TOKENS_PER_FRAME, SCORE_BEAM
    if with_lm:
        words = [*task.words, "<unk>"]
        lm, trie = KenLM(str(task.lm), Dictionary(words)), fl.Trie(classes, separator or 0)
        for index, word in enumerate(task.words):
            trie.insert(
                task.tokenizer.encode(word) + [separator] * bool(separator), index, lm.score(lm.start(True), index)[1]
            )
        trie.smear(fl.SmearingMode.MAX)
        options = fl.LexiconDecoderOptions(
            *pruning, LM_WEIGHT * math.log(10), WORD_BONUS, -math.inf, 0, True, fl.CriterionType.CTC
        )
        decoder = fl.LexiconDecoder(options, trie, lm, separator or 0, 0, len(task.words), [], False)
    else:
        lm = fl.ZeroLM()
        decoder = fl.LexiconFreeDecoder(
            fl.LexiconFreeDecoderOptions(*pruning, 0, 0, True, fl.CriterionType.CTC), lm, 0, 0, []
        )
    # Its words end in the separator, so the last one needs a frame to say it in.
    closing = [torch.eye(classes)[separator : separator + 1].log()] if with_lm and separator else []
    inputs = [torch.cat([own, *closing]).contiguous() for own in task.log_probs]

    def best(scores: torch.Tensor) -> list[Any]:
        decoder.decode_begin()
        decoder.decode_step(scores.data_ptr(), len(scores), classes)
        decoder.decode_end()
        found = decoder.get_best_hypothesis(0)
        if with_lm:
            return [words[word] for word in found.words if word >= 0]
        path = found.tokens
        return [token for token, before in zip(path[1:], path, strict=False) if token not in (0, before)]

    return lambda: [*map(best, inputs)]


def fast_ctc_decode(task: Task, beam: int, with_lm: bool) -> Decoder:
    from fast_ctc_decode import beam_search

    alphabet = [chr(0x100 + label) for label in range(len(task.tokenizer.symbols))]
    inputs = [own.exp().numpy() for own in task.log_probs]
    return lambda: [[ord(c) - 0x100 for c in beam_search(own, alphabet, beam, LOWEST_TOKEN)[0]] for own in inputs]


def pyctcdecode(task: Task, beam: int, with_lm: bool) -> Decoder:
    from pyctcdecode import build_ctcdecoder

    inputs, symbols = [own.numpy() for own in task.log_probs], task.tokenizer.symbols
    options = {"beam_width": beam, "token_min_logp": math.log(LOWEST_TOKEN)}
    if with_lm:
        decoder = build_ctcdecoder(["", *symbols[1:]], str(task.lm), task.words, LM_WEIGHT, WORD_BONUS)
        return lambda: [decoder.decode(own, **options).split() for own in inputs]
    decoder = build_ctcdecoder(["", *(chr(0x4E00 + label) for label in range(1, len(symbols)))])
    return lambda: [[ord(c) - 0x4E00 for c in decoder.decode(own, **options)] for own in inputs]


def tensorflow(task: Task, beam: int, with_lm: bool) -> Decoder:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    scores, lengths = padded(task.log_probs)
    inputs = tf.constant(scores.roll(-1, 2).transpose(0, 1).numpy()), lengths.int().numpy()
    return lambda: (tf.RaggedTensor.from_sparse(tf.nn.ctc_beam_search_decoder(*inputs, beam)[0][0]) + 1).to_list()


def quality(task: Task, found: Sequence[Any], with_lm: bool) -> str:
    if with_lm:
        references, heard = (
            {str(i): text for i, text in enumerate(own)} for own in (task.references, map(" ".join, found))
        )
        return f"WER {count_errors(references, heard).rate:.1f}"
    scores, lengths = padded(task.log_probs)
    return f"log p {-gtc.gtc_loss(scores, found, lengths, reduction='mean'):.4f}"


def timed(decode: Decoder) -> tuple[float, list[Any]]:
    start = perf_counter()
    found = decode()
    return 1e3 * (perf_counter() - start), found


@click.command()
@click.option("--exp-dir", required=True, type=Path, help="From trained_models.py.")
@click.option("--beam", "beams", multiple=True, default=[20], show_default=True)
def main(exp_dir: Path, beams: list[int]) -> None:
    """Quality is the mean exact log probability of the best hypothesis or, with a language model, its WER."""
    torch.set_num_threads(1)
    rows = []
    for task in (Task.load(exp_dir, name) for name in TASKS):
        for with_lm, beam in ((with_lm, beam) for with_lm in (False, True) for beam in beams):
            makers = [ours, flashlight, pyctcdecode, *([] if with_lm else [fast_ctc_decode, tensorflow])]
            decoders = [make(task, beam, with_lm) for make in makers]
            first_runs = [*map(timed, decoders)]
            # A peer that needs more than half a second is far behind, so its one run will do.
            quick = [index for index, (time, _) in enumerate(first_runs) if index == 0 or time < 500]
            times = [time for time, _ in first_runs]
            for index, own in zip(quick, quartiles(*(decoders[index] for index in quick)), strict=True):
                times[index] = own[1]
            cells = {
                m.__name__: f"{t:.1f} ms, {quality(task, found, with_lm)}"
                for m, (_, found), t in zip(makers, first_runs, times, strict=True)
            }
            work = f"{task.name}, {'bigram, ' * with_lm}beam {beam}"
            rows.append(
                {
                    "work": work,
                    "faster by": f"{np.min(times[1:]) / times[0]:.1f}x",
                    "gtc-k2": cells.pop("ours"),
                    **cells,
                }
            )
        click.echo(f"{task.name}: {len(task.log_probs)} utterances, {sum(map(len, task.log_probs))} frames")
    click.echo(tabulate(rows, "keys", "github"))
    click.echo(machine("flashlight-text", "fast-ctc-decode", "pyctcdecode", "tensorflow-cpu"))


if __name__ == "__main__":
    main()
