"""A trigram model of synthetic text that follows Zipf's law, as an ARPA file of any size."""

from pathlib import Path

import numpy as np

SENTENCE_WORDS = 18
_MARKS = "<s>", "</s>", "<unk>"
_DISCOUNT = 0.7
_LOG_STEP = 1e-4  # logarithms are rounded to this, so that each is formatted once


def zipf_text(words: int, sentences: int, seed: int) -> np.ndarray:
    """``[sentences, SENTENCE_WORDS]`` word numbers, of which 0 is the most frequent."""
    shares = 1 / np.arange(1, words + 1)
    return np.random.default_rng(seed).choice(words, (sentences, SENTENCE_WORDS), p=shares / shares.sum())


def write_trigrams(path: Path, ngrams: int) -> list[str]:
    """Write about so many n-grams, estimated by absolute discounting, and return the words, most frequent first."""
    words = np.array([*_MARKS, *(f"w{number}" for number in range(ngrams // 30))], object)
    text = len(_MARKS) + zipf_text(ngrams // 30, ngrams // 30, seed=0)
    text = np.pad(text, [(0, 0), (1, 1)], constant_values=[(0, 0), (0, 1)])
    # An n-gram's code has its words as digits in the base len(words).
    codes = [np.arange(len(words))]
    counts = 1 + np.bincount(text[:, 1:].ravel(), minlength=len(words))
    probabilities = [counts / counts.sum()]
    back_offs = []
    for order in (2, 3):
        columns = [text[:, at : text.shape[1] - order + 1 + at] for at in range(order)]
        longer, counts = np.unique(np.ravel_multi_index(columns, [len(words)] * order), return_counts=True)
        histories = np.searchsorted(codes[-1], longer // len(words))
        suffixes = np.searchsorted(codes[-1], longer % len(words) ** (order - 1))
        totals = np.bincount(histories, counts, len(codes[-1]))
        followers = np.bincount(histories, minlength=len(totals))
        back_offs.append(np.divide(_DISCOUNT * followers, totals, out=np.ones(len(totals)), where=totals > 0))
        unseen = back_offs[-1][histories] * probabilities[-1][suffixes]
        probabilities.append((counts - _DISCOUNT) / totals[histories] + unseen)
        codes.append(longer)

    numbers = np.array([f"{-step * _LOG_STEP:.6f}" for step in range(round(10 / _LOG_STEP))], object)

    def logarithms(values: np.ndarray) -> np.ndarray:
        return numbers[np.rint(-np.log10(values) / _LOG_STEP).astype(int)]

    with path.open("w") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={len(listed)}\n" for order, listed in enumerate(codes, 1))
        for order, listed in enumerate(codes, 1):
            columns = [words[column] for column in np.unravel_index(listed, [len(words)] * order)]
            fields = [logarithms(probabilities[order - 1]), map(" ".join, zip(*columns, strict=True))]
            fields += map(logarithms, back_offs[order - 1 : order])
            file.write(f"\n\\{order}-grams:\n")
            file.writelines("\t".join(row) + "\n" for row in zip(*fields, strict=True))
        file.write("\n\\end\\\n")
    return words[len(_MARKS) :].tolist()
