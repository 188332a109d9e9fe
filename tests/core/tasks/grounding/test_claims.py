"""Cutting an answer into statements, by its structure alone."""

import pytest

from wayra_core.tasks.grounding.claims import split_statements

PLAIN_TEXTS = {
    "It opened in\n1987.": ["It opened in 1987."],
    "It was designed by\nAna Ruiz.\n1987": ["It was designed by Ana Ruiz.", "1987"],
    "> It opened in\n> the spring.": ["It opened in the spring."],
    "1987. It opened.": ["1987.", "It opened."],
    ">90% came.": [">90% came."],
    "**It is old.** It is *big* [1].": ["It is old.", "It is big."],
    "It is old.[1][2] It is big【4:0†a.pdf】.": ["It is old.", "It is big."],
    "The vote was [52-48].": ["The vote was [52-48]."],
    "See [the plan](https://a.example/x_(y)).": ["See the plan."],
    "It is `xs[2]`, or 2*3*4.": ["It is xs[2], or 2*3*4."],
    "1. One\n2) Two\n  - Three\n• Four": ["One", "Two", "Three", "Four"],
    "- > 5 years": ["> 5 years"],
    "One\r\n\r\n---\r\n```\r\nTwo\r\n```": ["One", "Two"],
    "    It is indented. <b>So</b>.": ["It is indented.", "<b>So</b>."],
    "Tarda aprox. 30 días. Cuesta más.": ["Tarda aprox. 30 días.", "Cuesta más."],
    "It takes approx. 30 days.": ["It takes approx. 30 days."],
    "A Profa. Lima ensina. Ela saiu.": ["A Profa. Lima ensina.", "Ela saiu."],
    "A Sol Ltda. vende café. Ela cresceu.": ["A Sol Ltda. vende café.", "Ela cresceu."],
    "Son máx. 20 plazas.": ["Son máx. 20 plazas."],
    "It closed early. 20 people left.": ["It closed early.", "20 people left."],
    "🎉 ...": [],
}


@pytest.mark.parametrize("answer", PLAIN_TEXTS)
def test_sentences_and_items(answer):
    assert [each.plain_text for each in split_statements(answer)] == PLAIN_TEXTS[answer]


def test_a_statement_keeps_its_marks_of_emphasis():
    answer = "- **It is old.** *So* it is."
    assert [answer[slice(*each.span)] for each in split_statements(answer)] == [
        "**It is old.**",
        "*So* it is.",
    ]


def test_a_table_s_rows_are_read_with_its_header():
    table = "| Plan | **Price** |\n|:--|--:|\n| Pro | $30 | new |\nMini | "
    answer = f"Prices follow.\n{table}\nThat is all."
    assert [(each.plain_text, each.is_title) for each in split_statements(answer)] == [
        ("Prices follow.", False),
        ("| Plan | Price |", True),
        ("Plan: Pro. Price: $30. new.", False),
        ("Plan: Mini.", False),
        ("That is all.", False),
    ]


def test_titles_are_what_introduces_something():
    answer = "## Hours\n**Weekdays**\nIt has:\n- a pool\n- **a bar**\n\n# It is free"
    titles = [each.plain_text for each in split_statements(answer) if each.is_title]
    assert titles == ["Hours", "Weekdays", "It has:"]
