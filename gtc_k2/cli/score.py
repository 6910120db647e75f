"""The command that counts errors."""

import json
import logging
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import category, east_asian_width

import click

from gtc_k2.cli.common import NEW_FILE, SOURCE, Command, json_option
from gtc_k2.files import check_outputs, write_text
from gtc_k2.text.words import is_unspaced, normalize

if TYPE_CHECKING:
    from gtc_k2.scoring.error_rates import ErrorCounts

logger = logging.getLogger(__name__)

_WORDS = "words"
_MIXED_UNITS = "words and characters"
_NUMERAL = re.compile(r"\b\d+\b")
_CASE_POINTS = 1.0  # of WER; a smaller effect of letter case is not mentioned


@click.command(cls=Command)
@click.option("--reference", required=True, type=SOURCE, help="A manifest, Kaldi text, trn, STM, CTM or subtitles.")
@click.option("--hypothesis", "hypotheses", required=True, multiple=True, type=SOURCE, help="Give two to compare them.")
@click.option("--alignments", type=NEW_FILE, help="Write each utterance's aligned words here.")
@click.option("--ignore-case", is_flag=True, help="As sclite does by default.")
@click.option("--optional-words", is_flag=True, help="As sclite's -D: a (word) may be left out.")
@click.option("--normalize", "spoken", is_flag=True, help='Compare spoken forms: "$5." matches "five dollars".')
@click.option("--language", help="The language of --normalize, such as de.  [default: en]")
@json_option
def score(
    reference: Path,
    hypotheses: list[Path],
    alignments: Path | None,
    ignore_case: bool,
    optional_words: bool,
    spoken: bool,
    language: str | None,
    as_json: bool,
) -> None:
    """Print the word and character error rates, with 95% intervals.

    \b
    gtc-k2 score --reference test.jsonl.gz --hypothesis old.txt --hypothesis new.txt
    """
    from gtc_k2.scoring.error_rates import compare_systems, count_errors, word_alignments
    from gtc_k2.scoring.scored_units import has_parenthesised_word
    from gtc_k2.text.spoken.languages import ENGLISH, language_code

    check_outputs([alignments], [reference, *hypotheses])
    if len(hypotheses) > 2:
        raise ValueError("give one --hypothesis to score, or two to compare")
    if language and not spoken:
        raise ValueError("--language is the language of --normalize; give both")
    options: dict[str, Any] = {"optional_words": optional_words, "normalize": spoken}
    options["language"] = language_code(language or ENGLISH)
    references, systems = _read(reference, hypotheses, ignore_case and not spoken)  # capitals mark acronyms
    if not optional_words and any(map(has_parenthesised_word, references.values())):
        logger.info("words in parentheses count as they are typed, as in sclite; --optional-words makes them optional")
    unit = _MIXED_UNITS if any(map(is_unspaced, references.values())) else _WORDS
    if not spoken and any(_has_digits(texts) != _has_digits(references) for texts in systems):
        logger.warning("only one side writes numbers in digits; --normalize compares their spoken forms")
    word_errors = []
    reports = []
    for path, texts in zip(hypotheses, systems, strict=True):
        try:
            words = count_errors(references, texts, **options)
            characters = count_errors(references, texts, characters=True, **options)
        except ValueError as error:
            raise ValueError(f"{path} against {reference}: {error}") from None
        if not (ignore_case or spoken):
            _mention_letter_case(path, references, texts, words.rate, optional_words)
        word_errors.append(words)
        rates = {"wer": _rate(words, unit), "cer": _rate(characters, "characters")}
        reports.append({"hypothesis": str(path), "missing": words.missing, **rates})
    comparison = asdict(compare_systems(*word_errors)) if len(word_errors) == 2 else None
    if alignments:
        aligned = [word_alignments(references, texts, **options) for texts in systems]
        write_text(alignments, "".join(_alignment_text(name, pairs[name]) for name in references for pairs in aligned))
    click.echo(json.dumps({"systems": reports, "comparison": comparison}) if as_json else _as_text(reports, comparison))


def _read(reference: Path, hypotheses: list[Path], ignore_case: bool) -> tuple[dict[str, str], list[dict[str, str]]]:
    """The references and each system's hypotheses, under the same names."""
    from gtc_k2.data.transcripts.files import read_transcripts
    from gtc_k2.data.transcripts.pairing import paired

    transcripts = read_transcripts(reference)
    references, systems = zip(
        *(paired(transcripts, read_transcripts(path, hypotheses=True)) for path in hypotheses), strict=True
    )
    if references[0] != references[-1]:
        raise ValueError(
            f"{hypotheses[0]} and {hypotheses[1]} divide {reference} into different utterances, so they cannot be "
            "compared; give both in one format, or score each alone"
        )
    if ignore_case:
        return _case_folded(references[0]), [*map(_case_folded, systems)]
    return references[0], list(systems)


def _has_digits(texts: dict[str, str]) -> bool:
    return any(map(_NUMERAL.search, texts.values()))


def _case_folded(texts: dict[str, str]) -> dict[str, str]:
    return {name: normalize(text).casefold() for name, text in texts.items()}


def _mention_letter_case(
    path: Path, references: dict[str, str], hypotheses: dict[str, str], rate: float, optional_words: bool
) -> None:
    """Warn if letter case accounts for much of the WER ``rate``."""
    from gtc_k2.scoring.error_rates import count_errors

    texts = "".join([*references.values(), *hypotheses.values()])
    if texts in (texts.lower(), texts.upper()):
        return
    folded = count_errors(_case_folded(references), _case_folded(hypotheses), optional_words=optional_words)
    if rate - folded.rate >= _CASE_POINTS:
        logger.warning(
            "%s and the reference differ in letter case; with --ignore-case, the WER is %.2f%%", path, folded.rate
        )


def _rate(counts: "ErrorCounts", unit: str) -> dict[str, Any]:
    return {"rate": counts.rate, "interval": counts.interval(), **counts.summary(), "unit": unit}


def _as_text(reports: list[dict[str, Any]], comparison: dict[str, Any] | None) -> str:
    lines = []
    for report in reports:
        lines.append(report["hypothesis"])
        for name in ["wer", "cer"]:
            form = "  {0} {rate:.2f}% ({interval[0]:.2f} to {interval[1]:.2f}) of {length} {unit}: "
            form += "{substitutions} substitutions, {insertions} insertions, {deletions} deletions"
            lines.append(form.format(name.upper(), **report[name]))
        if missing := report["missing"]:
            lines.append(f"  {len(missing)} utterances have no hypothesis and count as deleted, such as {missing[0]}")
    if reports[0]["wer"]["unit"] == _MIXED_UNITS:
        lines.append("Scripts without spaces count by character, so the WER is the mixed error rate")
    if comparison:
        form = "The second WER differs by {difference:+.2f} ({interval[0]:+.2f} to {interval[1]:+.2f}), "
        lines.append((form + "and is lower in {probability_of_improvement:.1%} of the resamples").format(**comparison))
    return "\n".join(lines)


def _alignment_text(name: str, pairs: list[tuple[str, str]]) -> str:
    """An utterance's aligned words in columns, with a letter under each error."""
    from gtc_k2.scoring.scored_units import OptionalUnit

    def column(reference: str, hypothesis: str) -> list[str]:
        words = [f"({word})" if isinstance(word, OptionalUnit) else word or "*" for word in (reference, hypothesis)]
        if reference and hypothesis:
            letter = "" if reference == hypothesis else "S"
        elif isinstance(reference or hypothesis, OptionalUnit):
            letter = ""
        else:
            letter = "D" if reference else "I"
        width = max(map(_width, words))
        return [cell + " " * (width - _width(cell)) for cell in [*words, letter]]

    rows = zip(["REF", "HYP", "   "], *(column(*pair) for pair in pairs), strict=True)
    return f"{name}\n" + "".join(" ".join(row).rstrip() + "\n" for row in rows) + "\n"


def _width(text: str) -> int:
    """The columns that ``text`` takes in a terminal."""
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in text if category(letter) != "Mn")
