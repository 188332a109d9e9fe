"""Cutting answers into claims."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayra_core.tasks.grounding import claims
from wayra_core.tasks.grounding.sources import Sources


def statements(answer, source="", question="", role="claim"):
    found = claims.split_statements(answer, Sources(json.dumps([source])).has_all_words, question)
    return [statement for statement in found if statement.role == role]


PLAIN = {
    "It opened in\n1987.": ["It opened in 1987."],
    "It was designed by\nAna Ruiz.\n1987": ["It was designed by Ana Ruiz.", "1987"],
    "> It opened in\n> the spring.": ["It opened in the spring."],
    "1987. It opened.": ["1987.", "It opened."],
    "Based on the provided passages, it is old.": ["it is old."],
    "Según el texto, es vieja.": ["es vieja."],
    "De acordo com os documentos fornecidos, é velha.": ["é velha."],
    "According to passage 2, it is old.": ["it is old."],
    "However, passages 1 and 3 also state that it is old.": ["it is old."],
    "It is old, according to the given passages.": ["It is old."],
    "El documento 2 indica que es vieja.": ["es vieja."],
    "Sure, it is old.": ["it is old."],
    "No, it is old.": ["it is old."],
    "No mill is old.": ["No mill is old."],
    "The documents do not say who built it, but it is old.": ["it is old."],
    "Es vieja, pero el texto no dice quién la hizo.": ["Es vieja"],
    "The article says the mayor did not mention it.": [
        "The article says the mayor did not mention it."
    ],
    "Let me know at 555-0100.": ["Let me know at 555-0100."],
    "Happy hour is at six.": ["Happy hour is at six."],
    "Did you know that it opened in 1961?": ["Did you know that it opened in 1961?"],
    "The Basic plan costs $10 a month. It has a fax. It is old.": [
        "The Basic plan costs $10 a month.",
        "The Basic plan has a fax.",
        "It is old.",
    ],
    "Ana Reis was born there. She left.": ["Ana Reis was born there.", "Ana Reis left."],
    "Ana Reis met Eva Paz. She left.": ["Ana Reis met Eva Paz.", "She left."],
    "O plano Pro é caro. Ele tem fax.": ["O plano Pro é caro.", "O plano Pro tem fax."],
    "The Sol Inn is full. It is best to call.": ["The Sol Inn is full.", "It is best to call."],
    "According to the mayor, it is old.": ["According to the mayor, it is old."],
}
LEAD_INS = {
    "It opened in:\n- 1987\n- May": ["It opened in: 1987", "It opened in: May"],
    **{
        f" It has:\n{mark} free parking,\n{mark} a café\n{mark} a\n  pool": [
            "It has: free parking,",
            "It has: a café",
            "It has: a pool",
        ]
        for mark in ("-", "  *", "1.", "2)", "> -")
    },
    "It charges for:\n\n- a room for small children\n- wifi\n\nIt is old.": [
        "It charges for: a room for small children",
        "It charges for: wifi",
        "It is old.",
    ],
    "Myths:\n- The mill is old. It is red.": ["Myths: The mill is old.", "It is red."],
    "In 1952:\n- The mill was red.": ["In 1952: The mill was red."],
    "In summary, it charges for:\n- wifi": ["In summary, it charges for: wifi"],
    "No ofrece:\n\nwifi\nLibros\n\nEs vieja.": [
        "No ofrece: wifi",
        "No ofrece: Libros",
        "Es vieja.",
    ],
    "1. It lacks:\n- wifi\n2. It has:\n   - For dogs:\n     - a park\n   - books\n3. It is old.": [
        "It lacks: wifi",
        "It has: For dogs: a park",
        "It has: books",
        "It is old.",
    ],
    "It lacks:\n- a pool\n\n## Available\n- wifi": ["It lacks: a pool", "wifi"],
    "Sure, here are 2 facts:\n- It is old.": ["It is old."],
    "Aquí tienes un resumen:\n- Es vieja.": ["Es vieja."],
    "Here is what it doesn't have:\n- wifi": ["Here is what it doesn't have: wifi"],
    "- **History:** The mill is old.\n- **Director**: Ana María Ruiz Paz": [
        "The mill is old.",
        "Director: Ana María Ruiz Paz",
    ],
    "Here are the safe drugs:\n- Warfarin\n- The rest are old.": [
        "Here are the safe drugs: Warfarin",
        "The rest are old.",
    ],
    "Here are 3 facts about it:\n- Opened in 1952": ["Opened in 1952"],
    "Segue fechada por um motivo:\n- verba": ["Segue fechada por um motivo: verba"],
    "A continuación el rey huyó:": ["A continuación el rey huyó:"],
    **{
        f"{heading}\n- Breakfast\n\nIt is old.\n\n## Extras\n- wifi": [
            "Not included: Breakfast",
            "It is old.",
            "wifi",
        ]
        for heading in ("**Not included**", "### 2. Not included:", "Not included\n---")
    },
    "1. **History**\n   - The mill is old.\n2. **Wifi**": ["The mill is old.", "Wifi"],
    "It has:\n- a pool\n  - The water is cold.": ["It has: a pool", "The water is cold."],
    "-5 is the record:": ["-5 is the record:"],
    "It was sold for this:\n# Next\nIt is old.": ["It was sold for this:", "It is old."],
}
MARKUP = {
    "## Facts\nKey facts:\n\n1. **It is very old.** It is `red` [1].\n---\n2. It has 9": [
        "It is very old.",
        "It is red.",
        "It has 9",
    ],
    "**History**\nIt is old.\n\nHours\n=====\nIt is shut.": ["It is old.", "It is shut."],
    "**1987**\n\nIt is old.\n\n**Paris**": ["1987", "It is old.", "Paris"],
    "It has [*free* wifi](https://a.example/b_(c)) [1-3][^4].": ["It has free wifi."],
    "It opened [[1]](https://a.example) ([source](https://a.example)).": ["It opened."],
    "It opened [1, 2]. It shut [3,4].": ["It opened.", "It shut."],
    "It opened[1].\n\n[1]: https://a.example/b": ["It opened."],
    "The range is [1, 10], `xs[2]` is _big_.": ["The range is [1, 10], xs[2] is big."],
    "It opened [Source 1, 2]. It shut (doc2). It fell【4:0†source】 [Fuente 3].": [
        "It opened.",
        "It shut.",
        "It fell.",
    ],
    "It opened.\n\n**Sources:**\n[1] A history, p. 3\n[2] Maps\nIt shut.": [
        "It opened.",
        "It shut.",
    ],
    'It has [wifi](https://a.example "Guide").': ["It has wifi."],
    "__It is *very* old__, and `a*b*` is code.": ["It is very old, and a*b* is code."],
    "```\nx = 1\n```": ["x = 1"],
    "```text\nIt is old.\n```": ["It is old."],
    "It is old.\n```Python\nx = 1\n```\nIt is red.\n~~~sh\nls": ["It is old.", "It is red."],
    "It won [3-1], [2-2], [52-48] and [2, 4].": ["It won [3-1], [2-2], [52-48] and [2, 4]."],
    "It is old [Source: a.pdf, p. 3] (b.docx) (Passages 1 & 2) (Fonte: Folha).": ["It is old."],
    "It is old.\n\nFuentes:\n- precios.pdf\n2. [Mapa](https://a.example)": ["It is old."],
    "It is old.\n### References\n1. Passage 2\n\nIt is red.": ["It is old.", "It is red."],
    "It is old. Source: https://a.example\nSource: maps.html": [
        "It is old.",
        "Source: https://a.example",
    ],
    "It is old.\n\n★★★★☆": ["It is old.", "4 stars"],
    "> " * 30 + "1987": ["> " * 13 + "1987"],
    "1. Not included:\n  1. breakfast\n2. Wifi": ["Not included: breakfast", "Wifi"],
    "- Not included:\n - breakfast\n- Wifi": ["Not included: breakfast", "Wifi"],
    "Sources:\n- coal": ["Sources: coal"],
    ">90% of 2**10 left.": [">90% of 2**10 left."],
    "```rm``` removed it.": ["rm removed it."],
    "2 * 3 * 4 is a_b_c": ["2 * 3 * 4 is a_b_c"],
    "✅ It is old 🎉\n❌ wifi": ["It is old", "no wifi"],
    "| Year | Wifi |\n|:--|---|\n| **1987** | ✅ |\n| | ❌ | more |\nIt is old.": [
        "Year: 1987. Wifi: yes.",
        "Wifi: no. more.",
        "It is old.",
    ],
    "- Pool: ✅\n- Wifi: ❌\n- Rating: ⭐⭐": ["Pool: yes", "Wifi: no", "Rating: 2 stars"],
    "| Inn | Rating |\n|---|---|\n| Sol | ⭐⭐ |": ["Inn: Sol. Rating: 2 stars."],
    "| 1987 | 90,000 |": ["| 1987 | 90,000 |"],
}
NOTHING = ["", "Here is the information:", "**Answer:**\n\n", "# A\n\n## B", "| A |\n|---|", "🎉"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("answer", "hypotheses"), [*(PLAIN | LEAD_INS | MARKUP).items(), *((a, []) for a in NOTHING)]
)
def test_claims_lose_their_markup_and_keep_their_facts(answer, hypotheses, line_end):
    assert [
        statement.hypothesis for statement in statements(answer.replace("\n", line_end))
    ] == hypotheses


@pytest.mark.parametrize(
    "layout",
    [
        "- **{}**: {}",
        "**{}:** {}",
        "{}:\n- {}",
        "## {}\n- {}",
        "**{}**\n\n1. {}",
        "1. **{}**\n  - {}",
    ],
)
def test_a_title_that_the_sources_use_is_the_subject_of_what_follows(layout):
    def hypothesis(title, sentence):
        (only,) = statements(layout.format(title, sentence), "Marie Curie won a prize.")
        return only.hypothesis

    assert hypothesis("Marie Curie", "Won the prize twice.") == "Marie Curie: Won the prize twice."
    assert hypothesis("Main Prizes", "Won the prize twice.") == "Won the prize twice."
    assert hypothesis("Prizes", "The first came in May.") == "The first came in May."


ASIDES = """Sure, happy to help!
Great question!
I hope this helps.
Let me know if you need anything else.
If you have any other questions, feel free to ask!
Would you like more details?
The documents do not say who founded it.
I'm sorry, but the provided context doesn\u2019t contain that information.
Unable to answer based on given passages.
Its price is not mentioned in the passages.
There is no information about parking.
I don't know.
¡Claro, con mucho gusto!
Espero que esto te ayude.
Avísame si necesitas algo más.
Lo siento, pero los documentos no mencionan quién la fundó.
No tengo suficiente información para responder.
El precio no se menciona en el texto.
Claro, posso ajudar!
Espero ter ajudado.
Se precisar de mais alguma coisa, é só avisar.
Infelizmente, os documentos fornecidos não informam quem a fundou.
O preço não é mencionado nos documentos.
Não sei."""


@pytest.mark.parametrize("aside", ASIDES.splitlines())
def test_courtesy_and_refusals_claim_nothing(aside):
    answer = f"{aside} The mill is old. {aside}"
    assert [statement.text for statement in statements(answer)] == ["The mill is old."]
    assert [statement.text for statement in statements(answer, role="aside")] == [aside] * 2


def test_what_only_introduces_is_kept_apart():
    answer = "## The mill\nHere are 2 facts:\n1. It is old. [1]\n\n| Year |\n|---|\n| 1987 |"
    titles = statements(answer, role="title")
    assert [statement.text for statement in titles] == ["The mill", "Here are 2 facts:", "| Year |"]


@pytest.mark.parametrize(
    ("question", "answer", "hypotheses"),
    [
        ("When did it open", "Sure! In 1952. Red.", ["When did it open? In 1952.", "Red."]),
        ("Does the inn have wifi?", "Yes. It is free.", ["the inn have wifi.", "It is free."]),
        ("¿Tiene wifi?", "No.", ["It is not true that Tiene wifi."]),
        (
            "Where is the inn?",
            "It is near the old port.",
            ["Where is the inn? It is near the old port."],
        ),
        ("Where?", "The inn is near the port.", ["The inn is near the port."]),
        ("", "Yes.", []),
    ],
)
def test_a_short_answer_is_read_with_its_question(question, answer, hypotheses):
    assert [
        statement.hypothesis for statement in statements(answer, question=question)
    ] == hypotheses


def test_a_claims_text_keeps_both_its_marks():
    found = statements("1. **Age:** It is old. [It](a) is *red*\n2. **It is tall.**")
    assert [statement.text for statement in found] == [
        "**Age:** It is old.",
        "[It](a) is *red*",
        "**It is tall.**",
    ]


PIECES = [*"\n\n\n *_`|:>-()[].❌", "\r\n", "**", "- ", "1. ", "[1]", "It is", "mill 9999", "not"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_a_figure_outside_a_link_table_or_code_is_always_checked(answer):
    found = statements(answer)
    assert all(
        answer[slice(*statement.span)] == statement.text and statement.hypothesis
        for statement in found
    )
    if "9999" in answer and "](" not in answer and "|" not in answer and "```" not in answer:
        assert any("9999" in statement.hypothesis for statement in found)


@pytest.mark.parametrize(
    "piece",
    [
        "[a](",
        "(",
        "*a ",
        " ",
        "\n",
        "a|\n",
        "**A**\n",
        "[1,",
        "`",
        "(doc1,",
        "【1†",
        "Source\n",
        "```a\n",
        "Sources:\n",
        "the data ",
        "not mentioned ",
        "[Source: ",
    ],
)
def test_time_does_not_grow_with_the_square_of_the_marks(piece):
    began = time.process_time()
    statements("A" + piece * (100_000 // len(piece)) + "z")
    assert time.process_time() - began < 5


def test_a_long_lead_in_or_header_is_not_repeated_for_every_item():
    for answer in (
        "A" + " b" * 600 + ":\n" + "- c\n" * 99,
        "# No" + " b" * 600 + "\n- c" * 99,
        "|A" + "b" * 9999 + "|\n|---|" + "\n|c|" * 99,
    ):
        assert sum(len(statement.hypothesis) for statement in statements(answer)) < 2 * len(answer)
