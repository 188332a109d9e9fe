"""Which rows `wayra score` reads as chats, and which jobs a change of method stops."""

import json
import shutil
from pathlib import Path

import pytest

import tiny
from shards import column, load, save
from wayra import WayraClient

TEMPLATE = (
    "<s>{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
)
QUESTION = {"role": "user", "content": "Where?"}
ANSWER = {"role": "assistant", "content": "The old mill."}
CHAT = [QUESTION, ANSWER]


@pytest.fixture(scope="module")
def folders(built, tmp_path_factory):
    """The same built model, with two chat templates."""
    made = []
    for template in (TEMPLATE, TEMPLATE.replace("\n", ": ")):
        folder = shutil.copytree(built("llama"), tmp_path_factory.mktemp("chat") / "built")
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["models"]["perplexity"]["chat_template"] = template
        (folder / "manifest.json").write_text(json.dumps(manifest))
        made.append(folder)
    return made


@pytest.fixture(scope="module")
def instruct(folders):
    with WayraClient.in_process(repository=folders[0]) as client:
        yield client


@pytest.fixture
def score(command, folders):
    def run(*args, template=0, status=0):
        model = ("--in-process", "--repository", folders[template])
        return command("score", *args, *model, status=status)

    return run


def assert_perplexities(rows, expected):
    assert column(rows, "perplexity") == pytest.approx(list(expected), rel=1e-4)


def as_release_2_left_it(path):
    record = json.loads(Path(path).read_text())
    del record["input_fields"], record["input_cleaned"]
    del record["settings"]["chat template"], record["settings"]["later windows"]
    record["counts"].pop("chats", None)
    record["models"] = {record["settings"]["model"]: "a model"}
    Path(path).write_text(json.dumps(record))


@pytest.mark.parametrize("name", ["raw.jsonl", "raw.csv", "raw.parquet"])
@pytest.mark.parametrize("plain_rows", [1, 40])
def test_each_row_is_a_chat_or_not_by_itself(score, instruct, name, plain_rows):
    texts = [json.dumps(CHAT), *["[a] mill"] * plain_rows, str(CHAT)[:-5], str(CHAT), "a"]
    save(name, [{"text": text} for text in texts])
    score(name, "-oout.jsonl", status=3)
    chat = instruct.score([CHAT], chat=True)[0].perplexity
    mill, a = instruct.perplexity(["[a] mill", "a"])
    assert_perplexities(load("out.jsonl"), [chat, *[mill] * plain_rows, chat, a])
    assert "list of messages" in load("out.jsonl.rejects")[0]["reason"]


def test_files_of_chats_and_of_texts_in_one_job(score, instruct):
    for name, text in zip("abc", ["a", CHAT, "a"], strict=True):
        save(f"raw/{name}.jsonl", [{"text": text}])
    a, chat = instruct.perplexity("a"), instruct.score([CHAT], chat=True)[0].perplexity
    assert_perplexities(score("raw").rows, [a, chat, a])


def test_a_model_without_a_template_scores_no_brackets(command, repository):
    model = ("--in-process", "--repository", repository)
    save("some.csv", [{"text": "a"}, {"text": str(CHAT)}])
    ran = command("score", "some.csv", *model, "-oout.jsonl", status=3)
    assert column(load("out.jsonl"), "text") == ["a"] and "no chat template" in ran.err
    save("all.jsonl", [{"text": CHAT}])
    assert "no chat template" in command("score", "all.jsonl", *model, status=1).err


def test_the_fields_beside_a_chat(score, instruct):
    tools = [{"name": "find"}]
    rows = [
        {"text": CHAT, "system": "Be brief."},
        {"text": CHAT, "tools": json.dumps(tools)},
        {"text": [ANSWER], "prompt": [QUESTION]},
        {"text": [ANSWER]},
    ]
    system = {"role": "system", "content": "Be brief."}
    chats = [[system, *CHAT], {"messages": CHAT, "tools": tools}, CHAT, [ANSWER]]
    expected = [each.perplexity for each in instruct.score(chats, chat=True)]
    assert len({round(each, 1) for each in expected}) == 4
    ran = score(save("raw.jsonl", rows))
    assert_perplexities(ran.rows, expected)
    assert ran.err.count("no user's turn") == 1


def test_a_context_before_a_chat(score, instruct):
    pairs = [([ANSWER], [QUESTION]), ([ANSWER], "Where?"), (CHAT, "Where?")]
    pairs.append((ANSWER["content"], [QUESTION]))
    ran = score(save("raw.jsonl", [{"text": t, "q": q} for t, q in pairs]), "--context-field=q")
    expected = [instruct.score([CHAT], chat=True)[0].perplexity] * 4
    assert_perplexities(ran.rows, expected)
    assert "no user's turn" not in ran.err
    texts, contexts = zip(*pairs, strict=True)
    scores = instruct.score(texts, contexts=contexts, chat=True)
    assert [each.perplexity for each in scores] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("flags", "contexts"),
    [
        ([], ["the\nold", "the", "the", "old"]),
        (["--context-separator= "], ["the old ", "the ", "the ", "old "]),
    ],
)
def test_several_context_fields_are_joined(score, instruct, flags, contexts):
    rows = [{"a": "the", "b": "old"}, {"a": "the", "b": ""}, {"a": "the"}, {"a": None, "b": "old"}]
    save("raw.jsonl", [row | {"text": "mill"} for row in rows])
    score("raw.jsonl", "-oout.jsonl", "--context-field=a", "--context-field=b", *flags)
    assert_perplexities(load("out.jsonl"), instruct.perplexity(["mill"] * 4, contexts=contexts))
    only_last = score("raw.jsonl", "-oout.jsonl", "--context-field=b", *flags, status=1)
    assert "--context-field a and b" in only_last.err


@pytest.mark.parametrize(("text", "status"), [(CHAT, 1), ("a mill", 0)])
def test_another_template_stops_only_what_has_chats(score, command, text, status):
    for name in "ab":
        save(f"{name}.jsonl", [{"text": text}])
    score("a.jsonl", "-oout/")
    command("filter", "out", "--max-percentile=50", "--save-cutoffs=cutoffs.json")
    score("b.jsonl", "-osame/")
    command("filter", "same", "--cutoffs=cutoffs.json")
    score("b.jsonl", "-oother/", template=1)
    for ran in (
        score("b.jsonl", "-oout/", template=1, status=status),
        score("a.jsonl", "-oout/", template=1, status=status),
        command("filter", "other", "--cutoffs=cutoffs.json", status=status),
    ):
        assert ("chat template" in ran.err) == bool(status)


@pytest.mark.parametrize(
    ("text", "flags", "change"),
    [
        ("a mill", [], None),
        (" ".join(tiny.CORPUS), [], "BOS"),
        (" ".join(tiny.CORPUS), ["--max-tokens=64"], None),
        (CHAT, ["--max-tokens=64"], "how chats are read"),
    ],
)
def test_an_older_job_stops_only_if_its_rows_would_differ(score, text, flags, change):
    for name in "ab":
        save(f"{name}.jsonl", [{"text": "a"}, {"text": text}])
    score("a.jsonl", "-oout/", *flags)
    finished = Path("out/a.jsonl").read_bytes()
    as_release_2_left_it("out/.wayra/a.jsonl.record")
    for name in "ba":
        ran = score(f"{name}.jsonl", "-oout/", *flags, status=1 if change else 0)
        assert not change or change in ran.err
    assert Path("out/a.jsonl").read_bytes() == finished


def test_older_cutoffs_do_not_suit_scores_with_a_bos_in_every_window(score, command):
    save("raw.jsonl", [{"text": " ".join(tiny.CORPUS)}])
    for output in ("old", "new"):
        score("raw.jsonl", f"-o{output}/")
    as_release_2_left_it("old/.wayra/raw.jsonl.record")
    command("filter", "old", "--max-percentile=50", "--save-cutoffs=cutoffs.json")
    assert "with BOS" in command("filter", "new", "--cutoffs=cutoffs.json", status=1).err
