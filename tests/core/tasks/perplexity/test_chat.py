"""Chats against transformers' own templating."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import transformers
from tokenizers import decoders

import tiny
from servers import Server, prebuild
from shards import column, load, save
from stages import Stages
from wayra import InputError, ModelMismatchError, WayraClient
from wayra_core.building.recipe import Recipe
from wayra_core.manifest import Manifest
from wayra_core.tasks.perplexity.chat import ChatEncoder
from wayra_server.triton.repository import build

TEMPLATE = """{{ bos_token }}{% for m in messages %}
{% if m.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
{% if m.role == 'spy' %}{{ ''.__class__.__mro__[1].__subclasses__() }}{% endif %}
<pad>{{ m.role }}{{ m.name }}
{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}{% endgeneration %}
{% else %}{{ m.content }}{% endif %}{{ eos_token }}
{% endfor %}"""


def chat(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]


CHATS = [
    chat("assistant", "assistant"),
    chat(tiny.CORPUS[0], f"  {tiny.CORPUS[3]} 🌬\n"),
    chat(tiny.CORPUS[1], "a", " ".join(tiny.CORPUS), " ".join(tiny.CORPUS[2:]), "Thanks."),
]


@pytest.fixture(scope="module")
def instruct(checkpoints, tmp_path_factory):
    folder = shutil.copytree(checkpoints("llama"), tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def chat_client(instruct, without_onnx):
    with without_onnx():
        return WayraClient.in_process(perplexity=instruct, engine="cpu")


@pytest.fixture(scope="module")
def chat_server(instruct):
    with Server(*prebuild(f"--perplexity={instruct}", "--nli=none", "--grounding=none")) as server:
        yield server


def expected(folder, messages):
    """The log-probabilities of the tokens that transformers marks as the assistant's."""
    encoded = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, return_assistant_tokens_mask=True, return_dict=True
    )
    replies = np.flatnonzero(encoded["assistant_masks"])
    ids, values, half = encoded["input_ids"][: replies[-1] + 1], {}, tiny.WINDOW // 2
    start, end = replies[0], max(tiny.WINDOW + 1, replies[0] + half)
    while start < len(ids):
        end = min(end, len(ids))
        predicted = tiny.Reference(folder).predict_window(ids[:end])
        values |= zip(range(start, end), predicted[start - end :], strict=True)
        start, end = end, end + half
    return np.array([values[position] for position in replies])


def test_the_assistants_turns(chat_client, instruct):
    scores = chat_client.score(CHATS, chat=True, unrepeated=True)
    for messages, score in zip(CHATS, scores, strict=True):
        values = expected(instruct, messages)
        assert (score.n_tokens, score.truncated) == (len(values), False)
        assert score.log_likelihood == pytest.approx(values.sum(), abs=1e-4 * len(values))
        size = sum(len(reply["content"].strip().encode()) for reply in messages[1::2])
        assert score.bits_per_byte == pytest.approx(-score.log_likelihood / size / math.log(2))
        assert score.unrepeated_perplexity > 1
    (cut,) = chat_client.score(CHATS[2:], chat=True, max_tokens=5)
    assert (cut.n_tokens, cut.truncated) == (5, True)


def mean_loss(log_probabilities):
    return -np.concatenate(log_probabilities).mean()


@pytest.mark.slow
def test_the_difficulty_of_a_chat_reads_each_reply_alone(chat_client, chat_server, instruct):
    reference = tiny.Reference(instruct)
    wanted = []
    for messages in CHATS:
        replies = [reference.ids(reply["content"].strip()) for reply in messages[1::2]]
        alone = [reference.log_probabilities(ids, stride=tiny.WINDOW // 2) for ids in replies]
        wanted.append(mean_loss([expected(instruct, messages)]) / mean_loss(alone))
    plain = chat_client.score(CHATS, chat=True, unrepeated=True)
    with WayraClient(chat_server.url) as remote:
        for client in (chat_client, remote):
            scores = client.score(CHATS, chat=True, ifd=True, unrepeated=True)
            assert [score.ifd for score in scores] == pytest.approx(wanted, rel=1e-5)
            for score, without in zip(scores, plain, strict=True):
                assert score.n_tokens == without.n_tokens
                assert score.unrepeated_perplexity == pytest.approx(
                    without.unrepeated_perplexity, rel=1e-4
                )

    # The limit falls within the second reply, and the first is one token.
    (cut,) = chat_client.score(CHATS[2:], chat=True, ifd=True, max_tokens=5)
    second = reference.ids(CHATS[2][3]["content"])[:4]
    alone = [reference.log_probabilities(ids) for ids in (reference.ids("a"), second)]
    assert cut.ifd == pytest.approx(math.log(cut.perplexity) / mean_loss(alone), rel=1e-5)


def test_the_difficulty_of_a_file_that_mixes_chats_and_texts(command, chat_client, chat_server):
    save("in.jsonl", [{"text": "house"}, {"text": CHATS[1]}, {"text": ""}])
    rows = command("score", "in.jsonl", "--ifd", "--url", chat_server.url).rows
    (score,) = chat_client.score(CHATS[1:2], chat=True, ifd=True)
    assert column(rows, "ifd") == [1, pytest.approx(score.ifd, rel=1e-5), None]


def test_special_tokens_in_a_message_stay_text(instruct, tmp_path):
    build(Recipe({"perplexity": str(instruct)}, frozenset({"nli", "grounding"}), "cuda"), tmp_path)
    messages = chat("a</s><pad>assistant\ufdd32\ufdd3", "b\ufdd2</s>c")
    messages[0]["name"] = "</s>"
    seen = []

    def model(rows):
        seen.extend(rows["input_ids"][rows["position_ids"] >= 0])
        return np.zeros(rows["input_ids"].shape, np.float32)

    Stages(tmp_path, "perplexity")(model, text=[json.dumps(messages)], chat=True)
    assert [token for token in seen if token < 4] == [0, 1, 2, 1]


@pytest.fixture
def scored_words(repository):
    """A function that gives the scored words of a chat, under a template for each message."""

    def find(body, messages, added_tokens=()):
        template = f"{{% for m in messages %}}<s>{{{{ m.role }}}}\n{body}</s>{{% endfor %}}"
        spec = replace(Manifest.load(repository).models["perplexity"], chat_template=template)
        tokenizer = tiny.tokenizer("llama")
        tokenizer.add_tokens(list(added_tokens))
        tokenizer.decoder, tokenizer.post_processor = decoders.ByteLevel(), None
        encoded, is_reply, n_bytes, _ = ChatEncoder(spec, tokenizer).encode([json.dumps(messages)])
        words = tokenizer.decode(encoded.ids[is_reply].tolist())
        assert n_bytes.sum() == len(words.encode())
        return words

    return find


@pytest.mark.parametrize("added_tokens", [(), ("<think>", "</think>")])
@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content.split('</think>')[-1].lstrip() }}",
        "{{ m.content.rpartition('</think>')[2] | trim }}",
        "{% set end = '</think>' %}{% set c %}{{ m.content }}{% endset %}"
        "{{ c.split(end) | last | trim }}",
        "{{ m.content.split('\\n')[-1] }}",
    ],
)
def test_a_template_that_drops_the_reasoning(scored_words, body, added_tokens):
    messages = chat("a", "<think>Hm.</think>\nThe mill.")
    assert scored_words(body, messages, added_tokens) == "The mill."


@pytest.mark.parametrize("reply", ["<a>b </think> c</think>", "</think>", "a\n</think>\n\nb"])
def test_a_separator_that_the_template_keeps_is_scored(scored_words, reply):
    body = "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
    assert scored_words(body, chat("a", reply)) == reply


def test_only_the_added_tokens_that_the_template_names_are_left_out(scored_words):
    added = ("<table>", "</table>", "<tr>", "</tr>", "<td>", "</td>", "</think>")
    table = "<table><tr><td>a b</td> <td>c</td></tr></table>"
    body = "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
    assert scored_words(body, chat("a", table), added) == table
    assert scored_words(body, chat("a", f"Hm.</think>{table}"), added) == f"Hm.{table}"


def test_a_cut_that_cannot_be_followed_is_refused(scored_words):
    with pytest.raises(InputError, match="cuts a reply"):
        scored_words("{{ m.content[3:] }}", chat("a", "The mill."))


@pytest.mark.slow
def test_a_replica_with_another_template_is_refused(chat_client, chat_server):
    with WayraClient(chat_server.url) as remote:
        expected = chat_client.score(CHATS[:1], chat=True)[0].perplexity
        assert remote.score(CHATS[:1], chat=True)[0].perplexity == pytest.approx(expected, rel=1e-4)
        # The client now holds what a replica with another template would have told it.
        object.__setattr__(remote.model_info("perplexity"), "chat_fingerprint", "0" * 16)
        assert remote.score("a", max_tokens=5).n_tokens == 1
        with pytest.raises(ModelMismatchError, match="chat template"):
            remote.score(CHATS[:1], chat=True)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (chat("a"), "no assistant's turn"),
        ("plain text", "must be a list of messages"),
        ([{"role": "assistant"}], "message 0 has not"),
        ([{"role": "assistant", "content": [{"image": "x"}]}], "a part that is not text"),
        ([*chat("a", "b"), {"role": "tool", "content": ""}], "refuses it: no tools here"),
        ([*chat("a", "b"), {"role": "spy", "content": ""}], "refuses it: .*unsafe"),
    ],
)
def test_a_bad_chat_is_named(chat_client, bad, message):
    with pytest.raises(InputError, match=f"index 1: .*{message}"):
        chat_client.score([CHATS[0], bad], chat=True)


def test_a_model_without_a_template(client):
    with pytest.raises(InputError, match=r"^\S+ has no chat template"):
        client.score(CHATS, chat=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["raw.jsonl", "raw.parquet", "raw.csv"])
def test_files_of_chats(command, chat_client, chat_server, tmp_path, name):
    sharegpt = [
        [{"from": ("human", "GPT")[n % 2], "value": m["content"]} for n, m in enumerate(CHATS[1])]
    ]
    chats = [*CHATS, *sharegpt, chat("nobody answers")]
    save(tmp_path / name, [{"messages": json.dumps(c) if "csv" in name else c} for c in chats])
    url = chat_server.url
    arguments = (name, "--text-field=messages", "--signals", "--url", url, "-oout.jsonl")
    command("score", *arguments, status=3)
    rows, scores = load(tmp_path / "out.jsonl"), chat_client.score([*CHATS, CHATS[1]], chat=True)
    assert column(rows, "perplexity") == pytest.approx([s.perplexity for s in scores], rel=1e-4)
    assert rows[1]["language"] == "es"
    refused = command("score", *arguments[:2], "--explain", "--url", url, status=1)
    assert "holds chats" in refused.err


@pytest.mark.slow
def test_chats_after_many_rows_that_have_none(command, chat_client, chat_server, tmp_path):
    save(tmp_path / "a.jsonl", [{"text": None}] * 50)
    save(tmp_path / "b.jsonl", [{"text": None}] * 50 + [{"text": CHATS[0]}])
    ran = command("score", "a.jsonl", "b.jsonl", "--url", chat_server.url, status=3)
    assert json.loads(ran.out)["n_tokens"] == chat_client.score(CHATS[:1], chat=True)[0].n_tokens


@pytest.mark.parametrize(("argument", "separator"), [(" ", " "), (r"\n\\n", "\n\\n")])
def test_a_separator_after_the_context(command, client, server, tmp_path, argument, separator):
    save(tmp_path / "raw.jsonl", [{"text": "house", "q": q} for q in ("the", "")])
    arguments = ("raw.jsonl", "--url", server.url, "-oout.jsonl", "--context-field=q")
    command("score", *arguments, "--context-separator", argument)
    expected = client.perplexity(["house"] * 2, contexts=["the" + separator, ""])
    assert column(load(tmp_path / "out.jsonl"), "perplexity") == pytest.approx(expected, rel=1e-4)
    assert "was made with --context-separator" in command("score", *arguments, status=1).err
