"""The cache of parsed ARPA files, which must always give what parsing gives."""

import os
import threading

import numba
import numpy as np
import pytest
from language_models import arpa_text, random_ngrams

import gtc_k2 as gtc
from gtc_k2.inference.decoder import make_grammar
from gtc_k2.lm import arpa, cache
from gtc_k2.tokenizers.choice import make_tokenizer


@pytest.fixture(autouse=True)
def _small_files_are_cached(monkeypatch):
    monkeypatch.setattr(cache, "MIN_FILE_BYTES", 0)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.arpa").write_text(arpa_text(random_ngrams(0, ["a", "é\u00a0b", "c\u2028d"])), "utf-8")
    return tmp_path / "model.arpa"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def assert_same(model, expected):
    assert model.words == expected.words
    assert numba.typeof(model.arrays) == numba.typeof(expected.arrays)  # or kernels would compile again
    assert all(map(np.array_equal, model.arrays, expected.arrays))


def test_a_copy_of_the_file_is_loaded_without_parsing(path, folder, monkeypatch):
    expected = gtc.read_arpa(path)
    assert_same(gtc.read_arpa(path, cache_dir=folder), expected)
    monkeypatch.setattr(arpa, "_ArpaReader", None)
    assert_same(gtc.read_arpa(path.rename(path.with_name("other.arpa")), cache_dir=folder), expected)


def test_a_change_that_keeps_size_and_time_is_seen(path, folder):
    before = gtc.read_arpa(path, cache_dir=folder)
    times = path.stat()
    path.write_bytes(path.read_bytes().replace(b"c\xe2", b"x\xe2"))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = gtc.read_arpa(path, cache_dir=folder)
    assert after.words != before.words
    assert_same(after, gtc.read_arpa(path))


def test_a_file_that_changes_while_it_is_read_is_not_cached(path, folder):
    def read_another(path):
        path.write_text(arpa_text(random_ngrams(1)))
        return gtc.read_arpa(path)

    cache.cached_model(path, read_another, folder)
    assert not folder.exists()


def test_no_damage_to_an_entry_gives_another_model(path, folder):
    expected = gtc.read_arpa(path, cache_dir=folder)
    (entry,) = folder.iterdir()
    good = entry.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in range(len(good))]
    for content in *flipped, b"", good[: len(good) // 2], good + b"\0", good.replace(b"I32", b"F32"):
        entry.write_bytes(content)
        assert cache._load(entry) is None
    assert_same(gtc.read_arpa(path, cache_dir=folder), expected)
    assert entry.read_bytes() == good


def test_the_models_used_longest_ago_are_deleted_and_nothing_else(path, folder, monkeypatch):
    text = path.read_bytes()

    def read(number):
        path.write_bytes(b"%d\n" % number + text)
        known = set(folder.glob("ngrams-*"))
        gtc.read_arpa(path, cache_dir=folder)
        return set(folder.glob("ngrams-*")) - known

    (first,), (second,) = read(1), read(2)
    (folder / "model.safetensors").write_bytes(text)
    for age, entry in enumerate([folder / "model.safetensors", first, second]):
        os.utime(entry, (age, age))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2.5 * first.stat().st_size)
    assert not read(1)
    assert read(3) | {first, folder / "model.safetensors"} == set(folder.iterdir())
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 0)
    assert read(4) | {folder / "model.safetensors"} == set(folder.iterdir())


def test_a_cache_that_cannot_be_written_is_a_warning(path, caplog):
    assert_same(gtc.read_arpa(path, cache_dir=path / "folder"), gtc.read_arpa(path))
    assert "cannot be cached" in caplog.text


def test_a_pipe_is_read_once(path, folder):
    pipe = path.with_name("pipe")
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
    assert_same(gtc.read_arpa(pipe, cache_dir=folder), gtc.read_arpa(path))


def test_the_commands_use_the_cache_of_the_search_settings(tmp_path, folder):
    (tmp_path / "lm.arpa").write_text(arpa_text(random_ngrams(0)))
    tokenizer = make_tokenizer(gtc.TokenConfig(kind="char"), ["a b c"])
    make_grammar(tokenizer, gtc.SearchConfig(lm=str(tmp_path / "lm.arpa"), cache_dir=str(folder)))
    assert len(list(folder.iterdir())) == 1
