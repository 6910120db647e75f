"""Parakeet and Whisper teach wav2vec 2.0 the accented English of speechocean762, without a transcript."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import click
from lhotse.cut import Cut

import gtc_k2 as gtc

CONFIG = Path(__file__).parents[2] / "conf" / "speechocean.yaml"
TEACHERS = ("hf:nvidia/parakeet-ctc-0.6b", "hf:openai/whisper-base")
TRIAL_UTTERANCES = 250
HELD_OUT_SHARE = 0.2  # of the training speakers
MAX_DISAGREEMENT = 0.3  # word errors of the other teachers, for each word of the best one

Texts = Mapping[str, str]


def name_of(cut: Cut) -> str:
    """The id of the cut's one supervision."""
    return cut.supervisions[0].id


def by_speaker(cuts: Iterable[Cut]) -> list[list[Cut]]:
    """Each speaker's cuts. Both the speakers and their cuts are in a fixed random order."""
    shuffled = sorted(cuts, key=name_of)
    random.Random(0).shuffle(shuffled)
    speakers: dict[str, list[Cut]] = {}
    for cut in shuffled:
        speakers.setdefault(cut.supervisions[0].speaker, []).append(cut)
    return list(speakers.values())


def split(corpus_dir: Path, converted: Path, held_out: bool, subset: int | None) -> list[list[Cut]]:
    """The cuts to train on and to score, with their true text. A subset takes from all speakers in turn."""
    training = by_speaker(gtc.import_cuts(corpus_dir / "train", converted))
    if held_out:
        count = max(1, round(HELD_OUT_SHARE * len(training)))
        parts = training[count:], training[:count]
    else:
        parts = training, by_speaker(gtc.import_cuts(corpus_dir / "test", converted))
    return [[cut for cut in chain(*zip_longest(*speakers)) if cut is not None][:subset] for speakers in parts]


def labelled(config: gtc.Config, models: Sequence[str], cuts: list[Cut], path: Path) -> list[Cut]:
    """The cuts with the models' N-best lists, which are made unless ``path`` has them."""
    if not path.exists():
        gtc.pseudo_label(replace(config, labels=replace(config.labels, optimize=False)), models, cuts, path)
    return list(gtc.stream_utterances(path))


def best_texts(cuts: Iterable[Cut], model: str) -> Texts:
    """One teacher's 1-best for each utterance that it has labelled."""
    texts: dict[str, str] = {}
    for cut in cuts:
        for entry in gtc.alternatives_of(cut.supervisions[0]):
            if entry["model"] == model:
                texts.setdefault(name_of(cut), entry["text"])
    return texts


def with_texts(cuts: Iterable[Cut], texts: Texts, model: str) -> list[Cut]:
    """Those cuts that ``texts`` covers, each with that text of ``model`` as its only label."""
    return [
        cut.map_supervisions(lambda supervision: gtc.with_source(supervision, texts[supervision.id], model=model))
        for cut in cuts
        if name_of(cut) in texts
    ]


def agreed(texts: Texts, others: Iterable[Texts]) -> Texts:
    """The usual filter: keep a teacher's text only where the other teachers wrote nearly the same."""
    for other in others:
        shared = {name: text for name, text in texts.items() if name in other}
        counts = gtc.count_errors(shared, {name: other[name] for name in shared}, normalize=True).by_utterance
        is_near = counts[:, 1:].sum(1) <= MAX_DISAGREEMENT * counts[:, 0]
        texts = {name: shared[name] for name, near in zip(shared, is_near, strict=True) if near}
    return texts


def label_error_rate(truth: Texts, texts: Texts) -> float:
    """The WER of labels of the training set, as they would be spoken. A missing one counts as deletions."""
    return round(gtc.count_errors(truth, texts, normalize=True).rate, 2)


def scored(recognizer: gtc.Recognizer, test: list[Cut], config: gtc.Config, path: Path) -> gtc.ErrorCounts:
    """The errors of greedy search, whose hypotheses are kept in ``path``."""
    if not path.exists():
        search = gtc.SearchConfig("greedy", batch_seconds=config.search.batch_seconds)
        gtc.write_texts(path, gtc.transcribe(recognizer, test, search, config.max_skipped_share))
    return gtc.count_errors(gtc.reference_texts(test), gtc.read_texts(path))


def summary(errors: Mapping[str, gtc.ErrorCounts]) -> dict[str, object]:
    """Each system's WER, with its interval, its paired difference from `gtc`, and its share of the possible gain."""
    gap = errors["seed"].rate - errors["supervised"].rate
    details: dict[str, dict[str, object]] = {}
    for name, counts in errors.items():
        details[name] = {"length": counts.length, "95% interval": _bounds(counts.interval())}
        if gap > 0:
            details[name]["% of the gap"] = round(100 * (errors["seed"].rate - counts.rate) / gap, 1)
        if name != "gtc":
            paired = gtc.compare_systems(errors["gtc"], counts)
            details[name] |= {"minus gtc": round(paired.difference, 2), "paired 95% interval": _bounds(paired.interval)}
    return {name: round(counts.rate, 2) for name, counts in errors.items()} | {"details": details}


def _bounds(interval: tuple[float, float]) -> dict[str, float]:
    return {"low": round(interval[0], 2), "high": round(interval[1], 2)}


@gtc.recipe_command
@click.option(
    "--corpus-dir",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Holds speechocean762's train, test and WAVE folders.",
)
@click.option(
    "--subset",
    type=click.IntRange(1),
    is_flag=False,
    flag_value=TRIAL_UTTERANCES,
    metavar="[N]",
    help=f"Train on N utterances and score N; {TRIAL_UTTERANCES} if no number follows.",
)
@click.option("--held-out", is_flag=True, help="Score training speakers and not the test set, to choose settings.")
@click.option("--with-seed", is_flag=True, help="Add a student that also has the seed model as a source.")
@click.option("--teacher", "teachers", multiple=True, default=TEACHERS, show_default=True, help="Repeatable.")
def main(
    corpus_dir: Path,
    subset: int | None,
    held_out: bool,
    with_seed: bool,
    teachers: Sequence[str],
    exp_dir: Path,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Train a student on each kind of label for equally many steps, and print their WERs. A second run resumes.

    The true transcripts of the training set serve only the baselines: they train `supervised`, and pick the teacher
    of `best_teacher` and `agreement`.

    \b
    python recipes/speechocean/run.py --corpus-dir speechocean762 --exp-dir exp/speechocean --subset
    """
    config = gtc.load_config([CONFIG, *config_files], overrides)
    if len(set(teachers)) < 2 or not config.model.pretrained:
        raise ValueError("the recipe needs two or more different teachers, and model.pretrained")
    seed = f"hf:{config.model.pretrained.removeprefix('hf:')}"
    transcribed, test = split(corpus_dir, exp_dir / "audio", held_out, subset)
    audio = [cut.map_supervisions(lambda supervision: replace(supervision, text=None)) for cut in transcribed]
    steps = max(1, round(sum(cut.duration for cut in audio) / config.training.step_seconds()))  # one epoch
    config.training.steps = config.training.steps or steps
    config.features.cache_dir = config.features.cache_dir or str(exp_dir / "cache")
    inputs = {"the training data": gtc.Corpus(transcribed), "the test data": gtc.Corpus(test)}
    with gtc.hold_folder(exp_dir, config, inputs | {"the teachers": list(teachers)}):
        english = replace(config, model=replace(config.model, train_layers=None, language="en"))
        pseudo = labelled(english, teachers, audio, exp_dir / "labels" / "teachers.jsonl.gz")
        merged = list(gtc.merge_transcripts([pseudo], audio))

        truth = gtc.reference_texts(transcribed)
        texts = {teacher: best_texts(pseudo, teacher) for teacher in teachers}
        rates = {teacher: label_error_rate(truth, texts[teacher]) for teacher in teachers}
        best = min(teachers, key=rates.__getitem__)
        kept = agreed(texts[best], [texts[teacher] for teacher in teachers if teacher != best])
        rates["consensus"] = label_error_rate(truth, {name_of(cut): cut.supervisions[0].text for cut in merged})

        students = {
            "best_teacher": (with_texts(audio, texts[best], best), "one_best"),
            "agreement": (with_texts(audio, kept, best), "one_best"),
            "consensus": (merged, "consensus"),
            "gtc": (merged, "network"),
            "supervised": (transcribed, "one_best"),
        }
        if with_seed:
            seed_labels = labelled(config, [seed], audio, exp_dir / "labels" / "seed.jsonl.gz")
            students["gtc_with_seed"] = list(gtc.merge_transcripts([pseudo, seed_labels], audio)), "network"

        seed_model = gtc.load_recognizer(seed, config)
        errors = {"seed": scored(seed_model, test, config, exp_dir / "hypotheses" / "seed.txt")}
        for name, (cuts, kind) in students.items():
            settings = replace(config, labels=replace(config.labels, kind=kind))
            student = gtc.train(settings, cuts, exp_dir / name, seed_model.tokenizer) if cuts else seed_model
            errors[name] = scored(student, test, config, exp_dir / "hypotheses" / f"{name}.txt")
        labels = {"WER": rates, "best teacher": best, "utterances": len(audio), "agreed utterances": len(kept)}
        results = summary(errors) | {"labels": labels, "scored on": "held-out speakers" if held_out else "the test set"}
        gtc.write_results(exp_dir, results)
    click.echo(gtc.results_table(results))


if __name__ == "__main__":
    main()
