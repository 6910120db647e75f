"""Self-training on LibriSpeech: 100 hours transcribed, and 860 treated as untranscribed."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import click
from lhotse import CutSet
from lhotse.recipes import prepare_librispeech

import gtc_k2 as gtc

CONFIG = Path(__file__).parents[2] / "conf" / "librispeech.yaml"
TRANSCRIBED, UNTRANSCRIBED = "train-clean-100", ["train-clean-360", "train-other-500"]
EVALUATION = ["dev-clean", "dev-other", "test-clean", "test-other"]


def prepare(corpus_dir: Path, folder: Path, jobs: int) -> None:
    """Write the cuts of each part that has none yet."""
    for part in [TRANSCRIBED, *UNTRANSCRIBED, *EVALUATION]:
        if (folder / f"{part}.jsonl.gz").exists():
            continue
        if not any((corpus_dir / part).glob("*/*/*.trans.txt")):
            raise ValueError(
                f"{corpus_dir} lacks LibriSpeech's part {part}; `lhotse download librispeech --full` gets it"
            )
        manifests = prepare_librispeech(corpus_dir.resolve(), dataset_parts=[part], num_jobs=jobs)[part]
        cuts = CutSet.from_manifests(**manifests).map(lambda cut: cut.with_id(cut.recording_id))
        if part in UNTRANSCRIBED:
            cuts = cuts.map_supervisions(lambda supervision: replace(supervision, text=None))
        gtc.write_cuts(folder / f"{part}.jsonl.gz", sorted(cuts, key=lambda cut: cut.id))


@gtc.recipe_command
@click.option(
    "--corpus-dir",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Holds train-clean-100 and the other parts.",
)
def main(corpus_dir: Path, exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Train a seed model, a 1-best and a GTC student, and score them on each development and test part.

    \b
    torchrun --nproc-per-node 4 recipes/librispeech/run.py --corpus-dir LibriSpeech --exp-dir exp/ls
    """
    config = gtc.load_config([CONFIG, *config_files], overrides)
    folder = exp_dir / "manifests"
    gtc.process_group().on_rank_zero(lambda: prepare(corpus_dir, folder, max(config.workers, 1)))
    parts = {path.name.split(".")[0]: gtc.stream_utterances(path) for path in folder.glob("[!.]*.jsonl.gz")}
    untranscribed = chain.from_iterable(parts[part] for part in UNTRANSCRIBED)
    tests = {part: parts[part] for part in EVALUATION}
    results = gtc.self_train(config, parts[TRANSCRIBED], untranscribed, tests, exp_dir)
    if gtc.process_group().rank == 0:
        click.echo(gtc.results_table(results))


if __name__ == "__main__":
    main()
