"""A tiny lang folder in icefall's formats, and what it means, by enumeration."""

import math
from collections import defaultdict
from itertools import product

import numpy as np
import torch
from language_models import backed_off, fst_text
from oracles import spell

TOKENS = ["<eps>", "AY", "SIL", "T", "UW", "#0", "#1", "#2"]
WORDS = ["<eps>", "I", "TIE", "TOO", "TWO", "#0", "<s>", "</s>"]
LEXICON = [("I", "AY"), ("TIE", "T AY"), ("TOO", "T UW #1"), ("TWO", "T UW #2"), ("TWO", "UW")]
SILENCE_PROBABILITY = 0.4
# Backing off beats some of the listed n-grams, so a graph that backs off by epsilons has even its best path wrong.
NGRAMS = {
    ("<s>",): (-99, -0.1), ("</s>",): (-0.6, 0), ("I",): (-0.4, -0.1), ("TIE",): (-0.9, -0.3), ("TOO",): (-0.7, -0.2),
    ("TWO",): (-0.8, 0.1), ("<s>", "I"): (-1.0, -0.2), ("<s>", "TWO"): (-0.3, -0.1), ("I", "TOO"): (-0.2, -0.4),
    ("TWO", "I"): (-1.2, -0.1), ("TOO", "</s>"): (-0.1, 0), ("<s>", "I", "TOO"): (-0.9, 0),
    ("I", "TOO", "I"): (-0.3, 0),
}  # fmt: skip


def saved(arcs, outputs):
    """What ``Fsa.as_dict`` gives for ``(source, destination, label, score)``."""
    rows = np.array([[*arc[:3], np.float32(arc[3]).view(np.int32)] for arc in arcs], np.int32)
    return {"arcs": torch.from_numpy(rows), "aux_labels": torch.tensor(outputs, dtype=torch.int32)}


def lexicon_transducer(has_marks, has_silence=True, is_inverted=False):
    loop = int(has_silence)
    exits = {loop: math.log1p(-SILENCE_PROBABILITY), 2: math.log(SILENCE_PROBABILITY)} if has_silence else {loop: 0}
    arcs = [(0, state, 0, 0, score) for state, score in exits.items()] + [(2, 1, TOKENS.index("SIL"), 0, 0)]
    arcs *= has_silence
    free = 3
    for word, spelling in LEXICON:
        *tokens, last = [TOKENS.index(token) for token in spelling.split() if has_marks or token[0] != "#"]
        state, output = loop, WORDS.index(word)
        for token in tokens:
            arcs.append((state, free, token, output, 0))
            state, output, free = free, 0, free + 1
        arcs += [(state, end, last, output, score) for end, score in exits.items()]
    arcs += [(loop, loop, TOKENS.index("#0"), WORDS.index("#0"), 0)] * has_marks + [(loop, free, -1, -1, 0)]
    arcs.sort(key=lambda arc: arc[0])
    return saved([(*arc[:2], arc[2 + is_inverted], arc[4]) for arc in arcs], [arc[3 - is_inverted] for arc in arcs])


def write_lang(folder, *, has_silence=True, has_hlg=False):
    """Write ``folder``, and the language model in ``../lm``. Only ``HLG.pt`` needs k2."""
    folder.mkdir(parents=True)
    (folder.parent / "lm").mkdir(exist_ok=True)
    for name, symbols in {"tokens.txt": TOKENS, "words.txt": WORDS}.items():
        (folder / name).write_text("".join(f"{symbol} {label}\n" for label, symbol in enumerate(symbols)))
    text = fst_text(NGRAMS, {word: label for label, word in enumerate(WORDS)})
    (folder.parent / "lm" / "G_3_gram.fst.txt").write_text(text)
    torch.save(lexicon_transducer(False, has_silence), folder / "L.pt")
    torch.save(lexicon_transducer(True, has_silence), folder / "L_disambig.pt")
    torch.save(lexicon_transducer(False, has_silence, is_inverted=True), folder / "Linv.pt")
    if has_hlg:
        torch.save(_hlg(lexicon_transducer(True, has_silence), text).as_dict(), folder / "HLG.pt")
    return folder


def _hlg(lexicon, text):
    import k2

    model = k2.arc_sort(k2.Fsa.from_openfst(text, acceptor=False))
    marked = k2.determinize(k2.connect(k2.compose(k2.Fsa.from_dict(lexicon), model)))
    rows = marked.as_dict()["arcs"].clone()
    rows[:, 2] *= rows[:, 2] < TOKENS.index("#0")
    spelled = k2.arc_sort(k2.connect(k2.remove_epsilon(k2.Fsa(rows, aux_labels=marked.aux_labels))))
    return k2.arc_sort(k2.connect(k2.compose(k2.ctc_topo(TOKENS.index("UW")), spelled, inner_labels="tokens")))


def readings(tokens, has_silence=True):
    """Each way to read token ids as words, with the score that L gives it."""
    starts = [(tokens, math.log1p(-SILENCE_PROBABILITY) if has_silence else 0.0)]
    if has_silence and tokens[:1] == (TOKENS.index("SIL"),):
        starts.append((tokens[1:], math.log(SILENCE_PROBABILITY)))
    for rest, score in starts:
        if not rest:
            yield (), score
        for word, spelling in LEXICON:
            ids = tuple(TOKENS.index(token) for token in spelling.split() if token[0] != "#")
            if rest[: len(ids)] == ids:
                yield from (((word, *words), score + more) for words, more in readings(rest[len(ids) :], has_silence))


def enumerated(log_probs, has_silence=True):
    """``{(tokens, words): log weight}`` for one utterance, summed over all alignments."""
    acoustic = defaultdict(float)
    probabilities = log_probs.double().exp().tolist()
    for path in product(range(log_probs.shape[1]), repeat=len(log_probs)):
        acoustic[spell(path)] += math.prod(frame[label] for frame, label in zip(probabilities, path, strict=True))
    return {
        (tokens, words): math.log(probability) + score + backed_off(NGRAMS, words)
        for tokens, probability in acoustic.items()
        for words, score in readings(tokens, has_silence)
    }
