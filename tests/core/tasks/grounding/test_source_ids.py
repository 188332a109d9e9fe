"""A source's id is repeated in each claim's evidence, so its length has a limit."""

import json

import pytest

from wayra import InputError
from wayra.protocol.grounding_items import MAX_ID_CHARACTERS, encode_item
from wayra_core.tasks.grounding.sources import Sources

TEXT = "The library opened in 1952."
LONGEST = "x" * MAX_ID_CHARACTERS


def test_the_client_refuses_a_long_id_before_it_is_sent():
    error = encode_item((TEXT, [TEXT, {"id": LONGEST + "x", "text": TEXT}]))
    assert error.reason == "the id of the source at 1 has 4,097 characters; the limit is 4,096"


@pytest.mark.parametrize(
    "source_id", [LONGEST + "x", [LONGEST], {"a": LONGEST}, 10**4200], ids=type
)
@pytest.mark.parametrize("key", ["text", "field_of_a_record"])
def test_the_core_refuses_a_long_id_of_any_type(source_id, key):
    with pytest.raises(InputError, match="the id of the source at 0 has"):
        Sources(json.dumps([{"id": source_id, key: TEXT}]))


def test_an_id_within_the_limit_comes_back_whole_and_counts_as_work(client):
    sources = [{"id": LONGEST, "text": TEXT}]
    assert client.grounding(TEXT, sources).claims[0].evidence.id == LONGEST
    with pytest.raises(InputError, match="too much work"):
        client.grounding(["It opened."] * 10_000, sources)
