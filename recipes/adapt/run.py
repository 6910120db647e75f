"""Adapts a Hugging Face CTC model to a folder of untranscribed audio."""

from pathlib import Path
from typing import Any

import click

import gtc_k2 as gtc

CONFIG = Path(__file__).parents[2] / "conf" / "adapt.yaml"


@gtc.recipe_command
@click.option(
    "--corpus-dir",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="The audio, which is searched recursively.",
)
@click.option(
    "--test",
    type=click.Path(exists=True, path_type=Path),
    help="Transcribed speech: a manifest, a Kaldi data folder or a table.",
)
def main(corpus_dir: Path, test: Path | None, exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Write the adapted model to EXP_DIR/model. With a test set, compare it with the original and with 1-best.

    \b
    python recipes/adapt/run.py --corpus-dir audio --exp-dir exp/adapt --test test.csv
    """
    config = gtc.load_config([CONFIG, *config_files], overrides)
    if not config.model.pretrained:
        raise ValueError("model.pretrained must name the model to adapt")
    options = exp_dir / "audio", config.features.allow_commands, config.max_skipped_share
    stages = gtc.SelfTraining(config, gtc.Corpus([]), gtc.Corpus(gtc.import_cuts(corpus_dir, *options)), exp_dir)
    tested = stages.test_set("the test set", gtc.import_cuts(test, *options) if test else [])
    with gtc.hold_folder(exp_dir, config, stages.inputs | {"the test data": tested}):
        models = {"before": stages.seed} | stages.students()
        student = models["gtc"]()
        if not (exp_dir / "model").exists():
            student.save(exp_dir / "model")
        results: dict[str, Any] = {"details": {}}
        for name, model in models.items() if tested else []:
            greedy = stages.scored(f"{name}/greedy", model, tested, gtc.SearchConfig("greedy"))
            searched = stages.scored(f"{name}/searched", model, tested, config.search)
            results[name], results["details"][name] = (
                round(greedy.rate, 2),
                {"with the search": round(searched.rate, 2)},
            )
        stages.publish(results)
    click.echo(f"{gtc.results_table(results)}\n\n{exp_dir / 'model'}" if tested else exp_dir / "model")


if __name__ == "__main__":
    main()
