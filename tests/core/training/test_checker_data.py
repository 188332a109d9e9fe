"""The model-written frames and templates that the shipped checker is trained on."""

from random import Random

from checker_data import quantities, templated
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
