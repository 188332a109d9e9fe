"""What is left unchecked, and that nothing hides beside it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.sources import Sources

FACT = "It opened in 1952."


def make_case(answer, sources=(FACT,), question="", claims=""):
    return Case(answer, Sources(json.dumps(sources)), question, claims)


def hypotheses(*args, **kwargs):
    return [claim.hypothesis for claim in make_case(*args, **kwargs).claims]


@pytest.mark.parametrize(
    "aside",
    [
        "Good morning!",
        "¡Buenos días!",
        "Bom dia, Maria!",
        "Hi Maria, thanks for reaching out!",
        "I apologize for the confusion.",
        "I'm sorry to hear that.",
        "I'm here to help if you need anything else.",
        "Best regards,\nSupport Team",
        "¡Saludos!",
        "Qualquer dúvida, estou à disposição.",
        "If you have any other questions, please let me know.",
        "Si necesitas algo más, no dudes en preguntar.",
        "The provided context doesn't have information about the founder.",
        "Unfortunately, it is not possible to determine the founder from the passages.",
        "The documents do not mention the founder, the cost, or the size.",
        "Passages 1, 2 and 3 do not say who founded it.",
        "The founder is not mentioned.",
        "No dispongo de información sobre el fundador.",
        "No se menciona quién la fundó.",
        "Não foi possível encontrar essa informação.",
        "Would you like the prices, or the hours?",
        "Sources:\n- Aldea Town History\n- Annual Report of the Library (2020)",
        "Source: history.pdf, p. 3; www.aldea.org/h.",
    ],
)
def test_an_aside(aside):
    assert hypotheses(f"{FACT}\n\n{aside}") == [FACT]


@pytest.mark.parametrize(
    ("answer", "left"),
    [
        ("It opened in 1961, I don't know who founded it.", "It opened in 1961"),
        ("Although it burned down, the documents do not say when.", "it burned down"),
        ("The documents do not give a date, so it opened in 1961.", "it opened in 1961."),
        ("Though not stated in the passages, Napoleon founded it.", "Napoleon founded it."),
        ("No puedo confirmarlo, la biblioteca cerró.", "la biblioteca cerró."),
        ("A biblioteca fechou, não sei quem a fundou.", "A biblioteca fechou"),
        ("Thank you for your patience, your order has shipped.", "your order has shipped."),
        ("Gracias por esperar, su reembolso fue aprobado.", "su reembolso fue aprobado."),
        ("The plan has support, would you like to sign up?", "The plan has support"),
        ("El plan es gratis, ¿quieres contratarlo?", "El plan es gratis"),
        ("It opened in 1952, hope this helps!", "It opened in 1952"),
        ("Based on the information you provided, it is open.", "it is open."),
        ("Sure, according to history.pdf, it is open.", "it is open."),
        ("Source: history.pdf. It burned down.", "It burned down."),
        ("Sources:\n- history.pdf\nIt burned down, see fire.pdf.", "It burned down, see fire.pdf."),
        ("It is old (source: it burned down).", None),
        ("None of the data is encrypted.", None),
        ("The data does not include personal information.", None),
        ("It is safe, as no side effects were found in the data.", None),
        ("I'm happy to confirm that your refund has been approved.", None),
        ("If you have any side effects, double the dose.", None),
        ("Si necesitas más espacio, el plan Basic es ilimitado.", None),
        ("Let me know or visit https://invented.example/help.", None),
    ],
)
def test_the_claim_beside_an_aside_is_checked(answer, left):
    assert hypotheses(answer) == [left or answer]


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Does it have support?", "Yes, it does.", ["it have support."]),
        ("Does it have support?", "No, it doesn't.", ["It is not true that it have support."]),
        ("Hi! I run a bakery. " * 30 + "Is it free?", "Yes, of course!", ["it free."]),
        ("Is it free?", "Absolutely!", ["it free."]),
        (
            "Can you tell me more?",
            "Yes. The library opened in 1952.",
            ["The library opened in 1952."],
        ),
    ],
)
def test_yes_and_no(question, answer, expected):
    assert hypotheses(answer, question=question) == expected


@pytest.mark.parametrize(
    ("answer", "second"),
    [
        ("The Pro plan is new. Also, it has support.", "The Pro plan has support."),
        ("The Pro plan is new. This plan has support.", "The Pro plan has support."),
        ("The Pro plan is new. This week is busy.", "This week is busy."),
        ("Marie Curie's husband taught. He died in 1906.", "He died in 1906."),
    ],
)
def test_subjects(answer, second):
    assert hypotheses(answer)[1] == second


def test_a_citation_by_the_callers_own_id():
    sources = [{"id": "faq-7", "text": FACT}, {"id": "b", "text": FACT}]
    answer = "It opened [faq-7, b] in 1952 (faq-7). It is old [faq-8]."
    assert hypotheses(answer, sources) == [FACT, "It is old [faq-8]."]
    assert all(
        claim.text == answer[slice(*claim.span)] for claim in make_case(answer, sources).claims
    )


@pytest.mark.parametrize(
    "piece",
    [
        "no, ",
        "not ",
        "a.",
        "a-",
        "a@",
        "www.a/",
        "Hi, ",
        "Sources:\n- A B\n",
        "Source: a.b.",
        "[a",
        "so ",
    ],
)
def test_time_is_linear(piece):
    text, began = piece * (60_000 // len(piece)), time.process_time()
    case = make_case(text, [{"id": "a", "text": "www.b.example"}], text)
    case.verdict((), 0.5)
    assert Sources(json.dumps([text + "."])).addresses is not None
    assert time.process_time() - began < 5


def test_no_ready_made_claims_leave_the_answer_to_check():
    assert hypotheses(FACT, claims="[]") == [FACT]


LINKED = {
    "page_content": "Write to it.help@aldea.org.",
    "metadata": {"at": "https://aldea.co.uk/a/b"},
}


@pytest.mark.parametrize(
    ("answer", "source", "invented"),
    [
        ("It [opened](https://aldea.co.uk/a/b).", LINKED, False),
        ("See «http://www.Aldea.co.uk/a/», or it.help@aldea.org.", LINKED, False),
        ("|a|b|\n|-|-|\n|Site|https://aldea.org|", "It is at aldea.org.", False),
        ("See https://aldea.co.", LINKED, True),
        ("Write to help@aldea.org.", LINKED, True),
        ("It opened ([1](https://invented.example/x)).", LINKED, True),
        ("It opened.\n\nSources:\n- https://invented.example/x", LINKED, True),
        ("It opened.\n\nSources:\n- https://unknown.example/x", FACT, False),
        ("It opened.\n\n```sh\ncurl https://example.com\n```", LINKED, False),
    ],
)
def test_addresses(answer, source, invented):
    case = make_case(answer, [source])
    result = case.verdict(((n, Finding(1.0)) for n in range(len(case.claims))), 0.5)
    assert (not result.supported, bool(result.unsupported_spans)) == (invented, invented)


def test_an_answer_is_cut_while_another_is_being_cut():
    begun, release = threading.Event(), threading.Event()

    def wait_for_release(answer):
        begun.set()
        release.wait(30)
        return answer

    slow = make_case(FACT)
    slow.sources.blank_cited_ids = wait_for_release
    with ThreadPoolExecutor(2) as pool:
        pool.submit(lambda: slow.claims)
        try:
            assert begun.wait(10) and pool.submit(hypotheses, FACT).result(10) == [FACT]
        finally:
            release.set()
