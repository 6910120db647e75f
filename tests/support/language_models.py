"""Small language models as dictionaries and as files, and the back-off rule as a plain recursion."""

import math
import random
from itertools import product


def arpa_text(ngrams):
    """``ngrams`` is ``{words: (log10 probability, log10 back-off)}``."""
    orders = [[gram for gram in ngrams if len(gram) == order] for order in range(1, max(map(len, ngrams)) + 1)]
    lines = ["\\data\\", *(f"ngram {order}={len(grams)}" for order, grams in enumerate(orders, 1))]
    for order, grams in enumerate(orders, 1):
        lines += ["", f"\\{order}-grams:", *(f"{ngrams[g][0]}\t{' '.join(g)}\t{ngrams[g][1] or ''}" for g in grams)]
    return "\n".join([*lines, "", "\\end\\", ""])


def backed_off(ngrams, words):
    longest = max(map(len, ngrams)) - 1

    def after(history, word):
        if (*history, word) in ngrams:
            return ngrams[(*history, word)][0]
        return ngrams.get(history, (0, 0))[1] + after(history[1:], word) if history else -math.inf

    padded = ("<s>", *words, "</s>")
    return math.log(10) * sum(after(padded[max(0, i - longest) : i], padded[i]) for i in range(1, len(padded)))


def random_ngrams(seed, words="abc"):
    """Contexts and suffixes are missing at random, and some n-grams cross the boundary of a sentence."""
    rng = random.Random(seed)
    vocabulary = [*words, "<s>", "</s>"]
    grams = [gram for order in range(2, 2 + seed % 5) for gram in product(vocabulary, repeat=order)]
    grams = [(word,) for word in vocabulary] + rng.sample(grams, len(grams) // rng.choice([2, 5, 20]))
    rng.shuffle(grams)
    ngrams = {gram: (round(-2 * rng.random(), 6), rng.choice([0, round(rng.uniform(-1, 0.5), 6)])) for gram in grams}
    return ngrams


def fst_text(ngrams, ids):
    """The model as Kaldi's G, with ``#0`` on its back-off arcs. Every context of an n-gram must be listed."""
    longest = max(map(len, ngrams))
    histories = [("<s>",), (), *(gram for gram in ngrams if len(gram) < longest and gram[-1] not in ("<s>", "</s>"))]

    def state(history):
        return histories.index(history) + 3 if history in histories else state(history[1:])

    lines = [
        f"{state(history)}\t{state(history[1:])}\t{ids['#0']}\t0\t{-math.log(10) * ngrams[history][1]}"
        for history in histories
        if history
    ]
    for gram, (score, _) in ngrams.items():
        if gram[-1] == "</s>":
            lines.append(f"{state(gram[:-1])}\t{-math.log(10) * score}")
        elif gram[-1] != "<s>":
            lines.append(
                f"{state(gram[:-1])}\t{state(gram)}\t{ids[gram[-1]]}\t{ids[gram[-1]]}\t{-math.log(10) * score}"
            )
    return "\n".join(lines) + "\n"
