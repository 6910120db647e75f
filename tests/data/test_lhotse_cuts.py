"""Cuts as Lhotse's own operations leave them: trimmed, in windows, copied, and in Shar folders."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from lhotse import CutSet, SupervisionSegment
from lhotse.supervision import AlignmentItem
from praatio import textgrid
from tones import command, run, sung

import gtc_k2 as gtc
from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.manifests import audio_digests
from gtc_k2.data.manifests.io import as_utterances, name_of, read_utterances, supervision_of, with_supervision
from gtc_k2.data.transcripts.timings import recording_offset, write_ctm, write_textgrids
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig

SPANS = {"long": (0, 1.2), "nested": (0.3, 0.6), "overlapping": (1, 1.6), "one": (1.7, 1.9), "twin": (1.7, 1.9)}


@pytest.fixture
def meeting(tmp_path):
    cut = sung(tmp_path, "take", "do re mi fa re do")
    cut.supervisions = [
        SupervisionSegment(name, "take", start, round(end - start, 3), text="do")
        for name, (start, end) in SPANS.items()
    ]
    return CutSet.from_cuts([cut])


def spans(utterances):
    return sorted((name_of(cut), (round(cut.start, 3), round(cut.end, 3))) for cut in utterances)


def test_trimmed_overlapping_speech_gives_each_supervision_once(meeting, tmp_path, caplog):
    trimmed = meeting.trim_to_supervisions().to_eager()
    trimmed.to_file(tmp_path / "cuts.jsonl")
    assert spans(read_utterances(tmp_path / "cuts.jsonl")) == sorted(SPANS.items())
    assert spans(as_utterances(reversed(list(trimmed)))) == sorted(SPANS.items())
    assert not caplog.text


def test_copies_stay_separate_utterances(meeting):
    trimmed = meeting.trim_to_supervisions().to_eager()
    for cuts in [meeting, trimmed]:
        assert spans(as_utterances(cuts.repeat(2))) == sorted([*SPANS.items()] * 2)
        assert len(as_utterances([*cuts, *cuts])) == 10
        assert len(as_utterances([*cuts, *cuts.perturb_speed(1.1)])) == 10
        assert len(as_utterances([*cuts, *cuts.perturb_volume(2, affix_id=False)])) == 10


def test_windows_lose_only_what_none_of_them_holds(meeting, caplog):
    assert spans(as_utterances(meeting.cut_into_windows(0.9, hop=0.25))) == sorted(SPANS.items())[1:]
    assert [message.split()[2] for message in caplog.messages if "reaches outside" in message] == ["long"]
    with pytest.raises(ValueError, match="no utterance is left"):
        as_utterances(meeting.cut_into_windows(0.15).filter(lambda cut: cut.supervisions))


def test_a_batch_can_collect_what_is_cut_off(meeting):
    faults = []
    assert as_utterances([meeting[0].truncate(duration=0.2)], faults) == []
    assert [name for name, _ in faults] == ["long"]


def test_a_supervision_may_overshoot_by_its_rounding(meeting):
    utterances = as_utterances([meeting[0].truncate(offset=0.305, duration=1.29)], [])
    assert spans(utterances) == [("nested", (0.305, 0.6)), ("overlapping", (1, 1.595))]


def written_times(utterances, folder):
    """The CTM rows and TextGrids of one word, 0.1 seconds into each utterance."""
    aligned = []
    for cut in utterances:
        items = [AlignmentItem("do", recording_offset(cut) + 0.1, 0.05, 1.0)]
        aligned.append(with_supervision(cut, replace(supervision_of(cut), alignment={"word": items, "token": items})))
    write_ctm(folder / "out.ctm", aligned)
    write_textgrids(folder / "grids", aligned)
    rows = [line.split() for line in (folder / "out.ctm").read_text().splitlines()]
    grids = {path.stem: textgrid.openTextgrid(str(path), False) for path in (folder / "grids").iterdir()}
    starts = {name: [entry.start for entry in grid.getTier("words").entries] for name, grid in grids.items()}
    return [(name, channel, float(start)) for name, channel, start, *_ in rows], starts


@pytest.mark.parametrize("shard_size", [None, 1])
def test_times_in_a_shar_folder_count_from_its_cuts(meeting, tmp_path, shard_size):
    cut = meeting[0].filter_supervisions(lambda supervision: supervision.id in ("nested", "overlapping", "one"))
    cuts = [cut.truncate(offset=0.3, duration=0.3).with_id("x"), cut.truncate(offset=0.9).with_id("y")]
    (tmp_path / "shar").mkdir()
    CutSet.from_cuts(cuts).to_shar(tmp_path / "shar", {"recording": "wav"}, shard_size=shard_size)
    command("prepare", tmp_path / "shar", "--output", tmp_path / "cuts.jsonl")
    utterances = read_utterances(tmp_path / "cuts.jsonl")
    assert samples_of(utterances[1], 8000) == pytest.approx(cut.load_audio()[0, 8000:12800], abs=1e-4)
    rows, grids = written_times(utterances, tmp_path)
    assert rows == [("x", "1", 0.1), ("y", "1", 0.2), ("y", "1", 0.9)]
    assert grids == {"x": [0.1], "y": [0.2, 0.9]}
    shard = next((tmp_path / "shar").glob("cuts*"))
    assert "is also an input" in command("prepare", tmp_path / "shar", "--output", shard, fails=True)


def test_ctm_channels_and_awkward_ids(tmp_path):
    sung(tmp_path, "my call", "do re", channels=2)
    (tmp_path / "t.csv").write_text("audio,channel,start,end,text\nmy call.wav,B,0.2,0.7,do\nmy call.wav,A,0,0.5,do")
    command("prepare", tmp_path / "t.csv", "--output", tmp_path / "cuts.jsonl")
    utterances = read_utterances(tmp_path / "cuts.jsonl")
    assert written_times(utterances, tmp_path)[0] == [("my%20call.wav", "1", 0.1), ("my%20call.wav", "2", 0.3)]
    renamed = [
        cut.map_supervisions(lambda supervision: replace(supervision, recording_id=supervision.id + "录" * 40))
        for cut in utterances
    ]
    assert len(written_times(renamed, tmp_path / "long")[1]) == 2


def test_manifests_are_utf8_under_an_ascii_locale(tmp_path):
    sung(tmp_path, "a", "do")
    (tmp_path / "wav.scp").write_text("é a.wav", encoding="utf-8")
    (tmp_path / "text").write_text("é tiếng việt", encoding="utf-8")
    script = (
        "from pathlib import Path; from gtc_k2.data.importing.source import import_cuts;"
        "from gtc_k2.data.manifests.io import read_utterances, write_cuts;"
        "write_cuts('a.jsonl.gz', import_cuts(Path(), Path('audio'), False, 0));"
        "write_cuts('b.jsonl', read_utterances('a.jsonl.gz'))"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | locale, check=True)
    assert '"text": "tiếng việt"' in (tmp_path / "b.jsonl").read_text(encoding="utf-8")


def windows_with_pauses(folder):
    """Six windows of one recording, of which the first two have a supervision."""
    cut = sung(folder, "talk", "do re mi fa " * 3)
    cut.supervisions = [SupervisionSegment(f"said-{n}", "talk", 0.7 * n + 0.1, 0.5, text="do re") for n in range(2)]
    return CutSet.from_cuts([cut]).cut_into_windows(0.7).to_eager()


def test_windows_without_a_supervision_do_not_count_as_unusable(tmp_path):
    windows = windows_with_pauses(tmp_path)
    windows.to_file(tmp_path / "windows.jsonl")
    _, log = run(read_utterances(tmp_path / "windows.jsonl"), tmp_path / "exp", "training.steps=2")
    assert sorted(log["skipped"]) == sorted(cut.id for cut in windows if not cut.supervisions)
    assert len(log["skipped"]) == 4
    whole_recordings = [sung(tmp_path, name, "do").drop_supervisions() for name in "ab"]
    with pytest.raises(ValueError, match=r"2 of 4 utterances are unusable \(2 with a missing"):
        run([*windows, *whole_recordings], tmp_path / "mixed", "training.steps=2")
    tokenizer = make_tokenizer(TokenConfig("word"), ["do re"])
    with pytest.raises(ValueError, match=r"6 of 6 utterances are unusable.*pseudo-label"):
        run(windows.drop_supervisions(), tmp_path / "none", "training.steps=2", tokenizer=tokenizer)


def test_a_dataset_leaves_out_windows_without_a_supervision(tmp_path):
    labeller = gtc.Labeller(make_tokenizer(TokenConfig("word"), ["do re"]), gtc.LabelConfig())
    batch = gtc.GtcDataset(gtc.Filterbanks(8, 8000), labeller)[windows_with_pauses(tmp_path)]
    assert (batch.names, len(batch.faults)) == (["said-0", "said-1"], 4)


def test_a_missing_file_changes_no_other_checksum(tmp_path, monkeypatch):
    cuts = [sung(tmp_path, name, "do re mi fa") for name in "abc"]
    monkeypatch.setattr(audio_digests, "_WHOLE_BYTES", 2 * (tmp_path / "a.wav").stat().st_size)
    before = audio_digests.audio_digests(cuts).tolist()
    (tmp_path / "a.wav").unlink()
    assert audio_digests.audio_digests(cuts).tolist() == [audio_digests.MISSING, *before[1:]]
