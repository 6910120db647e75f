"""Commands about the installation."""

import json
from dataclasses import asdict

import click

from gtc_k2.cli.common import Command, json_option


@click.command("install-k2", cls=Command)
@click.option("--dry-run", is_flag=True, help="Only show what would be done.")
@click.option("--torch", "torch_version", metavar="VERSION", help="First replace torch by this version.")
@click.option("--links", metavar="PAGE", help="A page of links to k2's wheels, in place of its makers' own.")
def install_k2(dry_run: bool, torch_version: str | None, links: str | None) -> None:
    """Install the k2 build that fits this Python and its torch.

    \b
    gtc-k2 install-k2 --dry-run
    """
    from gtc_k2.installation import k2_builds

    k2_builds.install_k2(links, torch_version, dry_run, click.echo)


@click.command(cls=Command)
@click.option("--device", default="auto", show_default=True, help="Where to check the engines.")
@json_option
def doctor(device: str, as_json: bool) -> None:
    """Name the versions, the usable engines and any problem, and check the engines' results.

    \b
    gtc-k2 doctor
    """
    from gtc_k2.installation.doctor import examine

    findings = examine(device)
    sections = {
        "Versions": [f"{name} {version or 'is not installed'}" for name, version in findings.versions.items()],
        f"Engines on {findings.device}": [f"{name}: {state}" for name, state in findings.engines.items()],
        "Optional": findings.notes,
        "Problems": findings.problems or ["none"],
    }
    text = "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)
    click.echo(json.dumps(asdict(findings)) if as_json else text)
    if findings.problems:
        raise SystemExit(1)
