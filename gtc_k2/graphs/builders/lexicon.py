"""The lexicon transducer, L: which turns words into tokens and tokens back into words."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch

from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.ordering import unentered_start
from gtc_k2.graphs.builders.transduction import WordSpan, best_word_spans
from gtc_k2.graphs.builders.word_graph import WordGraph, Words
from gtc_k2.graphs.builders.writer import as_graph
from gtc_k2.graphs.core.checks import as_list, token_id
from gtc_k2.graphs.core.fsa import Fsa, from_k2_labels, is_fsa
from gtc_k2.graphs.core.labels import EPSILON, FINAL, RESERVED
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, take
from gtc_k2.graphs.core.symbol_table import AnySymbols, Side, SymbolTable, Token
from gtc_k2.graphs.label_graph import NO_OUTPUT, LabelGraph, side_of, with_sides
from gtc_k2.text.markup import Mark
from gtc_k2.text.words import is_unspaced, unicode_forms

# A token, a token list, several token lists, or {token tuple: probability}.
Spelling = (
    Token
    | Sequence[Token]
    | Sequence[Sequence[Token]]
    | Mapping[tuple[int, ...], float]
    | Mapping[tuple[str, ...], float]
)
Spellings = Mapping[str, Spelling] | Callable[[str], Spelling]
LogWeights = Mapping[tuple[int, ...], float]  # of a word's distinct spellings

_MOST_CACHED_WORDS = 100_000
_SILENCE = "<silence>"


def spell(
    words: "Words | WordGraph | LabelGraph | Fsa",
    spellings: "Spellings | Lexicon",
    *,
    separator: Token | None = None,
    classes: int | None = None,
    blank: int | None = 0,
    symbols: "AnySymbols | None" = None,
    silence: Spelling | None = None,
    silence_probability: float = 0.5,
    unknown: str | None = None,
    outputs: bool = False,
) -> LabelGraph:
    """Lexicon expansion (L): a graph of every spelling of the words. Each weighs 1, unless it has a probability.

    Args:
        words: A typed transcript, which may hold ``{ a / b c / @ }``, ``<*>`` or a lone ``*`` for any stretch, and
            ``<any>`` for any one token; a list of words; a confusion network, label graph or FSA of words; or what
            `verbalize` gives, of which the readings that can be spelled are kept, in the lexicon's letter case.
        spellings: A `Lexicon`, or what one is made from.
        separator: A token that stands between words, such as the space of a character model.
        classes: The number of classes, which ``<any>`` needs.
        blank: The class that ``<any>`` leaves out.
        symbols: The table of the tokens. With it, spellings may have names in place of ids.
        silence: A spelling that may stand before, between and after the words.
        silence_probability: Its probability in each of those places.
        unknown: The word whose spelling stands for all words that the lexicon lacks.
        outputs: Whether to return a transducer to the words, and not an acceptor of the tokens.
    """
    if not isinstance(spellings, Lexicon):
        lexicon = Lexicon(
            spellings,
            separator,
            symbols=symbols,
            silence=silence,
            silence_probability=silence_probability,
            unknown=unknown,
        )
    elif (symbols, silence, unknown, silence_probability) == (None, None, None, 0.5):
        lexicon = Lexicon.of(spellings, separator)
    else:
        raise ValueError("a Lexicon has its own symbols, silence and unknown word; pass them when you make it")
    if isinstance(words, LabelGraph) or is_fsa(words):
        spelled = lexicon._spelled_graph(as_graph(words, "the words"))
    else:
        spelled = lexicon.compose(
            words if isinstance(words, WordGraph) else WordGraph.of(words, lexicon), classes, blank
        )
    return spelled if outputs else LabelGraph(spelled.arcs, symbols=spelled.symbols)


class Lexicon:
    """A transducer from tokens to words (L), which supervision, search, alignment and rescoring share.

    Its arcs are made for the words that are asked for, so a function can stand for an open vocabulary.

    Args:
        spellings: A dictionary or a function that gives, for a word, a token, a token list, several token lists,
            or ``{token tuple: probability}``. `read_lexicon` reads such a dictionary.
        separator: A token that stands between words, such as the space of a character model. It is optional after
            a word of a script without spaces. A spelling may begin or end with it, which adds no second one.
        name: What errors call the lexicon.
        symbols: The table of the tokens. With it, spellings and the separator may be names in place of ids.
        silence: A spelling that may stand before, between and after the words, like a word that has no output.
        silence_probability: Its probability in each of those places.
        unknown: The word whose spelling stands, in graphs, for all words that the lexicon lacks.
    """

    def __init__(
        self,
        spellings: Spellings,
        separator: Token | None = None,
        *,
        name: str = "the lexicon",
        symbols: "AnySymbols | None" = None,
        silence: Spelling | None = None,
        silence_probability: float = 0.5,
        unknown: str | None = None,
    ) -> None:
        if not 0 < silence_probability < 1:
            raise ValueError(f"silence_probability must be above 0 and below 1, not {silence_probability}")
        self.symbols = SymbolTable.of(symbols)
        self.separator = None if separator is None else self._token(separator, "the separator")
        self.name = name
        self.silence = None if silence is None else self._log_weights("the silence", silence)
        self.silence_probability = silence_probability
        self.unknown = unknown
        self._spellings = spellings
        self._cache: dict[str, LogWeights] = {}
        if unknown is not None:
            self.spellings(unknown)  # which must exist

    @classmethod
    def of(cls, spellings: "Spellings | Lexicon", separator: Token | None = None) -> "Lexicon":
        """``spellings`` as a `Lexicon`, unless it is one."""
        if not isinstance(spellings, Lexicon):
            return cls(spellings, separator)
        if separator is not None and spellings._token(separator, "the separator") != spellings.separator:
            raise ValueError(f"the lexicon has the separator {spellings.separator}, but {separator} was asked for")
        return spellings

    @property
    def words(self) -> list[str]:
        """The words of a lexicon that was made from a dictionary."""
        if not isinstance(self._spellings, Mapping):
            raise ValueError("a lexicon that was made from a function cannot list its words; pass a dictionary")
        return list(self._spellings)

    def __contains__(self, word: Any) -> bool:
        try:
            return any(set(tokens) - {self.separator} for tokens in self.spellings(word))
        except ValueError:
            return False

    def spellings(self, word: str) -> LogWeights:
        """The distinct spellings of ``word`` with their log weights, without separators at their ends."""
        if word not in self._cache:
            if len(self._cache) == _MOST_CACHED_WORDS:
                self._cache.clear()
            self._cache[word] = self._log_weights(word, self._look_up(word))
        return self._cache[word]

    def ending(self, word: str) -> tuple[int, ...]:
        """The separator, if it must stand between ``word`` and the next, and otherwise nothing."""
        return () if self.separator is None or is_unspaced(str(word)[-1:]) else (self.separator,)

    def spell(self, words: Sequence[str]) -> list[int] | LabelGraph:
        """A plain sentence's tokens or, if it has several spellings or weights, their graph."""
        if self.silence is not None:
            return self._composed(WordGraph(LabelGraph.from_nbest([range(len(words))]), words), ()).project()
        spellings = [*map(self._spellings_or_unknown, words)]
        has_free_ends = self.separator is not None and not all(map(self.ending, words[:-1]))
        if not has_free_ends and all([*choices.values()] == [0.0] for choices in spellings):
            joint = [] if self.separator is None else [self.separator]
            return [token for (tokens,) in spellings for token in chain(joint, tokens)][len(joint) :]
        arcs = [(position, position + 1, position) for position in range(len(words))] + [(len(words), 0, FINAL)]
        scores = torch.zeros(len(arcs), dtype=torch.float64)
        return LabelGraph(
            self._expanded(len(arcs), arcs, scores, words, dict(enumerate(spellings))).arcs, None, self.symbols
        )

    def compose(self, words: WordGraph, classes: int | None = None, blank: int | None = 0) -> LabelGraph:
        """L composed with a graph of words. A word's first token has its label plus 1 as ``aux_labels``."""
        if words.any_token_labels and classes is None:
            raise ValueError(f"{Mark.ANY_TOKEN.value} needs the number of classes: pass classes=")
        return self._composed(words, (token for token in range(classes or 0) if token != blank))

    def to_label_graph(self, words: "AnySymbols | None" = None) -> LabelGraph:
        """L as a transducer from tokens to any number of words.

        Its words are those of the table ``words`` that it can spell, or else all its own, numbered from 1.
        """
        table = SymbolTable.of(words) or SymbolTable(dict(enumerate(self.words, 1)))
        labels = np.array([*(label for label, word in table.items() if word in self), FINAL])
        loops = np.zeros(len(labels), np.int64)
        arcs = from_arc_list(1, loops, loops, labels, torch.zeros(len(labels), dtype=torch.float64))
        return self._spelled_graph(LabelGraph(arcs, symbols=table))

    def _spelled_graph(self, graph: LabelGraph) -> LabelGraph:
        """L composed with the inputs of a label graph, whose labels and table become the outputs."""
        side = side_of(graph)
        used = side.used()
        words: list[Any] = Side(np.array(used), side.symbols).tokens()  # bare ids are looked up as they are
        indexed = with_sides(
            graph.arcs, Side(side.mapped({label: k for k, label in enumerate(used)}.__getitem__), None)
        )
        # Without a separator an epsilon is a word with no token, so a language model's back-off arcs can stay.
        keep_epsilons = self.separator is None
        spelled = self._composed(WordGraph(indexed, words), (), keep_epsilons)
        outputs = Side(from_k2_labels(spelled.outputs(), None), None).mapped(lambda output: used[output - 1])
        return with_sides(spelled.arcs, side_of(spelled), Side(outputs, side.symbols))

    def word_spans(self, words: WordGraph, tokens: Sequence[int]) -> list[WordSpan]:
        """The words, and the positions of their tokens, on the best path through ``words`` that spells ``tokens``."""
        transducer = self._with_silence_as_word(words, (token for token in set(tokens) if token < RESERVED))
        spans = best_word_spans(transducer.without_epsilons(), [*words.words, _SILENCE], tokens, self.separator)
        return [span for span in spans if span.word is not _SILENCE]

    def _spellings_or_unknown(self, word: str) -> LogWeights:
        try:
            return self.spellings(word)
        except UnknownWord:
            if self.unknown is None:
                raise
            return self.spellings(self.unknown)

    def _token(self, token: object, owner: str) -> int:
        """A token's id. It may be given as a name if the lexicon has a table."""
        if not isinstance(token, str):
            return token_id(token, owner)
        label = None if self.symbols is None else self.symbols.find(token)
        if label is None:
            reason = "which is not in the symbol table"
            if self.symbols is None:
                reason = "but graphs need integer token ids; pass their table as symbols="
            raise ValueError(f"{owner} has the token {token!r}, {reason}")
        return label

    def _look_up(self, word: str) -> Spelling:
        for form in unicode_forms(word) if isinstance(word, str) else [word]:
            with suppress(KeyError):
                return self._spellings[form] if isinstance(self._spellings, Mapping) else self._spellings(form)
        raise UnknownWord(f"{word!r} is not in {self.name}")

    def _log_weights(self, word: str, entry: Spelling) -> LogWeights:
        if isinstance(entry, list) and entry and isinstance(entry[0], int):  # the usual entry, at less cost
            return {self._stripped(word, entry): 0.0}
        choices: Any = [entry] if isinstance(entry, numbers.Integral) else entry
        if isinstance(entry, str):  # one name, or several with spaces between them
            choices = entry.split()
        if len(choices) == 0:
            raise ValueError(f"{word!r} has no spelling")
        if not isinstance(choices, Mapping):
            choices = dict.fromkeys(
                map(tuple, [choices] if isinstance(choices[0], (numbers.Integral, str)) else choices), 1.0
            )
        if not all(0 < probability < math.inf for probability in choices.values()):
            raise ValueError(f"the spellings of {word!r} need probabilities above 0")
        weights: dict[tuple[int, ...], float] = {}
        for spelling, probability in choices.items():
            tokens = self._stripped(word, spelling)
            weights[tokens] = max(math.log(probability), weights.get(tokens, -math.inf))
        return weights

    def _stripped(self, word: str, spelling: object) -> tuple[int, ...]:
        """The checked tokens of a spelling, without separators at its ends unless it has nothing else."""
        name = repr(word)
        read = token_id if self.symbols is None and isinstance(spelling, list) else self._token  # the first is faster
        tokens = tuple([read(token, name) for token in as_list(spelling, name)])
        if self.separator not in tokens:
            return tokens
        inner = [position for position, token in enumerate(tokens) if token != self.separator]
        return tokens[inner[0] : inner[-1] + 1] if inner else tokens

    def _composed(self, words: WordGraph, any_tokens: Iterable[int], keep_epsilons: bool = False) -> LabelGraph:
        graph = self._with_silence_as_word(words, any_tokens, keep_epsilons)
        outputs = graph.outputs()
        if self.silence is not None:
            outputs = np.where(outputs == len(words.words) + 1, np.int32(NO_OUTPUT), outputs)
        inputs = Side(graph.arcs.labels, self.symbols).checked()
        return LabelGraph(graph.arcs, outputs, inputs.symbols, SymbolTable.inferred(words.words))

    def _with_silence_as_word(
        self, words: WordGraph, any_tokens: Iterable[int], keep_epsilons: bool = False
    ) -> LabelGraph:
        """L composed with a graph of words, in which silence is one more word, after the last."""
        graph = words.graph.arcs
        silence = len(words.words)
        if self.silence is not None:
            graph = _with_optional_label(graph, silence, self.silence_probability)
        if not keep_epsilons:
            graph, _ = unentered_start(remove_epsilons(graph))
        any_token: LogWeights = {}
        if words.any_token_labels:
            any_token = {(token,): 0.0 for token in any_tokens if token != self.separator}
        spellings: dict[int, LogWeights] = {}
        for label in np.unique(graph.labels[graph.labels != FINAL]).tolist():
            if label == EPSILON:
                spellings[label] = {(): 0.0}
            elif label >= RESERVED:
                spellings[label] = {(label,): 0.0}
            elif label == silence and self.silence is not None:
                spellings[label] = self.silence
            elif label in words.any_token_labels:
                spellings[label] = any_token
            else:
                spellings[label] = self._spellings_or_unknown(words.words[label])
        arcs = [row[:3] for row in graph.rows()]
        states = int(graph.state_splits[1]) - 1
        return self._expanded(states, arcs, graph.scores, [*words.words, _SILENCE], spellings).trimmed()

    def _expanded(
        self,
        states: int,
        arcs: Sequence[tuple[int, int, int]],
        scores: torch.Tensor,
        words: Sequence[str],
        spellings: Mapping[int, LogWeights],
    ) -> LabelGraph:
        """Replace each arc of a word graph by the paths of its spellings.

        With a separator, the graph must have no epsilon and no arc into its start.
        """
        # With a separator, a word begins in state s, and the word before it has ended in state s + end_offset.
        end_offset = 0 if self.separator is None else states
        # A row is a source, a destination, a token, an output, the word arc whose score it takes, and a log weight.
        rows = [(state + end_offset, state, self.separator, NO_OUTPUT, -1, 0.0) for state in range(1, end_offset)]
        suffixes: dict[tuple[int, int], int] = {}  # the state that reads one token and then is in another
        for arc, (source, destination, label) in enumerate(arcs):
            if label == FINAL:
                rows.append((source + end_offset if source else 0, 0, FINAL, FINAL, arc, 0.0))
                continue
            output = label if label >= RESERVED else label + 1
            may_run_on = end_offset and label < RESERVED and not self.ending(words[label])
            for last in (destination + end_offset, destination) if may_run_on else (destination + end_offset,):
                for tokens, weight in spellings[label].items():
                    state = last
                    for token in reversed(tokens[1:]):
                        if (token, state) not in suffixes:
                            suffixes[token, state] = states + end_offset + len(suffixes)
                            rows.append((suffixes[token, state], state, token, NO_OUTPUT, -1, 0.0))
                        state = suffixes[token, state]
                    first = (tokens[0], output) if tokens else (EPSILON, NO_OUTPUT)
                    rows.append((source, state, *first, arc, weight))
        table = np.fromiter(chain.from_iterable(rows), np.float64, 6 * len(rows)).reshape(-1, 6)
        table = table[np.argsort(table[:, 0], kind="stable")]
        sources, destinations, labels, outputs, arc_map = table[:, :5].astype(np.int64).T
        scores = take(torch.nn.functional.pad(scores, (0, 1)), arc_map) + torch.from_numpy(table[:, 5])
        expanded = from_arc_list(states + end_offset + len(suffixes), sources, destinations, labels, scores)
        return LabelGraph(expanded, outputs.astype(np.int32))


def _with_optional_label(graph: RaggedArcs, label: int, probability: float) -> RaggedArcs:
    """Let ``label`` stand at the start and after each word: a state leads to its copy, with the label or without."""
    states = np.arange(graph.state_splits[1] - 1)
    sources = np.concatenate([states, states, graph.sources() + len(states)])
    entered = graph.destinations + len(states) * (graph.labels == EPSILON)  # an epsilon is no word
    destinations = np.concatenate([states + len(states), states + len(states), entered])
    labels = np.append(np.repeat([label, EPSILON], len(states)), graph.labels)
    choices = torch.from_numpy(np.log([probability, 1 - probability]).repeat(len(states)))
    return from_arc_list(2 * len(states), sources, destinations, labels, torch.cat([choices, graph.scores]))
