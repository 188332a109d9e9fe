"""An option that takes one value is refused if it is repeated, and not silently replaced."""

import pytest

from wayra import cli


@pytest.mark.parametrize(
    "arguments",
    [
        "score in.jsonl --text-field a --text-field b",
        "score in.jsonl --model a --perplexity b",
        "filter in.jsonl --where a --where=b",
        "filter in.jsonl --by a --by b",
        "nli in.jsonl -o a --output b",
        "serve --port 1 --port 2",
    ],
)
def test_a_repeated_option(arguments, capsys):
    with pytest.raises(SystemExit) as exit:
        cli.main(arguments.split())
    assert exit.value.code == 2
    assert "was given twice, but takes only one value" in capsys.readouterr().err


@pytest.mark.parametrize("values", [("8", "16"), ("es=8", "es=16")])
def test_two_windows_for_one_model(command, values):
    flags = [f"--window={value}" for value in values]
    assert "--window was given twice" in command("build", "--out=x", *flags, status=1).err
