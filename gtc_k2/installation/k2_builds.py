"""Finds and installs the k2 build that fits this Python and its torch."""

import platform
import shlex
import subprocess
import sys
import tempfile
import urllib.request
import venv
from collections.abc import Callable
from dataclasses import dataclass
from html.parser import HTMLParser
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

PINNED = Path(__file__).with_name("pinned-k2.txt")
PINNED_TORCH = "1.13.1"
_PINNED_PIP = "pip>=23,<26.3"  # later ones do not see the pinned wheels, whose tags are broken
_PAGE = "https://k2-fsa.github.io/k2/{}.html"


@dataclass(frozen=True)
class TorchBuild:
    """A build of torch, which is what a build of k2 must match."""

    version: str
    flavour: str  # as k2 names it: cpu, or cuda11.7

    @classmethod
    def installed(cls) -> "TorchBuild":
        """The installed build. A new process is asked, since torch may just have been replaced."""
        code = "import torch; print(torch.__version__.split('+')[0], torch.version.cuda or '')"
        process = _run_python(code)
        if process.returncode:
            raise ValueError(f"torch does not load ({_last_line(process.stderr)}); pass --torch VERSION to install one")
        version, *cuda = process.stdout.splitlines()[-1].split()
        return cls(version, f"cuda{cuda[0]}" if cuda else "cpu")

    @property
    def has_pinned_build(self) -> bool:
        """Whether the k2 of ``pinned-k2.txt`` fits this torch, Python and platform."""
        is_linux_x86 = (sys.platform, platform.machine()) == ("linux", "x86_64")
        return (
            is_linux_x86 and sys.version_info[:2] in [(3, 10), (3, 11)] and self == TorchBuild(PINNED_TORCH, "cuda11.7")
        )


def install_k2(links: str | None, torch_version: str | None, dry_run: bool, say: Callable[[str], None]) -> None:
    """Install k2, and ``say`` each step. torch is only replaced if ``torch_version`` is given."""
    with tempfile.TemporaryDirectory() as folder:

        def pip_install(*arguments: str, pip: list[str] | None = None) -> None:
            say(f"  pip install {shlex.join(arguments)}")
            if not dry_run and subprocess.run([*(pip or _pip(Path(folder))), "install", *arguments]).returncode:
                raise ValueError("pip failed; its messages are above")

        if torch_version:
            say(f"Installing torch {Version(torch_version)} for {sys.executable}:")
            numpy_limit = ["numpy<2"] if Version(torch_version) < Version("2.3") else []
            pip_install(f"torch=={torch_version}", *numpy_limit)
            if dry_run:
                return say("The k2 build is chosen after that.")
        torch = TorchBuild.installed()
        if k2_failure() is None:
            return say(f"k2 already works with torch {torch.version}.")
        say(f"Installing k2 for {sys.executable} and torch {torch.version} ({torch.flavour}), which stays as it is:")
        if torch.has_pinned_build and not links:
            pip_install("--quiet", "--target", f"{folder}/older-pip", _PINNED_PIP)
            options = "--no-deps", "--force-reinstall", "--require-hashes", "-r", str(PINNED)
            pip_install(*options, pip=[sys.executable, f"{folder}/older-pip/pip"])
        else:
            page = links or _PAGE.format("cpu" if torch.flavour == "cpu" else "cuda")
            pip_install("--no-deps", "--force-reinstall", matching_wheel(page, torch))
    if not dry_run:
        if failure := k2_failure():
            raise ValueError(f"k2 was installed, but does not load: {failure}")
        say("k2 works.")


def matching_wheel(page: str, torch: TorchBuild) -> str:
    """The address of the newest wheel on a page of links that fits this Python and ``torch``."""
    builds = {}
    supported_tags = set(sys_tags())
    for link in _links(Path(page).resolve().as_uri() if Path(page).is_file() else page):
        try:
            name, version, _, tags = parse_wheel_filename(unquote(urlsplit(link).path).rpartition("/")[2])
        except InvalidWheelFilename:
            continue
        flavour, _, torch_version = (version.local or "").partition(".torch")
        if name == "k2" and torch_version and tags & supported_tags:
            builds[TorchBuild(torch_version, flavour), version] = link
    if versions := [version for build, version in builds if build == torch]:
        return builds[torch, max(versions)]
    others = sorted({build for build, _ in builds}, key=lambda build: (Version(build.version), build.flavour))
    latest = ", ".join(f"{build.version} ({build.flavour})" for build in others[-6:])
    advice = f"; the latest are for {latest}" if latest else ""
    raise ValueError(
        f"{page} has no k2 for torch {torch.version} ({torch.flavour}) on this platform and Python "
        f"{platform.python_version()}{advice}. Pass --torch VERSION to change torch, or work without k2"
    )


def _links(page: str) -> list[str]:
    links: list[str] = []

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            links.extend(urljoin(page, value) for name, value in attrs if (tag, name) == ("a", "href") and value)

    try:
        with urllib.request.urlopen(page, timeout=30) as response:
            Anchors().feed(response.read().decode(errors="replace"))
    except (OSError, ValueError) as error:
        raise ValueError(f"k2's list of builds, {page}, cannot be read ({error}); --links names a copy") from None
    return links


def _pip(folder: Path) -> list[str]:
    """The command that runs pip. An environment without it, as uv makes them, borrows Python's bundled one."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    venv.create(folder / "borrowed", with_pip=True)
    return [sys.executable, str(next((folder / "borrowed").glob("**/site-packages/pip")))]


def k2_failure() -> str | None:
    """Why k2 does not load, or None. Another process tries it, since a build for another Python can crash."""
    process = _run_python("import k2")
    return _last_line(process.stderr) if process.returncode else None


def _run_python(code: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", errors="replace")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2] or "it crashed"
