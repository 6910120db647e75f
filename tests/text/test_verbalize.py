"""The readings that `verbalize` gives, against what speakers say."""

import itertools
import math
import random
import time

import pytest
from num2words import CONVERTER_CLASSES, num2words

import gtc_k2 as gtc
from gtc_k2.text.spoken.forms import MAX_READINGS


def sentences(text, language="en"):
    """Every reading of a short text, the likeliest first."""
    choices = itertools.product(*(readings for _, readings in gtc.verbalize(text, language)))
    return [" ".join(" ".join(words).split()) for words in choices]


# The text, and readings that it must have. The first is the likeliest, unless it is empty.
ENGLISH = """
Enter 2981. -> |enter two nine eight one|enter twenty nine eighty one|enter two thousand nine hundred and eighty one
105 -> one hundred five|a hundred and five|one oh five
1,500 -> fifteen hundred|one thousand five hundred
2,500,000 -> two million five hundred thousand|two point five million|two and a half million
1984 2005 -> nineteen eighty four two thousand five|nineteen eighty four twenty oh five
the 21st, 103rd -> the twenty first one hundred third
0.05 -> zero point zero five|point oh five
-3.50 -> |minus three point five|negative three and a half|minus three point five zero
$5 -> five dollars|five bucks
$1 -> one dollar|a dollar
$1.05 -> |one dollar and five cents|a dollar oh five|one oh five
£0.20 -> twenty pence|twenty p
$1.5 million -> |one point five million dollars|one and a half million|one point five million dollar
$5B €3bn -> |five billion dollars three billion euros
USD 2 billion -> |two billion u s dollars|u s d two billion
5 € -> five euros
12.5% -> twelve point five percent|twelve and a half percent
5% to 6% -> five percent to six percent|five to six percent
10-15% -> ten to fifteen percent
$5\u20136 million -> |five to six million dollars
2019-20 -> twenty nineteen to twenty
3:05 p.m. -> three oh five p m|five past three p m
15:00 9am -> |three o'clock nine a m|fifteen hundred nine a m
11:45 -> eleven forty five|quarter to twelve
Jan. 5, 2021 -> january fifth twenty twenty one|january the fifth two thousand and twenty one
4 July -> the fourth of july|four july
3/4/2020 -> march fourth twenty twenty|the third of april twenty twenty
2020-12-31 -> december thirty first twenty twenty
2/3 24/7 -> two thirds twenty four seven
1 1/2 2¾ -> |one and a half two and three quarters
1 kg 5km 20°C -> one kilogram five kilometers twenty degrees celsius
(555) 010-0199 -> |five five five oh one oh oh one nine nine
1-800-555-0100 -> |one eight hundred five five five zero one zero zero
007 -> zero zero seven|double oh seven
Q3 FY2021 -> q three f y twenty twenty one|third quarter fiscal twenty twenty one
COVID-19 10-K 401(k) -> covid nineteen ten k four oh one k
1990s '80s -> nineteen nineties eighties
a 30-year 2x gain -> a thirty year two times gain
U.S. GDP, AI and NASA -> u s g d p a i and nasa
R&D CEOs -> r and d c e os
Dr. Lee vs. Mr. Wu, e.g. -> doctor lee versus mister wu for example|doctor lee versus mister wu e g
No. 5, #1, <2% -> number five number one less than two percent
Henry VIII -> |henry the eighth
ann@example.com -> ann at example dot com
\u201cIt\u2019s well-known\u2014isn't it?\u201d \u2026 \u2018Yes.\u2019 -> it's well known isn't it yes
[Music] ♪ e-mail <unk> -> e mail <unk>|email <unk>
"""


@pytest.mark.parametrize(("text", "expected"), [line.split(" -> ") for line in ENGLISH.strip().splitlines()])
def test_english(text, expected):
    first, *others = expected.split("|")
    readings = sentences(text)
    assert set(others) <= set(readings)
    assert first in ("", readings[0])


@pytest.mark.parametrize(
    ("text", "only"),
    [("GIVE IT TO US", "give it to us"), ("No. I am in", "no i am in"), ("In May, 5 came", "in may five came")],
)
def test_context_that_changes_nothing(text, only):
    assert sentences(text) == [only]


@pytest.mark.parametrize(
    ("language", "text", "reading"),
    [
        ("de", "1.234,5 €", "eintausendzweihundertvierunddreißig komma fünf euro"),
        ("German", "Am 3. Mai 1984", "am dritten mai neunzehnhundertvierundachtzig"),
        ("fra", "10\u202f000 le 1er, 3,14 %", "dix mille le premier trois virgule quatorze pour cent"),
        ("es", "La 2.ª, ¿21?", "la segunda veintiuno"),
        ("pt-BR", "-16", "menos dezesseis"),
        ("ru", "5-й", "пятый"),
        ("ja", "約1,500.5円。", "約 千五百点五 円"),
        ("en-GB", "1,500.5", "one thousand five hundred point five"),
    ],
)
def test_other_languages(language, text, reading):
    assert reading in sentences(text, language)


@pytest.mark.parametrize("language", CONVERTER_CLASSES)
def test_each_language_has_num2words_cardinals(language):
    def letters(text):
        return "".join(filter(str.isalnum, text.lower()))

    assert letters(num2words(47, lang=language)) in map(letters, sentences("47", language))
    for written, readings in gtc.verbalize("-3,5 2.75 3. 9" + "8" * 14, language):
        assert sum(readings.values()) == pytest.approx(1), written


def test_an_unknown_language_is_named():
    with pytest.raises(ValueError, match=r"'xx'; the languages are .* de, en,"):
        gtc.verbalize("5", "xx")


@pytest.mark.parametrize("language", ["en", "de"])
def test_any_word_has_a_distribution_over_plain_words(language):
    rng = random.Random(0)
    parts = [*"0159$€%.,:-/'()+#&°½²kMsxQé", "00", "12", "2020", "st", "pm", "USD", "May", "million", " ", " "]
    for _ in range(1500):
        text = "".join(rng.choices(parts, k=rng.randint(1, 7)))
        forms = gtc.verbalize(text, language)
        assert " ".join(written for written, _ in forms).split() == text.split()
        for _, readings in forms:
            assert math.isclose(sum(readings.values()), 1), text
            assert [*readings.values()] == sorted(readings.values(), reverse=True)
            assert len(readings) <= MAX_READINGS
            for words in readings:
                assert words == " ".join(words.lower().split()), text
                assert language != "en" or not words or words.replace("'", "").replace(" ", "").isalpha(), text


@pytest.mark.parametrize("unit", ["90", "1,000,", "10-", "A1", "1.", "$1."])
def test_a_huge_word_costs_linear_time(unit):
    start = time.process_time()
    ((_, readings),) = gtc.verbalize(unit * 2500)
    assert 1 <= len(readings) <= MAX_READINGS
    assert time.process_time() - start < 4


def test_changing_a_result_changes_no_later_one():
    gtc.verbalize("$5")[0][1].clear()
    assert "five dollars" in gtc.verbalize("$5")[0][1]
