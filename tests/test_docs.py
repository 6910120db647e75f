"""The manual's examples run, and its settings and links are the real ones."""

import re
import runpy
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from lang_folder import write_lang
from packaging.requirements import Requirement
from tones import TINY, command, sung

from gtc_k2.config import Config

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "language"),
    [(page, "python") for page in PAGES if blocks(page, "python")]
    + [pytest.param(page, "python(?: k2)?", marks=pytest.mark.k2) for page in PAGES if blocks(page, "python k2")],
)
def test_python_examples(page, language, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus / "transcribed.jsonl.gz", tmp_path)
    write_lang(tmp_path / "data" / "lang_phone", has_hlg=page == "icefall.md" and "k2" in language)
    exec(compile("\n".join(blocks(page, language)), page, "exec"), {})


def test_command_examples(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for manifest in corpus.glob("*.jsonl.gz"):
        shutil.copy(manifest, tmp_path)
    Path("words.arpa").write_text("\\data\\\nngram 1=3\n\n\\1-grams:\n-99 <s>\n-0.3 </s>\n-0.3 do\n\n\\end\\\n")
    Path("ann.txt").write_text("utt1 do re\n")
    Path("bob.txt").write_text("utt1 do mi\n")
    Path("audio").mkdir()
    for name, text in {"first": "do re", "second": "mi fa"}.items():
        sung(Path("audio"), name, text)
    Path("transcripts.csv").write_text(blocks("corpora.md", "csv")[0])
    Path("workers.csv").write_text(blocks("merging.md", "csv")[0])
    for path, text in {"whisper/first.json": '{"text": " Do re."}', "subtitles/first.srt": "0:00 --> 0:01\ndo"}.items():
        Path(path).parent.mkdir()
        Path(path).write_text(text)
    Path("my_model.py").write_text(blocks("own-models.md", "python")[0])
    pages = [
        "self-training.md",
        "training.md",
        "decoding.md",
        "formats.md",
        "corpora.md",
        "own-models.md",
        "scoring.md",
        "merging.md",
        "objectives.md",
    ]
    shell = "".join(block for page in pages for block in blocks(page, "sh"))
    examples = [shlex.split(line)[1:] for line in shell.replace("\\\n", "").splitlines() if line.startswith("gtc-k2")]
    assert len(examples) > 8
    for words in examples:
        if "hf:" not in " ".join(words):  # test_pretrained.py runs these forms on a tiny model
            command(*words, *([] if words[0] in ("score", "graph") else TINY))


def test_every_setting_is_listed_with_its_default():
    defaults = {}
    for section, value in asdict(Config()).items():
        defaults |= (
            {f"{section}.{key}": default for key, default in value.items()}
            if isinstance(value, dict)
            else {section: value}
        )
    listed = dict(
        re.findall(r"^\| `([\w.]+)` \| `?(.*?)`? \|", PAGES["configuration.md"].read_text("utf-8"), re.MULTILINE)
    )
    documented = {key: yaml.safe_load(text) for key, text in listed.items()}
    assert documented == defaults | {"search.cache_dir": "the user's cache folder"}


def test_requirements_with_an_address_suit_the_pip_that_python_bundles():
    """pip 23.2, which comes with Python 3.11, wants a host in every address whose scheme is not plain ``file``."""
    manual = "".join(path.read_text("utf-8") for path in PAGES.values())
    addresses = [urlsplit(Requirement(text).url) for text in re.findall(r'"(gtc-k2\S* @ [^"]+)"', manual)]
    assert addresses
    assert [address for address in addresses if address.scheme != "file" and not address.netloc] == []


def test_the_api_reference_is_current():
    assert PAGES["api.md"].read_text("utf-8") == runpy.run_path(str(ROOT / "docs" / "reference.py"))["reference"]()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            ]
