import json
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
import torch
from packaging.tags import sys_tags
from tones import command

from gtc_k2.engines import choice
from gtc_k2.installation.k2_builds import TorchBuild, matching_wheel

TAG = str(next(sys_tags()))


def page_of(folder, *names):
    (folder / "links.html").write_text(
        "".join(f'<a href="{name.replace("+", "%2B")}">{name}</a><br>' for name in names)
    )
    return str(folder / "links.html")


def test_the_newest_build_for_this_python_and_torch_is_chosen(tmp_path):
    wanted = f"k2-1.24.4.dev20250101+cuda11.8.torch2.1.0-{TAG}.whl"
    page = page_of(
        tmp_path,
        "index.html",
        f"k2-1.24.3.dev20230719+cuda11.8.torch2.1.0-{TAG}.whl",
        wanted,
        f"k2-1.24.4.dev20260101+cuda12.1.torch2.1.0-{TAG}.whl",
        f"k2-1.24.4.dev20260101+cuda11.8.torch2.10.0-{TAG}.whl",
        "k2-1.24.4.dev20260101+cuda11.8.torch2.1.0-cp38-cp38-win_amd64.whl",
    )
    assert matching_wheel(page, TorchBuild("2.1.0", "cuda11.8")) == (tmp_path / wanted).as_uri()
    with pytest.raises(ValueError, match=r"no k2 for torch 2\.2\.0 .cpu.*2\.10\.0 .cuda11\.8.*--torch"):
        matching_wheel(page, TorchBuild("2.2.0", "cpu"))
    with pytest.raises(ValueError, match="cannot be read"):
        matching_wheel((tmp_path / "missing.html").as_uri(), TorchBuild("2.2.0", "cpu"))


def test_a_build_from_a_page_is_installed_and_torch_stays(tmp_path):
    """In an environment with a stand-in for torch and a broken k2, which borrows this one's other packages."""
    venv.create(tmp_path / "env")
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    (packages / "torch.py").write_text("__version__ = '2.5.1+cpu'\nclass version: cuda = None")
    (packages / "k2.py").write_text("raise ImportError('built for another torch')")
    version = "1.24.4.dev20250101+cpu.torch2.5.1"
    with zipfile.ZipFile(tmp_path / f"k2-{version}-{TAG}.whl", "w") as wheel:
        wheel.writestr("k2/__init__.py", "")
        metadata = f"Metadata-Version: 2.1\nName: k2\nVersion: {version}\nRequires-Dist: torch==0.0.1\n"
        for name, text in {"METADATA": metadata, "WHEEL": f"Wheel-Version: 1.0\nTag: {TAG}\n", "RECORD": ""}.items():
            wheel.writestr(f"k2-{version}.dist-info/{name}", text)
    page = page_of(tmp_path, f"k2-{version}-{TAG}.whl")

    def install(*options):
        words = [tmp_path / "env" / "bin" / "python", "-m", "gtc_k2", "install-k2", "--links", page, *options]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    assert "pip install --no-deps" in install("--dry-run")
    assert "torch==2.2.0 'numpy<2'" in install("--dry-run", "--torch", "2.2.0")
    assert not (packages / "k2").exists()
    assert install().endswith("k2 works.\n")
    assert "already works with torch 2.5.1" in install()


def test_the_doctor_checks_each_usable_engine(monkeypatch):
    monkeypatch.setattr("gtc_k2.installation.agreement._SHAPES", [(20, 4)])  # the CUDA engine may be interpreted
    findings = json.loads(command("doctor", "--json", "--device", "cpu"))
    assert (findings["problems"], findings["versions"]["python"]) == ([], sys.version.split()[0])
    assert findings["engines"]["fused"].startswith("usable")
    assert findings["engines"]["cuda"].startswith("not usable" if choice.why_unavailable("cpu")["cuda"] else "usable")
    assert findings["engines"]["k2"].startswith("usable" if findings["versions"]["k2"] else "not usable")


def test_the_doctor_finds_a_wrong_engine(monkeypatch):
    from gtc_k2.installation.doctor import examine

    fused = choice.ENGINES["fused"]
    monkeypatch.setattr(choice, "why_unavailable", lambda device: {"fused": None})
    monkeypatch.setitem(choice.ENGINES, "fused", lambda scores, job: fused(torch.roll(scores, 1, 2), job))
    assert examine("cpu").problems[0].startswith("the fused engine is wrong")
