"""Hugging Face models, tiny and with random weights."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from oracles import assert_close
from tiny_models import reference_log_probs, write_model
from tones import command, sung

import gtc_k2 as gtc
from gtc_k2.data.manifests.io import read_utterances

pytestmark = pytest.mark.pretrained

FAST = ["workers=0", "threads=1", "training.batch_seconds=6", "search.beam=4"]


@pytest.mark.parametrize(
    ("kind", "layers", "options"),
    [
        ("wav2vec2", None, {}),
        ("wav2vec2", 1, {}),
        ("wav2vec2", 1, {"do_stable_layer_norm": True}),
        ("wav2vec2", 0, {"do_stable_layer_norm": True}),
        ("hubert", 2, {}),
        ("data2vec-audio", 1, {}),
        ("unispeech", 1, {}),
        ("unispeech-sat", 1, {}),
        ("wavlm", 1, {}),
        ("wav2vec2-bert", None, {}),
    ],
)
def test_scores_are_the_networks_own_with_the_blank_first(tmp_path, kind, layers, options):
    folder, cuts = (
        write_model(tmp_path / "hf", kind, **options),
        [sung(tmp_path, "a", "do"), sung(tmp_path, "b", "re mi")],
    )
    settings = [f"model.train_layers={json.dumps(layers)}", f"features.cache_dir={tmp_path / 'cache'}", "device=cpu"]
    recognizer = gtc.load_recognizer(folder, gtc.load_config([], settings))
    assert recognizer.frame_seconds == pytest.approx(0.02 if kind == "wav2vec2-bert" else 0.04)
    assert recognizer.tokenizer.encode("a do") == [12, 8, 1, 6]
    for _ in ["computed", "cached"]:
        log_probs, lengths = recognizer.log_probs([*map(recognizer.front_end, cuts)])
        for cut, scores, length in zip(cuts, log_probs, lengths, strict=True):
            assert_close(scores[:length, [12, *range(1, 12), 0]], reference_log_probs(folder, cut), 1e-3)
    assert len(list(tmp_path.glob("cache/*/*"))) == (0 if layers is None or kind == "wavlm" else 2)


@pytest.fixture(scope="module")
def seed(corpus, tmp_path_factory):
    """An experiment folder with a network that has learned the tones."""
    folder = tmp_path_factory.mktemp("pretrained")
    settings = [f"model.pretrained={write_model(folder / 'hf', layerdrop=0.0)}", "training.steps=250", *FAST]
    settings += ["training.learning_rate=0.01", "augment.stretch=0", "augment.time_masks=0"]
    command("train", "--cuts", corpus / "transcribed.jsonl.gz", "--exp-dir", folder / "seed", *settings)
    return folder / "seed"


def test_a_trained_network_decodes_aligns_and_teaches(seed, corpus, tmp_path):
    from transformers import AutoTokenizer

    test, pseudo = corpus / "test.jsonl.gz", tmp_path / "pseudo.jsonl"
    cut = read_utterances(test)[0]
    expected = AutoTokenizer.from_pretrained(seed / "model").decode(reference_log_probs(seed / "model", cut).argmax(1))
    command("decode", "--model", seed, "--cuts", test, "--output", tmp_path / "hypotheses", "search.method=greedy")
    assert (tmp_path / "hypotheses").read_text().splitlines()[0].split()[1:] == expected.split()
    scored = json.loads(command("score", "--reference", test, "--hypothesis", tmp_path / "hypotheses", "--json"))
    assert scored["systems"][0]["cer"]["rate"] < 25
    command("align", "--model", seed / "model", "--cuts", test, "--output", tmp_path / "aligned.jsonl")
    words = read_utterances(tmp_path / "aligned.jsonl")[0].supervisions[0].alignment["word"]
    assert [word.symbol for word in words] == cut.supervisions[0].text.split()
    assert [word.start for word in words] == pytest.approx([0.15 + 0.3 * i for i in range(len(words))], abs=0.2)
    command("pseudo-label", "--model", seed, "--cuts", test, "--output", pseudo, *FAST)
    command(
        "train", "--cuts", pseudo, "--tokens-from", seed, "--exp-dir", tmp_path / "small", *FAST, "training.steps=2"
    )
    assert gtc.load_tokenizer(tmp_path / "small").fingerprint == gtc.load_tokenizer(seed).fingerprint


def test_the_adaptation_recipe_trains_only_the_top_layer(seed, corpus, tmp_path):
    from transformers import AutoModelForCTC, AutoProcessor

    (tmp_path / "audio" / "deep").mkdir(parents=True)
    for path in corpus.glob("untranscribed-*.wav"):
        shutil.copy(path, tmp_path / "audio" / "deep")
    sung(tmp_path / "audio", "long", "do re mi fa " * 15, rate=44100, channels=2)
    main = runpy.run_path(str(Path(__file__).parents[2] / "recipes" / "adapt" / "run.py"))["main"]
    arguments = ["--corpus-dir", tmp_path / "audio", "--exp-dir", tmp_path / "exp", "--test", corpus / "test.jsonl.gz"]
    arguments += [f"model.pretrained={seed / 'model'}", "model.train_layers=1", "training.steps=5", *FAST]
    for _ in ["first", "again"]:
        assert "GTC student" in CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False).stdout
    assert json.loads((tmp_path / "exp" / "results.json").read_text()).keys() == {
        "before",
        "one_best",
        "gtc",
        "details",
    }
    before, after = (AutoModelForCTC.from_pretrained(run / "model").state_dict() for run in (seed, tmp_path / "exp"))
    changed = {name for name in before if not before[name].equal(after[name])}
    assert "lm_head.weight" in changed
    assert {name for name in changed if ".layers.1." not in name} == {"lm_head.weight", "lm_head.bias"} != changed
    assert AutoProcessor.from_pretrained(tmp_path / "exp" / "model").tokenizer.pad_token_id == 12


@pytest.mark.parametrize("layers", ["null", 1])
def test_a_pretrained_student_is_relabelled(seed, corpus, tmp_path, layers):
    parts = [read_utterances(corpus / f"{part}.jsonl.gz")[:12] for part in ["transcribed", "untranscribed"]]
    settings = [f"model.pretrained={seed / 'model'}", f"model.train_layers={layers}", "search.nbest=4", *FAST]
    settings += ["training={steps: 8, learning_rate: 0.003}", "self_training={seed_steps: 0, relabellings: 1}"]
    gtc.self_train(gtc.load_config([], settings), *parts, [], tmp_path)
    first, renewed = (
        [gtc.alternatives_of(cut.supervisions[0]) for cut in read_utterances(tmp_path / "gtc" / name)]
        for name in ["labels-00.jsonl.gz", "labels-01.jsonl.gz"]
    )
    assert first != renewed
    assert sum(old[0]["text"] == new[0]["text"] for old, new in zip(first, renewed, strict=True)) >= 9


def test_only_missing_weights_that_matter_are_reported(tmp_path, caplog):
    from safetensors.torch import load_file, save_file

    file = write_model(tmp_path / "model") / "model.safetensors"
    for lacking, warnings in [("masked_spec_embed", []), ("lm_head.weight", [True])]:
        save_file({name: weight.clone() for name, weight in load_file(file).items() if lacking not in name}, file)
        gtc.load_recognizer(file.parent)
        messages = [record.message for record in caplog.records if record.levelname == "WARNING"]
        assert ["such as lm_head.weight" in message for message in messages] == warnings


def test_what_is_no_model_gives_one_line(corpus, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    arguments = ["decode", "--model", tmp_path, "--cuts", corpus / "test.jsonl.gz", "--output", tmp_path / "out"]
    assert "cannot be loaded as a Hugging Face speech model" in command(*arguments, fails=True)
