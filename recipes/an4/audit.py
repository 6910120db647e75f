"""Plants wrong words in AN4's transcripts, and measures how well an audit finds them and what mending them gains."""

import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from lhotse.cut import Cut
from prepare import CONFIG, read_part, shuffled_speakers
from tabulate import tabulate

import gtc_k2 as gtc

TUNING_SPEAKERS = 24  # the audit's weights were fitted on these, so they are not scored
KINDS = "substituted", "extra", "missing"
SYSTEMS = "corrupted", "mended", "filtered", "clean"
RESAMPLES = 2000


class Trial(NamedTuple):
    """One utterance in one draw of the errors."""

    is_wrong: bool
    is_flagged: bool
    is_restored: bool  # whether accepting all its suspects gives the true transcript
    scores: dict[str, float]  # by each way to rank


def text_of(cut: Cut) -> str:
    """The transcript of an utterance."""
    return cut.supervisions[0].text


def corrupted(cuts: Sequence[Cut], share: float, seed: int) -> list[Cut]:
    """Copies in which ``share`` of the utterances have one wrong word. New words are drawn from the running text."""
    rng = random.Random(seed)
    running_words = [word for cut in cuts for word in text_of(cut).split()]
    chosen = set(rng.sample(range(len(cuts)), round(share * len(cuts))))
    copies = []
    for index, cut in enumerate(cuts):
        words = text_of(cut).split()
        if index in chosen:
            kind = rng.choice(KINDS if len(words) > 1 else KINDS[:2])
            position = rng.randrange(len(words) + (kind == "extra"))
            replaced = words[position : position + (kind != "extra")]
            other = rng.choice(running_words)
            while [other.lower()] == [word.lower() for word in replaced]:
                other = rng.choice(running_words)
            words[position : position + len(replaced)] = [] if kind == "missing" else [other]
        copies.append(replace(cut, supervisions=[replace(cut.supervisions[0], text=" ".join(words))]))
    return copies


def scored_once(recognizer: gtc.Recognizer, cuts: Sequence[Cut], folder: Path, config: gtc.Config) -> gtc.Recognizer:
    """The model as its saved log probabilities, which every draw and every ranking reads."""
    arrays = {}
    for indexes, log_probs, lengths in recognizer.scored_batches(cuts, config.search.batch_seconds):
        for index, scores, length in zip(indexes, log_probs.cpu().numpy(), lengths.tolist(), strict=True):
            arrays[cuts[index].supervisions[0].id] = scores[:length]
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "scores.npz", **arrays)
    symbols = ["<space>" if symbol == " " else symbol for symbol in recognizer.tokenizer.symbols]
    (folder / "tokens.txt").write_text("".join(f"{name} {token}\n" for token, name in enumerate(symbols)), "utf-8")
    (folder / "log_probs.json").write_text(json.dumps({"frame_seconds": recognizer.frame_seconds}))
    return gtc.load_recognizer(folder)


def rival_scores(recognizer: gtc.Recognizer, cuts: Sequence[Cut], config: gtc.Config) -> dict[str, dict[str, float]]:
    """The usual ways to rank each utterance. They too allow any reading of the text, and a separator at its end."""
    tokenizer = recognizer.tokenizer
    labeller = gtc.Labeller(tokenizer, config.labels)
    hypotheses = gtc.transcribe(recognizer, cuts, config.search)
    errors = gtc.count_errors(gtc.reference_texts(cuts), hypotheses, normalize=True).by_utterance
    scores = {}
    for indexes, log_probs, lengths in recognizer.scored_batches(cuts, config.search.batch_seconds):
        supervisions = [cuts[index].supervisions[0] for index in indexes]
        labels = [*map(labeller, supervisions)]
        if tokenizer.separator is not None:
            labels = [gtc.concat(label, gtc.optional([tokenizer.separator])) for label in labels]
        losses = gtc.gtc_loss(log_probs, labels, lengths, reduction="none").tolist()
        for index, supervision, loss in zip(indexes, supervisions, losses, strict=True):
            scores[supervision.id] = {
                "loss": loss,
                "loss per token": loss / max(len(labeller.usual_tokens(supervision)), 1),
                "WER": errors[index, 1:].sum() / max(errors[index, 0], 1),
            }
    return scores


def trials(
    recognizer: gtc.Recognizer, truth: Sequence[Cut], cuts: Sequence[Cut], result: gtc.Audit, config: gtc.Config
) -> dict[str, Trial]:
    """The outcome for each audited utterance."""
    true_texts = gtc.reference_texts(truth)
    audited = [cut for cut in cuts if cut.supervisions[0].id not in result.skipped.by_name]
    rivals = rival_scores(recognizer, audited, config)

    def is_true(name: str, text: str) -> bool:
        return not gtc.count_errors({name: true_texts[name]}, {name: text}, normalize=True).rate

    return {
        finding.id: Trial(
            is_wrong=finding.text.split() != true_texts[finding.id].split(),
            is_flagged=bool(finding.suspects),
            is_restored=bool(finding.suspects) and is_true(finding.id, finding.corrected),
            scores={"audit": -rank, **rivals[finding.id]},
        )
        for rank, finding in enumerate(result)
    }


def ranking_quality(scores: np.ndarray, is_wrong: np.ndarray, counts: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """Precision and recall among the ``flagged`` first utterances, and average precision, for each resample.

    ``counts`` is ``[resamples, utterances]``. Utterances with equal scores share their hits evenly.
    """
    order = np.argsort(-scores)
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    rows = []
    for weights, taken in zip(counts[:, order], flagged, strict=True):
        seen = np.append(0, weights.cumsum()[last_of_ties])
        hits = np.append(0, (weights * is_wrong[order]).cumsum()[last_of_ties])
        average = np.diff(hits) @ (hits / np.maximum(seen, 1))[1:]
        found = np.interp(taken, seen, hits)
        rows.append([found / max(taken, 1), found / max(hits[-1], 1), average / max(hits[-1], 1)])
    return 100 * np.array(rows)


def detection_table(draws: Sequence[dict[str, Trial]]) -> str:
    """Means over the draws. Intervals resample the utterances, each with all its draws."""
    names = sorted(set.intersection(*map(set, draws)))
    resampled = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    counts = np.vstack([np.ones(len(names)), resampled])
    quality: dict[str, np.ndarray] = {}
    wrong = np.zeros(len(counts))
    restored = np.zeros(len(counts))
    for draw in draws:
        is_wrong, is_flagged, is_restored, scores = map(np.array, zip(*map(draw.get, names), strict=True))
        wrong += counts @ is_wrong
        restored += counts @ (is_wrong & is_restored)
        for ranking in scores[0]:
            values = np.array([row[ranking] for row in scores], float).clip(max=1e9)
            figures = ranking_quality(values, is_wrong, counts, counts @ is_flagged)
            quality[ranking] = quality.get(ranking, 0) + figures / len(draws)
    rows = []
    for ranking, figures in quality.items():
        difference = "" if ranking == "audit" else with_interval((figures - quality["audit"])[:, 2])
        rows.append([ranking, *map(with_interval, figures.T), difference])
    headers = ["ranking", "precision %", "recall %", "average precision %", "minus the audit's"]
    return (
        f"{tabulate(rows, headers, tablefmt='github')}\n{len(names)} utterances, {wrong[0]:.0f} planted errors in "
        f"{len(draws)} draws; the suspects restore {with_interval(100 * restored / np.maximum(wrong, 1))}% of them"
    )


def with_interval(values: np.ndarray) -> str:
    """The first value, with the 95% interval of the resamples after it."""
    return "{:.1f} ({:.1f} to {:.1f})".format(values[0], *np.percentile(values[1:], [2.5, 97.5]))


def training_table(errors: dict[str, list[gtc.ErrorCounts]]) -> str:
    """Test WERs. Intervals resample the utterances, with each one's errors summed over the draws."""
    pooled = {name: gtc.ErrorCounts(np.sum([run.by_utterance for run in runs], 0), []) for name, runs in errors.items()}
    rows = []
    for name, counts in pooled.items():
        comparison = gtc.compare_systems(counts, pooled["mended"])
        change = "{:+.1f} ({:+.1f} to {:+.1f})".format(comparison.difference, *comparison.interval)
        each = ", ".join(f"{run.rate:.1f}" for run in errors[name])
        rows.append([name, f"{counts.rate:.1f}", "" if name == "mended" else change, each])
    headers = ["manifest", "WER %", "mended minus this", "each draw"]
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


@gtc.recipe_command
@click.option("--corpus-dir", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds AN4.")
@click.option("--model", help="Audit with this model, and train none. It must not know the true transcripts.")
@click.option("--cuts", "manifest", type=click.Path(exists=True), help="With --model: another corpus than AN4.")
@click.option("--speakers", type=click.IntRange(1), help="With --model: use only so many of AN4's scored speakers.")
@click.option("--share", default=0.1, show_default=True, type=click.FloatRange(0, 1), help="Of wrong utterances.")
@click.option("--draws", default=1, show_default=True, type=click.IntRange(1), help="Of the errors and the seed.")
def main(
    corpus_dir: Path | None,
    model: str | None,
    manifest: str | None,
    speakers: int | None,
    share: float,
    draws: int,
    exp_dir: Path,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Audit transcripts with planted errors, by default with a model that is trained on those same transcripts."""
    config = gtc.load_config([CONFIG, *config_files], overrides)
    if manifest and model:
        truth = scored = list(gtc.stream_utterances(manifest))
    elif corpus_dir and not manifest:
        truth = read_part(corpus_dir, "train")
        ordered = shuffled_speakers(truth)
        chosen = ordered[min(TUNING_SPEAKERS, len(ordered) // 3) :][:speakers]
        scored = [cut for cut in truth if cut.supervisions[0].speaker in chosen]
    else:
        raise ValueError("give --corpus-dir, or else --cuts and --model")
    if model:
        truth = scored
        recognizer = scored_once(gtc.load_recognizer(model, config), truth, exp_dir / "log_probs", config)
    outcomes = []
    errors: dict[str, list[gtc.ErrorCounts]] = {name: [] for name in SYSTEMS}
    for draw in range(draws):
        seeded = replace(config, seed=config.seed + draw)
        folder = exp_dir / f"draw-{draw}"
        cuts = corrupted(truth, share, seeded.seed)
        if not model:
            recognizer = gtc.train(seeded, cuts, folder / "corrupted")
        result = gtc.audit(recognizer, cuts, config)
        result.write_json(folder / "audit.json")
        outcome = trials(recognizer, truth, cuts, result, config)
        outcomes.append({name: outcome[name] for name in gtc.reference_texts(scored) if name in outcome})
        if corpus_dir and not model:
            test = read_part(corpus_dir, "test")
            flagged = {finding.id for finding in result if finding.suspects}
            filtered = [cut for cut in cuts if cut.supervisions[0].id not in flagged]
            for name, version in zip(SYSTEMS, (cuts, result.mend(cuts), filtered, truth), strict=True):
                hypotheses = gtc.transcribe(gtc.train(seeded, version, folder / name), test, config.search)
                errors[name].append(gtc.count_errors(gtc.reference_texts(test), hypotheses))
    click.echo(detection_table(outcomes))
    if not model:
        click.echo("\n" + training_table(errors))


if __name__ == "__main__":
    main()
