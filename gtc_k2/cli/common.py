"""Options and error reporting that commands and recipes share."""

import atexit
import gc
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from gtc_k2.files import check_outputs
from gtc_k2.progress import is_rank_zero

if TYPE_CHECKING:
    from gtc_k2.config import Config

_MODEL_FILES = "*.json", "*.safetensors", "*.bin", "*.model", "vocab.txt", "merges.txt"

_Callback = TypeVar("_Callback", bound=Callable[..., object])

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
SOURCE = click.Path(exists=True, path_type=Path)

exp_dir_option = click.option("--exp-dir", required=True, type=FOLDER, help="The experiment folder.")
model_option = click.option("--model", required=True, help="A model file, its experiment folder, or hf:OWNER/NAME.")
cuts_option = click.option(
    "--cuts",
    required=True,
    type=SOURCE,
    help="A manifest of cuts or recordings, a Shar folder, or saved log probabilities.",
)
config_option = click.option(
    "--config", "config_files", multiple=True, type=EXISTING_FILE, help="YAML settings; repeatable."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Command(click.Command):
    """A click command that reports bad input in one line, with a non-zero exit status."""

    def invoke(self, ctx: click.Context) -> object:
        """Set up logging and output, and run the command."""
        # Full passes of the collector over torch's modules would take a third of a command's start and end.
        gc.set_threshold(10_000, 10, 100)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does for what the locale cannot encode
        logging.basicConfig(format="%(message)s")
        logging.getLogger("gtc_k2").setLevel(logging.INFO if is_rank_zero() else logging.ERROR)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ValueError, OSError, ImportError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For a short command's imports, whose objects the garbage collector then never has to look at."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def say(text: object) -> None:
    """Print a result, once for all of ``torchrun``'s processes."""
    if is_rank_zero():
        click.echo(text)


def settings_options(command: _Callback) -> _Callback:
    """A decorator that adds ``--config FILE`` and ``KEY=VALUE``, which are for `load_config`."""
    return config_option(click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")(command))


def split_settings(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The paths and the ``KEY=VALUE`` settings among ``arguments``. A file that exists is never a setting."""
    settings = [word for word in arguments if re.match(r"[\w.]+=", word) and not os.path.lexists(word)]
    return [Path(word) for word in arguments if word not in settings], settings


def check_files(outputs: Sequence[Path | None], inputs: Sequence[Path | str | None], config: "Config") -> None:
    """Refuse to write over an input. None stands for an option that was not given.

    The files that the settings name count as inputs, and so do those of a folder with a model, Shar data or
    saved log probabilities.
    """
    from gtc_k2.data.importing.walk import AUDIO_ENDINGS
    from gtc_k2.data.manifests.shar import is_shard
    from gtc_k2.experiment.folder import input_files
    from gtc_k2.inference.saved_log_probs import saved_files
    from gtc_k2.models.hub import HUB_PREFIX

    paths = [Path(str(name).removeprefix(HUB_PREFIX)) for name in (*inputs, config.model.pretrained) if name]
    files = [path for path in paths if path.is_file()] + input_files(config)
    for folder in filter(Path.is_dir, paths):
        files += matching_files(folder, _MODEL_FILES) + matching_files(folder / "model", _MODEL_FILES)
        files += [*filter(is_shard, folder.glob("cuts*")), *folder.glob("*.tar"), *saved_files(folder)]
    # No command writes audio, so an audio file is taken for an input without a search through the manifests.
    files += [path for path in outputs if path and path.suffix.lower() in AUDIO_ENDINGS]
    check_outputs(outputs, files)


def matching_files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """The files in ``folder`` that match any of the glob patterns."""
    return [path for pattern in patterns for path in folder.glob(pattern)]


def recipe_command(main: Callable[..., None]) -> click.Command:
    """A decorator that makes a recipe's ``main`` a command like ours, which reports bad input in one line.

    It goes above any click options, and adds the arguments ``exp_dir``, ``config_files`` and ``overrides``.
    """
    return click.command(cls=Command)(exp_dir_option(settings_options(main)))
