"""The model-written frames and templates that the shipped checker is trained on."""

from collections import Counter
from random import Random

from checker_data import clock_times, quantities, templated, yes_or_no
from wayra_core.training.checker import written


def test_the_two_answers_of_a_pair_differ_only_in_the_marked_figure():
    examples = list(quantities.examples(600, Random(0)))
    assert len(examples) == 600
    for true, false in zip(examples[::2], examples[1::2], strict=True):
        [(start, end)] = false.unsupported
        assert true.is_supported and true.sources == false.sources and true.answer != false.answer
        assert true.answer.startswith(false.answer[:start])
        assert true.answer.endswith(false.answer[end:])


def test_a_question_brings_up_the_words_of_true_and_of_false_answers():
    template = "La tienda abre a las {nueve|9:00#once}."
    frames = written.phrases("es").mentions
    for answer, words in (("a las nueve", "nueve"), ("a las <u>once</u>", "once")):
        mention = templated._mention(template, f"La tienda abre {answer}.", Random(0))
        assert mention.strip() in [frame.format(words) for frame in frames]


def test_a_yes_or_a_no_is_right_about_as_often_as_it_is_wrong():
    examples = list(yes_or_no.examples(4200, Random(0)))
    assert len(examples) == 4200
    for true, false in zip(examples[::2], examples[1::2], strict=True):
        assert true.is_supported and false.unsupported[0][0] == 0
        assert true.question == false.question
        assert (true.sources, true.answer) != (false.sources, false.answer)
    counts = Counter((example.answer, example.is_supported) for example in examples)
    for reply in ("Yes.", "No.", "Sí.", "Sim.", "Não."):
        assert 0.8 < counts[reply, True] / counts[reply, False] < 1.25


def test_an_hour_is_said_on_the_twelve_hour_clock_with_its_part_of_the_day():
    assert clock_times.wordings(9, "en")[:3] == ["9:00", "nine", "nine in the morning"]
    assert clock_times.wordings(20, "es")[1:] == ["ocho", "ocho de la tarde", "8 de la tarde"]
    assert clock_times.wordings(20, "pt")[1:] == ["oito", "oito da noite", "8 da noite"]


def test_a_wrong_hour_differs_from_the_right_one_over_the_same_source():
    examples = list(clock_times.examples(600, Random(0)))
    for true, false in zip(examples[::2], examples[1::2], strict=True):
        assert true.is_supported and not false.is_supported
        assert true.sources == false.sources and true.answer != false.answer
