"""The time and the peak memory of the public functions that no other benchmark covers, at two sizes."""

import random
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click
import torch
from harness import Work, machine, peak_megabytes, quartiles
from tabulate import tabulate
from text_jobs import collator_jobs, icefall_jobs, transcript_jobs

import gtc_k2 as gtc

CLASSES, BATCH = 60, 8


def jobs(scale: int, folder: Path) -> dict[str, Work]:
    """Calls by their titles. Utterances have 150 frames and 30 tokens, and files 200 entries, each times ``scale``."""
    rng = random.Random(0)
    texts = [[rng.randrange(2, CLASSES) for _ in range(30 * scale)] for _ in range(BATCH)]
    frames = torch.tensor([[label for token in text for label in (0, token, token, 0, 0)] for text in texts])
    scores = (torch.randn(*frames.shape, CLASSES) + 8 * torch.nn.functional.one_hot(frames, CLASSES)).log_softmax(2)
    lengths = [150 * scale] * BATCH
    graphs = gtc.GraphBatch.build(texts)
    lexicon = {f"w{n}": [rng.randrange(2, CLASSES) for _ in range(3)] for n in range(200 * scale)}
    sentences = [rng.choices(list(lexicon), k=8) for _ in lexicon]
    lists = {f"u{n}": gtc.NBest([text, text[1:], text[:-1]], [0.0, -1.0, -2.0]) for n, text in enumerate(sentences)}
    network = gtc.confusion_network([texts[0], texts[0][2:]])
    hypotheses = gtc.beam_search(scores, beam=10, nbest=10)
    (folder / "lm").write_text(gtc.bigram_arpa(map(" ".join, sentences), list(lexicon)))
    (folder / "lexicon").write_text("".join(f"{word} {' '.join(map(str, ids))}\n" for word, ids in lexicon.items()))
    lm = gtc.read_arpa(folder / "lm")
    grammar = gtc.Grammar({str(token): token for token in range(1, CLASSES)})
    decoder = gtc.LatticeDecoder(grammar)
    fsas = graphs.to_fsa()
    corpus = [[rng.randrange(1, CLASSES) for _ in range(30)] for _ in lexicon]
    denominator = gtc.Denominator.from_transcripts(corpus, CLASSES)
    networks = [gtc.confusion_network([text, [token for token in text if token % 10]]) for text in texts]
    tf_scores = scores.roll(-1, 2).transpose(0, 1)
    return {
        "`frame_posteriors`": partial(gtc.frame_posteriors, scores, graphs),
        "`intersect`": partial(gtc.intersect, scores, fsas),
        "`gtc_loss`, `missing_tokens`": partial(gtc.gtc_loss, scores, [*map(gtc.missing_tokens, texts)]),
        "`tf_ctc.ctc_loss`": partial(gtc.tf_ctc.ctc_loss, [[t - 1 for t in ids] for ids in texts], tf_scores, lengths),
        "`align`, with spans": lambda: [path.tokens for path in gtc.align(scores, graphs)],
        "`greedy_search`": partial(gtc.greedy_search, scores),
        "`beam_search`, 10-best": partial(gtc.beam_search, scores, beam=10, nbest=10),
        "`rescore`": partial(gtc.rescore, scores, hypotheses),
        "`LatticeDecoder.search`": partial(decoder.search, scores, nbest=10),
        "`gtc_graph`": partial(gtc.gtc_graph, texts),
        "`GraphBatch.from_fsa`": partial(gtc.GraphBatch.from_fsa, fsas),
        "`plan_for_cuda`": partial(gtc.plan_for_cuda, graphs),
        "`TransducerGraphs.build`, networks": partial(gtc.TransducerGraphs.build, networks),
        "`Denominator.from_transcripts`": partial(gtc.Denominator.from_transcripts, corpus, CLASSES),
        "`Denominator.numerators`, networks": partial(denominator.numerators, networks),
        "`merge_networks`": partial(gtc.merge_networks, [network, networks[0]]),
        "`cross`": partial(gtc.cross, network, networks[0]),
        "`oracle_errors`": partial(network.oracle_errors, texts[0][::2]),
        "`draw`": network.draw,
        "`write_openfst`": partial(gtc.write_openfst, folder / "fst", network),
        "`write_k2_text`": partial(gtc.write_k2_text, folder / "k2", network),
        "`read_k2_text`": partial(gtc.read_k2_text, folder / "k2"),
        "`write_sausages`": partial(gtc.write_sausages, folder / "sau", {"a": network}),
        "`write_nbest`": partial(gtc.write_nbest, folder / "lists.jsonl", lists),
        "`read_nbest`": partial(gtc.read_nbest, folder / "lists.jsonl"),
        "`read_lexicon`": partial(gtc.read_lexicon, folder / "lexicon"),
        "`bigram_arpa`": lambda: gtc.bigram_arpa(map(" ".join, sentences), list(lexicon)),
        "`read_arpa`": partial(gtc.read_arpa, folder / "lm"),
        "`Grammar`": partial(gtc.Grammar, lexicon, lm, separator=1),
        "`LatticeDecoder`": partial(gtc.LatticeDecoder, gtc.Grammar(lexicon, lm, separator=1)),
        "`make_tokenizer`": lambda: gtc.make_tokenizer(gtc.TokenConfig(), map(" ".join, sentences)),
    }


GROUPS = {jobs: "k2", transcript_jobs: "lhotse", icefall_jobs: "k2", collator_jobs: "transformers"}  # and their needs


@click.command()
@click.option("--only", multiple=True, help="Time only the functions whose titles have this text.")
def main(only: list[str]) -> None:
    """Print the table of the functions' times and memory, but for those that need a package which is missing."""
    rows = []
    for group in (group for group, package in GROUPS.items() if find_spec(package)):
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            usual = group(1, Path(small))
            tenfold = group(10, Path(large))
            for name in usual:
                if not only or any(text in name for text in only):
                    times = quartiles(usual[name], tenfold[name], seconds=0.1)
                    rows.append([name, times[0][1], times[1][1], peak_megabytes(tenfold[name])[0]])
    click.echo(tabulate(rows, ["function", "usual, ms", "tenfold, ms", "tenfold, MB"], "github", floatfmt=".1f"))
    click.echo(machine("k2", "transformers"))


if __name__ == "__main__":
    main()
