"""Options and error reporting that commands and recipes share."""

import atexit
import gc
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gtc_k2.files import check_outputs
from gtc_k2.progress import is_rank_zero

if TYPE_CHECKING:
    from gtc_k2.config import Config

_READ = "*.json", "*.safetensors", "*.bin", "*.model", "vocab.txt", "merges.txt", "*.tar", "cuts.*"

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
SOURCE = click.Path(exists=True, path_type=Path)

exp_dir_option = click.option("--exp-dir", required=True, type=FOLDER, help="The experiment folder.")
model_option = click.option("--model", required=True, help="A model file, its experiment folder, or hf:OWNER/NAME.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Command(click.Command):
    """Reports bad input as one line and a non-zero exit."""

    def invoke(self, ctx: click.Context) -> Any:
        # Full passes of the collector over torch's modules took a third of the start and the end of a command.
        gc.set_threshold(10_000, 10, 100)
        atexit.register(gc.freeze)
        logging.basicConfig(format="%(message)s")
        logging.getLogger("gtc_k2").setLevel(logging.INFO if is_rank_zero() else logging.ERROR)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ValueError, OSError, ImportError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


def say(text: object) -> None:
    """Print a result, once for all of ``torchrun``'s processes."""
    if is_rank_zero():
        click.echo(text)


def settings_options(command: Any) -> Any:
    """``--config FILE`` and ``KEY=VALUE``, for `load_config`."""
    files = click.option(
        "--config", "config_files", multiple=True, type=EXISTING_FILE, help="YAML settings; repeatable."
    )
    return files(click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")(command))


def check_files(outputs: Sequence[Path | None], inputs: Sequence[Path | str], config: "Config") -> None:
    """`check_outputs`, where audio, the files in the settings and those of a model's or Shar folder are inputs too."""
    from gtc_k2.data.importing.recordings import AUDIO_ENDINGS
    from gtc_k2.experiment.folder import input_files

    folders = [Path(path) for path in (*inputs, config.model.pretrained) if path and Path(path).is_dir()]
    within = [
        file for folder in folders for part in ("", "model/") for name in _READ for file in folder.glob(part + name)
    ]
    audio = [path for path in outputs if path and path.suffix.lower() in AUDIO_ENDINGS]
    check_outputs(outputs, [*filter(os.path.isfile, inputs), *within, *audio, *input_files(config)])


def recipe_command(main: Callable[..., None]) -> click.Command:
    """A decorator that makes a recipe's ``main`` a command like ours, which reports bad input in one line.

    It goes above any click options, and adds the arguments ``exp_dir``, ``config_files`` and ``overrides``.
    """
    return click.command(cls=Command)(exp_dir_option(settings_options(main)))
