"""The ``gtc-k2`` command. Each subcommand imports what it needs when it runs, so that help is instant."""

import click

from gtc_k2.cli.audit import audit
from gtc_k2.cli.graph import graph
from gtc_k2.cli.installation import doctor, install_k2
from gtc_k2.cli.prepare import prepare
from gtc_k2.cli.recognition import align, decode, pseudo_label
from gtc_k2.cli.score import score
from gtc_k2.cli.segment import segment
from gtc_k2.cli.training import demo, report, self_train, train
from gtc_k2.cli.transcribe import transcribe


@click.group(
    commands=[
        demo,
        prepare,
        segment,
        train,
        pseudo_label,
        transcribe,
        decode,
        align,
        audit,
        score,
        self_train,
        report,
        graph,
        doctor,
        install_k2,
    ]
)
@click.version_option(package_name="gtc-k2")
def main() -> None:
    """Train speech recognisers on graphs of transcripts."""
