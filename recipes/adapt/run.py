"""Adapts a Hugging Face CTC model to a folder of untranscribed audio."""

import shutil
from pathlib import Path
from typing import Any

import click

from gtc_k2.cli.common import SOURCE, Command, exp_dir_option, settings_options
from gtc_k2.data.corpus import Corpus
from gtc_k2.data.importing.source import cuts_of
from gtc_k2.files import atomic
from gtc_k2.training.config import SearchConfig, load_config
from gtc_k2.training.experiment import own_folder
from gtc_k2.training.results import results_table
from gtc_k2.training.self_training import SelfTraining, scorable

CONFIG = Path(__file__).parents[2] / "conf" / "adapt.yaml"


@click.command(cls=Command)
@click.option("--corpus-dir", required=True, type=SOURCE, help="The audio, which is searched recursively.")
@click.option("--test", type=SOURCE, help="Transcribed speech: a manifest, a Kaldi data folder or a table.")
@exp_dir_option
@settings_options
def main(corpus_dir: Path, test: Path | None, exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Write the adapted model to EXP_DIR/model. With a test set, compare it with the original and with 1-best.

    \b
    python recipes/adapt/run.py --corpus-dir audio --exp-dir exp/adapt --test test.csv
    """
    config = load_config([CONFIG, *config_files], overrides)
    if not config.model.pretrained:
        raise ValueError("model.pretrained must name the model to adapt")
    options = exp_dir / "audio", config.features.allow_commands, config.max_skipped_share
    tested = scorable(cuts_of(test, *options) if test else [])
    stages = SelfTraining(config, Corpus([]), Corpus(cuts_of(corpus_dir, *options)), exp_dir)
    stages.check_test_set("the test set", tested)
    with own_folder(exp_dir, config, stages.inputs | {"the test data": tested}):
        models = {"before": stages.seed} | stages.students()
        models["gtc"]()
        if not (exp_dir / "model").exists():
            with atomic(exp_dir / "model") as temporary:
                shutil.copytree(exp_dir / "gtc" / "model", temporary)
        results: dict[str, Any] = {"details": {}}
        for name, model in models.items() if tested else []:
            greedy = stages.scored(f"{name}/greedy", model, tested, SearchConfig("greedy"))
            searched = stages.scored(f"{name}/searched", model, tested, config.search)
            results[name], results["details"][name] = (
                round(greedy.rate, 2),
                {"with the search": round(searched.rate, 2)},
            )
        stages.publish(results)
    click.echo(f"{results_table(results)}\n\n{exp_dir / 'model'}" if tested else exp_dir / "model")


if __name__ == "__main__":
    main()
