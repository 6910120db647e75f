"""The changes of docs/icefall-training.md, applied to the icefall checkout that the variable ICEFALL names."""

import importlib
import os
import random
import re
import runpy
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lhotse import CutSet, Fbank, FbankConfig, fastcopy
from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures
from piece_folder import write_piece_lang
from tones import sung

import gtc_k2 as gtc

pytestmark = [pytest.mark.k2, pytest.mark.skipif("ICEFALL" not in os.environ, reason="needs a checkout of icefall")]

RECIPES = Path(os.environ.get("ICEFALL", ""), "egs", "librispeech", "ASR")
PAGE = Path(__file__).parents[2] / "docs" / "icefall-training.md"
TEXTS = ["do re mi fa", "fa fa do re mi do", "mi re do", "do Quiz re fa"]
RIVALS = ["do mi mi fa", "fa do re mi do", "mi re do", "do Quiz re re"]
TINY_ZIPFORMER = {"num-encoder-layers": 1, "feedforward-dim": 16, "encoder-dim": 16, "encoder-unmasked-dim": 16}
TINY_ZIPFORMER |= {"downsampling-factor": 1, "num-heads": 2, "cnn-module-kernel": 3, "decoder-dim": 8, "joiner-dim": 8}
TINY_MMI = {"num-encoder-layers": "1,1", "feedforward-dims": "16,16", "nhead": "2,2", "encoder-dims": "16,16"}
TINY_MMI |= {"attention-dims": "8,8", "encoder-unmasked-dims": "16,16", "zipformer-downsampling-factors": "1,2"}
TINY_MMI |= {"cnn-module-kernels": "3,3"}


def changed(path, blocks):
    """A recipe's file with the page's changes. A line of three dots stands for any lines."""
    source = (RECIPES / path).read_text("utf-8")
    for block in re.findall(r"```diff\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[:blocks]:
        for changes in re.findall(rf"(?ms)^--- {path}\n(.*?)(?=^--- |\Z)", block):
            for hunk in filter(None, re.split(r"(?m)^@@.*\n", changes)):
                lines = hunk.splitlines(keepends=True)
                old = "".join(line[1:] for line in lines if line[0] != "+")
                pattern = "(?s:.*?)^".join(map(re.escape, re.split(r" *\.\.\.\n", old)))
                new = "".join(line[1:] for line in lines if line[0] != "-")
                source, count = re.subn(f"(?m)^{pattern}", new, source)
                assert count, f"{path} has no such lines:\n{old}"
    return source


@pytest.fixture
def load_recipe(tmp_path, monkeypatch):
    """Gives the names of a recipe's train.py, after the page's first ``blocks`` blocks of changes."""

    def load(recipe, blocks):
        folder = tmp_path / f"{recipe}{blocks}"
        folder.mkdir()
        for name in ["train.py", "model.py"]:
            (folder / name).write_text(changed(f"{recipe}/{name}", blocks), "utf-8")
        for path in (RECIPES / recipe).glob("*.py"):  # recipes have modules of the same names
            sys.modules.pop(path.stem, None)
        monkeypatch.setattr(sys, "path", [str(folder), str(RECIPES / recipe), os.environ["ICEFALL"], *sys.path])
        importlib.invalidate_caches()
        return SimpleNamespace(**runpy.run_path(str(folder / "train.py")), source=(folder / "train.py").read_text())

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ["set_num_threads", "set_num_interop_threads"]:  # train.py calls them, and torch allows that once
        monkeypatch.setattr(torch, name, lambda _: None)
    return load


@pytest.fixture(scope="module")
def lang(tmp_path_factory):
    return write_piece_lang(tmp_path_factory.mktemp("lang"))


@pytest.fixture(scope="module")
def batch_of(tmp_path_factory):
    """Gives Lhotse's batch of the same audio for any transcripts, each of which may be a list of alternatives."""
    folder = tmp_path_factory.mktemp("audio")
    cuts = [sung(folder, str(index), "do re " * (2 + index), rate=16000) for index in (1, 3, 0, 2)]
    features = OnTheFlyFeatures(Fbank(FbankConfig(num_filters=80)))

    def labelled(cut, texts):
        supervision = fastcopy(cut.supervisions[0], text=texts if isinstance(texts, str) else texts[0])
        supervision = supervision if isinstance(texts, str) else gtc.with_alternatives(supervision, texts)
        return fastcopy(cut, supervisions=[supervision])

    dataset = K2SpeechRecognitionDataset(return_cuts=True, input_strategy=features)
    return lambda texts: dataset[CutSet.from_cuts(map(labelled, cuts, texts))]


def model_of(recipe, options, classes, get_model):
    params = recipe.get_params()
    params.update(vars(recipe.get_parser().parse_args([f"--{key}={value}" for key, value in options.items()])))
    params.update(vocab_size=classes, blank_id=0, sos_id=1, eos_id=1)
    torch.manual_seed(0)
    return params, get_model(params).eval()


def run(recipe, params, model, batch, **arguments):
    """The parts of the loss, and the gradient."""
    model.zero_grad()
    random.seed(0)  # the zipformer's balancers change its gradient at random
    torch.manual_seed(0)
    loss, info = recipe.compute_loss(params=params, model=model, batch=batch, is_training=True, **arguments)
    loss.backward()
    return info, torch.cat([weight.grad.ravel() for weight in model.parameters() if weight.grad is not None])


def assert_same(first, second):
    assert dict(first[0]) == pytest.approx(dict(second[0]), 1e-4)
    assert (first[1] - second[1]).norm() < 1e-3 * first[1].norm()


def assert_finite_and_different(result, plain, names):
    assert result[1].isfinite().all()
    for name in names:
        assert 0.02 < abs(result[0][name] - plain[0][name]) < 20


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"use-transducer": 0, "use-ctc": 1}, ["ctc_loss"]),
        ({"use-transducer": 0, "use-ctc": 1, "use-cr-ctc": 1}, ["ctc_loss"]),
        ({"prune-range": 50}, ["simple_loss", "pruned_loss"]),
        ({"prune-range": 50, "context-size": 3, "am-scale": 0.1, "use-ctc": 1, "use-cr-ctc": 1}, ["pruned_loss"]),
        ({}, ["simple_loss", "pruned_loss"]),
    ],
    ids=["ctc", "cr-ctc", "unpruned transducer", "all", "pruned transducer"],
)
def test_zipformer(load_recipe, lang, batch_of, options, names):
    results = []
    for blocks in [0, None]:
        recipe = load_recipe("zipformer", blocks)
        pieces = recipe.spm.SentencePieceProcessor(str(lang / "bpe.model"))
        params, model = model_of(recipe, TINY_ZIPFORMER | options, len(pieces), recipe.get_model)
        augment = recipe.SpecAugment(time_warp_factor=0, p=1.0)
        params.spec_aug_time_warp_factor = None
        results.append(run(recipe, params, model, batch_of(TEXTS), sp=pieces, spec_augment=augment))
    assert_same(*results)
    networks = run(recipe, params, model, batch_of(zip(TEXTS, RIVALS, strict=True)), sp=pieces, spec_augment=augment)
    assert_finite_and_different(networks, results[1], names)


@pytest.mark.parametrize("step", [0, 10**6], ids=["warm-up", "mmi"])
def test_zipformer_mmi(load_recipe, lang, batch_of, step):
    results = []
    networks = []
    for blocks in [0, -1, None]:
        recipe = load_recipe("zipformer_mmi", blocks)
        params, model = model_of(recipe, TINY_MMI, gtc.GraphCompiler(lang).num_classes, recipe.get_ctc_model)
        params.update(lang_dir=lang, batch_idx_train=step, mmi_beam_size=1e4, ctc_beam_size=1e4)
        names = vars(recipe) | {"params": params, "device": torch.device("cpu")}
        exec(textwrap.dedent(re.search(r"(?s)    ctc_graph_compiler = .*?\n\n", recipe.source)[0]), names)
        compilers = {name: names[name] for name in ["ctc_graph_compiler", "mmi_graph_compiler"]}
        results.append(run(recipe, params, model, batch_of(TEXTS), **compilers))
        networks.append(run(recipe, params, model, batch_of(zip(TEXTS, RIVALS, strict=True)), **compilers))
    assert_same(results[0], results[1])
    assert_same(results[0], results[2])
    assert_same(networks[1], networks[2])
    assert_finite_and_different(networks[2], results[2], ["loss"])
