"""Saved log probabilities in place of a model."""

import json

import numpy as np
import pytest
from lhotse import CutSet
from tones import TINY, command

import gtc_k2 as gtc
from gtc_k2.inference.saved_log_probs import utterances_in

LETTERS = ["a", "b", "<unk>", "<space>", "<blank>"]


def peaks(columns, classes=5):
    return np.log(0.02 + (1 - 0.02 * classes) * np.eye(classes, dtype=np.float32)[columns])


def write_folder(folder, symbols, arrays, **settings):
    folder.mkdir()
    (folder / "tokens.txt").write_text("".join(f"{name} {i}\n" for i, name in enumerate(symbols)), encoding="utf-8")
    (folder / "log_probs.json").write_text(json.dumps({"frame_seconds": 0.5} | settings))
    for name, array in arrays.items():
        np.save(folder / name, array)
    return folder


def decoded(folder, *settings, **options):
    output = folder.parent / "decoded.txt"
    message = command("decode", "--model", folder, "--cuts", folder, "--output", output, *settings, **options)
    return message if options else gtc.read_texts(output)


def test_a_model_and_its_saved_scores_give_the_same_results(teacher, corpus, tmp_path):
    model = gtc.load_recognizer(teacher)
    test = corpus / "test.jsonl.gz"
    arrays = {
        cut.supervisions[0].id: model.log_probs([model.front_end(cut)])[0].numpy() for cut in CutSet.from_file(test)
    }
    saved = write_folder(tmp_path / "saved", model.tokenizer.symbols, {}, frame_seconds=model.frame_seconds)
    np.savez(saved / "all.npz", **arrays)
    results = []
    for source in [teacher, saved]:
        arguments = ["--model", source, "--cuts", test]
        command("align", *arguments, "--ctm", tmp_path / "ctm")
        command("pseudo-label", *arguments, "--output", tmp_path / "pseudo.jsonl", "search.nbest=2")
        lists = [gtc.alternatives_of(cut.supervisions[0]) for cut in CutSet.from_file(tmp_path / "pseudo.jsonl")]
        times = [line.split()[:5] for line in (tmp_path / "ctm").read_text().splitlines()]
        results.append((times, [[entry["text"] for entry in entries] for entries in lists]))
    assert results[0] == results[1]


def test_lines_of_ocr_need_no_manifest(tmp_path):
    folder = write_folder(tmp_path / "ocr", LETTERS, {"line1": peaks([4, 0, 0, 4, 0, 3, 4, 1])})
    assert decoded(folder) == {"line1": "aa b"}
    (folder / "text").write_text("line1 aa b\n")
    command("decode", "--model", folder, "--cuts", folder, "--output", folder / "text", fails=True)
    command("align", "--model", folder, "--cuts", folder, "--ctm", tmp_path / "ctm")
    words = [line.split()[2:5] for line in (tmp_path / "ctm").read_text().splitlines()]
    assert [(float(start), float(length), word) for start, length, word in words] == [(0.5, 2, "aa"), (3.5, 0.5, "b")]
    command("pseudo-label", "--model", folder, "--cuts", folder, "--output", tmp_path / "pseudo.jsonl")
    (cut,) = gtc.stream_utterances(tmp_path / "pseudo.jsonl")
    assert gtc.alternatives_of(cut.supervisions[0])[0]["model"] == str(folder)


@pytest.mark.parametrize(
    ("symbols", "settings", "text"),
    [
        (["<blk>", "▁a", "b", "▁c", "<unk>", "#0", "#1"], {}, "ab c"),
        (["<pad>", "A", "|", "B", "<s>"], {}, "A B"),
        (["-", "AH", "B", "K", "S"], {"blank": "-"}, "AH B K"),
        (["-", "你", "好", "吗", "<unk>"], {"blank": 0}, "你好吗"),
    ],
)
def test_the_table_says_how_words_are_written(tmp_path, symbols, settings, text):
    folder = write_folder(tmp_path / "saved", symbols, {"u": 3 * peaks([1, 0, 2, 3]) + 7}, **settings)
    assert decoded(folder) == {"u": text}
    assert gtc.load_tokenizer(folder).encode(text) == [1, 2, 3]


@pytest.mark.parametrize(
    ("array", "settings", "message"),
    [
        (np.exp(peaks([0, 1])), {}, "these are probabilities"),
        (peaks([0, 1]).T, {}, "expected floats of [frames, 5]"),
        (peaks([0, 1]) * np.nan, {}, "has NaN"),
        (np.array([{}], object), {}, "allow_pickle"),
        (peaks([0, 1]), {"frame_seconds": "20 ms"}, 'needs "frame_seconds"'),
        (peaks([0, 1]), {"blank": "_"}, 'needs "blank"'),
        (peaks([0, 1]), {"frame_shift": 1}, 'has "frame_shift"'),
    ],
)
def test_faulty_files_are_named(tmp_path, array, settings, message):
    assert message in decoded(write_folder(tmp_path / "saved", LETTERS, {"u": array}, **settings), fails=True)


def test_a_wrong_frame_shift_or_id_is_noticed(tmp_path):
    cuts = list(utterances_in(write_folder(tmp_path / "right", LETTERS, {"u": peaks([0, 1])})))
    for name, seconds, message in [("u", 0.25, "lasts 1 s, but its 2 frames"), ("v", 0.5, "first id is v")]:
        folder = write_folder(tmp_path / name, LETTERS, {name: peaks([0, 1])}, frame_seconds=seconds)
        with pytest.raises(ValueError, match=message):
            gtc.transcribe(gtc.load_recognizer(folder), cuts, gtc.SearchConfig())


def test_a_teacher_in_another_letter_case_is_a_source_of_its_own(teacher, corpus, tmp_path):
    test = corpus / "test.jsonl.gz"
    arrays = {
        cut.supervisions[0].id: peaks([1, 2, 3, 1] + [0] * int(cut.duration * 10 - 4)) for cut in CutSet.from_file(test)
    }
    saved = write_folder(tmp_path / "saved", ["<blk>", "▁D", "O", "▁MI", "<unk>"], arrays, frame_seconds=0.1)
    command("pseudo-label", "--model", teacher, "--model", saved, "--cuts", test, "--output", tmp_path / "both.jsonl")
    entries = gtc.alternatives_of(next(gtc.stream_utterances(tmp_path / "both.jsonl")).supervisions[0])
    assert next(entry["text"] for entry in entries if entry["model"] == str(saved)) == "DO MI D"
    assert entries[0]["text"].islower()


@pytest.mark.parametrize("has_tokens_from", [False, True])
def test_labels_of_another_tokenizer_train(teacher, corpus, tmp_path, has_tokens_from):
    command("pseudo-label", "--model", teacher, "--cuts", corpus / "test.jsonl.gz", "--output", tmp_path / "p.jsonl")
    saved = write_folder(tmp_path / "saved", ["<blk>", "|", *"ADEFIMOR"], {"u": peaks([0], 10)})
    tokens = ["--tokens-from", saved] if has_tokens_from else ["tokens.kind=char"]
    command("train", "--cuts", tmp_path / "p.jsonl", "--exp-dir", tmp_path / "exp", *TINY, *tokens, "training.steps=2")
    assert not json.loads((tmp_path / "exp" / "training.json").read_text())["skipped"]
    letters = "".join(gtc.load_tokenizer(tmp_path / "exp").symbols[1:])
    assert letters == (" ADEFIMOR" if has_tokens_from else " adefimor")
