"""Times beam search beside flashlight-text, fast-ctc-decode, pyctcdecode and TensorFlow, on one thread each."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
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

# A decoder gives every utterance's best tokens or, with a language model, its words.
Decoder = Callable[[], list[Any]]

LM_WEIGHT = 0.8
WORD_BONUS = 1.0
# Each decoder gets those of these pruning settings that it has.
TOKENS_PER_FRAME = 10
LOWEST_TOKEN = 1e-3
SCORE_BEAM = 15.0


def ours(task: Task, beam: int, with_lm: bool) -> Decoder:
    """gtc-k2's beam search."""
    return our_search(task, beam, gtc.read_arpa(task.lm) if with_lm else None)


def our_search(task: Task, beam: int, lm: gtc.NGramModel | None) -> Decoder:
    """`ours`, with a language model that has been read."""
    grammar = None
    if lm is not None:
        lexicon = {word: task.tokenizer.encode(word) for word in task.words}
        separator = task.tokenizer.separator
        grammar = gtc.Grammar(lexicon, lm, separator=separator, lm_weight=LM_WEIGHT, word_bonus=WORD_BONUS)
    batch = padded(task.log_probs)
    output = attrgetter("tokens" if lm is None else "words")

    def decode() -> list[Any]:
        lists = gtc.beam_search(*batch, beam=beam, grammar=grammar, margin=SCORE_BEAM)
        return [output(nbest[0]) if nbest else [] for nbest in lists]

    return decode


def flashlight(task: Task, beam: int, with_lm: bool) -> Decoder:
    """flashlight-text's decoder, with or without a lexicon."""
    return flashlight_search(task, beam, read_kenlm(task) if with_lm else None)


def read_kenlm(task: Task) -> Any:
    """The task's language model in flashlight-text's KenLM, with the words numbered as in the task."""
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    return KenLM(str(task.lm), Dictionary([*task.words, "<unk>"]))


def flashlight_search(task: Task, beam: int, lm: Any) -> Decoder:
    """`flashlight`, with a language model that has been read, or None."""
    from flashlight.lib.text import decoder as fl

    with_lm = lm is not None
    classes = len(task.tokenizer.symbols)
    separator = task.tokenizer.separator
    pruning = beam, TOKENS_PER_FRAME, SCORE_BEAM
    if with_lm:
        words = [*task.words, "<unk>"]
        trie = fl.Trie(classes, separator or 0)
        start = lm.start(True)
        for index, word in enumerate(task.words):
            trie.insert(task.tokenizer.encode(word) + [separator] * bool(separator), index, lm.score(start, index)[1])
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
    inputs = [torch.cat([scores, *closing]).contiguous() for scores in task.log_probs]

    def best(scores: torch.Tensor) -> list[Any]:
        decoder.decode_begin()
        decoder.decode_step(scores.data_ptr(), len(scores), classes)
        decoder.decode_end()
        hypothesis = decoder.get_best_hypothesis(0)
        if with_lm:
            return [words[word] for word in hypothesis.words if word >= 0]
        path = hypothesis.tokens
        return [token for token, before in zip(path[1:], path, strict=False) if token not in (0, before)]

    return lambda: [*map(best, inputs)]


def fast_ctc_decode(task: Task, beam: int, with_lm: bool) -> Decoder:
    """fast-ctc-decode's beam search, which has no language model."""
    from fast_ctc_decode import beam_search

    alphabet = [chr(0x100 + label) for label in range(len(task.tokenizer.symbols))]
    inputs = [scores.exp().numpy() for scores in task.log_probs]
    return lambda: [[ord(c) - 0x100 for c in beam_search(scores, alphabet, beam, LOWEST_TOKEN)[0]] for scores in inputs]


def pyctcdecode(task: Task, beam: int, with_lm: bool) -> Decoder:
    """pyctcdecode's beam search."""
    from pyctcdecode import build_ctcdecoder

    inputs = [scores.numpy() for scores in task.log_probs]
    symbols = task.tokenizer.symbols
    options = {"beam_width": beam, "token_min_logp": math.log(LOWEST_TOKEN)}
    if with_lm:
        decoder = build_ctcdecoder(["", *symbols[1:]], str(task.lm), task.words, LM_WEIGHT, WORD_BONUS)
        return lambda: [decoder.decode(scores, **options).split() for scores in inputs]
    decoder = build_ctcdecoder(["", *(chr(0x4E00 + label) for label in range(1, len(symbols)))])
    return lambda: [[ord(c) - 0x4E00 for c in decoder.decode(scores, **options)] for scores in inputs]


def tensorflow(task: Task, beam: int, with_lm: bool) -> Decoder:
    """TensorFlow's beam search, which has no language model."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    scores, lengths = padded(task.log_probs)
    inputs = tf.constant(scores.roll(-1, 2).transpose(0, 1).numpy()), lengths.int().numpy()
    return lambda: (tf.RaggedTensor.from_sparse(tf.nn.ctc_beam_search_decoder(*inputs, beam)[0][0]) + 1).to_list()


def word_error_rate(task: Task, outputs: Sequence[Sequence[str]]) -> float:
    """The WER of each utterance's words, in percent."""
    references, hypotheses = (
        {str(i): text for i, text in enumerate(texts)} for texts in (task.references, map(" ".join, outputs))
    )
    return count_errors(references, hypotheses).rate


def quality(task: Task, outputs: Sequence[Any], with_lm: bool) -> str:
    """The WER with a language model, and otherwise the mean exact log probability of the best hypotheses."""
    if with_lm:
        return f"WER {word_error_rate(task, outputs):.1f}"
    scores, lengths = padded(task.log_probs)
    return f"log p {-gtc.gtc_loss(scores, outputs, lengths, reduction='mean'):.4f}"


def timed(decode: Decoder) -> tuple[float, list[Any]]:
    """The milliseconds of one run, and its outputs."""
    start = perf_counter()
    outputs = decode()
    return 1e3 * (perf_counter() - start), outputs


@click.command()
@click.option("--exp-dir", required=True, type=Path, help="From trained_models.py.")
@click.option("--beam", "beams", multiple=True, default=[20], show_default=True)
def main(exp_dir: Path, beams: list[int]) -> None:
    """Print each decoder's time and the quality of its hypotheses."""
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
            for index, spread in zip(quick, quartiles(*(decoders[index] for index in quick)), strict=True):
                times[index] = spread[1]
            cells = {
                m.__name__: f"{t:.1f} ms, {quality(task, outputs, with_lm)}"
                for m, (_, outputs), t in zip(makers, first_runs, times, strict=True)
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
