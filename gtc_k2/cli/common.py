"""Options and error reporting that commands and recipes share."""

import atexit
import gc
import logging
from pathlib import Path
from typing import Any

import click

from gtc_k2.progress import is_first_process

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
        logging.getLogger("gtc_k2").setLevel(logging.INFO if is_first_process() else logging.ERROR)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ValueError, OSError, ImportError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


def say(text: object) -> None:
    """Print a result, once for all of ``torchrun``'s processes."""
    if is_first_process():
        click.echo(text)


def settings_options(command: Any) -> Any:
    """``--config FILE`` and ``KEY=VALUE``, for `load_config`."""
    files = click.option(
        "--config", "config_files", multiple=True, type=EXISTING_FILE, help="YAML settings; repeatable."
    )
    return files(click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")(command))


def check_distinct(output: Path, *inputs: Path | str) -> None:
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input; write to another file")
