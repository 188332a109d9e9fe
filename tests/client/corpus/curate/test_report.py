"""The HTML page of `wayra report`."""

import html
import re
import shlex
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import pages
from shards import load, save


class Page(HTMLParser):
    """The tags, the attributes and the visible text of a report."""

    def __init__(self, path="report.html"):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.texts = []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_tells_what_each_cut_off_keeps(wayra, scored):
    wayra("report", "scored", "--by", "meta.lang")
    text = Page().text
    assert "200 documents and 10,100 tokens in 2 shards" in text
    assert "no score: 1." in text and "log scale" in text
    assert "es 100 5,050 5 30 50 60 95 pt 100 5,050 5,000 30,000" in text
    assert "30 30,000 30 30.0% 465 9.2%" in text
    order = ["head up to 30 ", "es text 5 ", "middle up to 60 ", "es text 42"]
    positions = [text.rindex(phrase) for phrase in order]
    assert positions == sorted(positions)
    assert positions[-1] < text.index("tail above 60 ") < text.index("es text 99")


def test_texts_stay_text_in_the_report(wayra):
    markup = '"><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7*7 }}'
    save("<b>.jsonl", [{"text": markup, "lang": markup, "perplexity": 5}])
    wayra("report", "<b>.jsonl", "--by", "lang")
    page = Page()
    assert page.text.count(markup) == 3 and "<b>.jsonl" in page.text
    assert not page.tags & {"script", "img", "link"}
    assert {value for name, value in page.attributes if name in ("href", "src")} == {"#group-1"}


def test_the_printed_command_keeps_what_the_page_shows(wayra):
    lines = [f"{n};{n % 2};{'él  $x' if n < 80 else 'b'}\n" for n in range(100)]
    Path("it's here.dat").write_text("".join(["my score;g;tag\n", *lines]), "latin-1")
    options = "--format=csv", "--encoding=latin-1", "--field=my score", "--by=g"
    where = "--where=-g<1 and tag = 'él  $x' and random() < 0.7"
    page = wayra("report", "it's here.dat", *options, where, "-o-").out
    program, *arguments = shlex.split(html.unescape(re.search('"command">(.*)</pre>', page)[1]))
    assert program == "wayra"
    wayra(*arguments)
    shown = re.findall(r"<tr><td>95</td>.*\n<td>(\d+)", page)
    (shard,) = Path("kept").glob("*.csv")
    assert len(shown) == 2 and 40 < len(load(shard)) == sum(map(int, shown)) < 70


@pytest.mark.parametrize("field", ["score", "quality_score", "-perplexity", "perplexity / score"])
def test_the_report_of_a_field_that_is_no_perplexity_also_offers_the_high_scores(wayra, field):
    rows = [
        {"text": "t", "score": n, "quality_score": n, "perplexity": 101 - n} for n in range(1, 101)
    ]
    page = wayra("report", save("in.jsonl", rows), f"--field={field}", "-o-").out
    _, *arguments = shlex.split(html.unescape(re.search('"command-for-high">(.*)</pre>', page)[1]))
    wayra(*arguments)
    kept_scores = [row["score"] for row in load("kept/in.jsonl")]
    assert kept_scores == list(range(1, 96) if "/" in field else range(6, 101))
    assert re.search(r"<tr><td>5</td>.*\n<td>5 .*\n+<td>95 ", page)
    assert "garbled" not in page
    assert "command-for-high" not in wayra("report", "in.jsonl", "-o-").out


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "values",
    [
        *([7.0], [7.0, 7.0001], [1e-300, 1e300], [-50.0, 0.0], [0.0], [1e308], [-1e308, 1e308]),
        *([1.0, 1e308], [0.0, 1e308], [-sys.float_info.max, sys.float_info.max], [-1e308]),
        *([sys.float_info.max], [5e-324], [5e-324, 1e308], [0.0, 5e-324]),
    ],
)
def test_the_report_draws_any_range(wayra, values):
    rows = [{"text": "t", "score": value, "junk": value, "n_tokens": value} for value in values]
    save("in.jsonl", rows)
    wayra("report", "in.jsonl", "--field", "score", "-o", "pages/a.html")
    page = Path("pages/a.html").read_text("utf-8")
    assert page.count("<rect") == len(values) and not re.search(r"\b(nan|inf)\b", page)


def test_the_report_needs_scores_but_not_texts(wayra):
    assert "--text-field" in wayra("report", save("in.jsonl", [{"perplexity": 1}])).err
    assert "No sample." in Page().text
    save("in.jsonl", [{"text": "", "perplexity": None}])
    assert "nothing to show" in wayra("report", "in.jsonl", status=1).err


def test_the_report_shows_the_question_and_the_replies_of_a_chat(wayra):
    turns = [{"from": "human", "value": "<b>Why?"}, {"from": "chatgpt", "value": "Because."}]
    save("in.jsonl", [{"messages": turns, "perplexity": 3}])
    page = wayra("report", "in.jsonl", "--text-field=messages", "-o-").out
    assert page.index("User: &lt;b&gt;Why?") < page.index("Because.")


def test_the_report_shows_texts_from_each_corner(wayra):
    rows = [
        {"id": n, "text": f"<i>page {n}.", "language": ("es", "pt", "en")[n % 3]}
        | {"junk": n % 10 / 10, "perplexity": n + 1.0, "n_tokens": 10 * n}
        for n in range(120)
    ]
    page = wayra("report", save("in.jsonl", rows), "--by=language", "-o", "-").out
    corners = page[page.index('id="junk"') : page.index("</section>")].split("<h3>")[1:]
    assert len(corners) == 4 and "<i>" not in page
    for corner in corners:
        shown = [row for row in rows if f"page {row['id']}." in corner]
        assert len(shown) == 3
        assert {row["junk"] >= 0.5 for row in shown} == {corner.startswith("junk")}
        assert all(row["id"] >= 96 if ", high" in corner else row["id"] < 24 for row in shown)


def test_the_report_marks_the_lines_that_cleaning_removed(wayra):
    texts = [f"<b>Menú</b>\n{pages.page()}", f"Privado\n{pages.page(pages.ARTICLE[3:])}"]
    save("raw/a.jsonl", [{"body": text, "n": n} for n, text in enumerate(texts)])
    wayra("clean", "raw", "--text-field=body", "--prefix=c_", "-o", "cleaned/")
    wayra("signals", "cleaned", "--text-field=body", "-o", "marked/")
    report = "report", "marked", "--field=junk", "--text-field=body", "--where=n = 0"
    wayra(*report)
    removed = re.findall(r"<del[^>]*>(.*?)</del>", Path("report.html").read_text("utf-8"))
    menus = ["<b>Menú</b>", *pages.HEADER.split("\n"), *pages.FOOTER.split("\n")]
    assert list(map(html.unescape, removed)) == menus
    assert "% removed marked/a.jsonl, line 1" in Page().text

    Path("raw/a.jsonl").unlink()
    wayra(*report)
    assert "Removed lines" not in Page().text
