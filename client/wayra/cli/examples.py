"""The examples that each command's `--help` shows before its options.

They are in one place so that they can be read side by side. A test parses every one of them.
"""

import argparse
import textwrap

EXAMPLES = {
    "score": {
        "Print each row with its perplexity": "wayra score texts.jsonl",
        "Clean and score a crawl": "wayra score raw/ --clean --signals -o scored/",
        "Score with a student": "wayra score raw/ --model student/ -o scored/",
    },
    "nli": {
        "Judge rows that have a premise and a hypothesis": "wayra nli pairs.jsonl -o judged.jsonl",
    },
    "classify": {
        "Rate pages with a quality filter": (
            "wayra classify raw/ --model HuggingFaceFW/fineweb-edu-classifier -o rated/"
        ),
    },
    "zero-shot": {
        "Sort texts by topic": "wayra zero-shot raw/ --labels sport,cooking,politics -o topics/",
    },
    "ground": {
        "Check rows that have an answer and sources": "wayra ground log.jsonl -o checked.jsonl",
        "Flag more answers": "wayra ground log.jsonl --threshold 0.8 -o strict.jsonl",
    },
    "distill": {
        "Learn the default language model's perplexity": "wayra distill raw/ -o student/",
        "Learn one of the rows' fields": "wayra distill labelled/ --field score -o quality/",
        "Learn to find a domain": "wayra distill raw/ --like medicine/ -o medical/",
    },
    "train-checker": {
        "Learn from labelled answers": "wayra train-checker labelled.jsonl -o checker/",
    },
    "clean": {
        "Keep the main text of Common Crawl's pages": "wayra clean 'crawl/*.wet.gz' -o cleaned/",
    },
    "signals": {
        "Add language, repetition and junk": "wayra signals raw/ -o marked/",
    },
    "filter": {
        "Drop the 5% of each language with the highest perplexity": (
            "wayra filter scored/ --by language --max-percentile 95 -o kept/"
        ),
        "Keep the rows that meet a condition": 'wayra filter scored/ --where "junk < 0.5" -o kept/',
        "Keep a billion tokens": "wayra filter scored/ --lowest 1B --count-field n_tokens -o kept/",
    },
    "report": {
        "Show each language's scores": "wayra report scored/ --by language -o report.html",
    },
    "evaluate": {
        "See how well junk finds the rows that you labelled as bad": (
            "wayra evaluate labelled.jsonl --field junk --label bad"
        ),
    },
    "serve": {
        "Serve the default models": "wayra serve",
        "Serve only the checker of answers": "wayra serve --perplexity none --nli none",
        "Serve a built folder to the network": (
            "wayra serve --repository built/ --host 0.0.0.0 --token-file token"
        ),
    },
    "build": {
        "Build only the language model": "wayra build --out built/ --nli none --grounding none",
    },
    "info": {
        "Describe a server": "wayra info --url localhost:8001",
    },
    "verify": {
        "Check that a server is healthy": "wayra verify --url localhost:8001 --quick",
    },
}
"""For each command, its examples by what they do."""

_WIDTH = 79


def format_examples(command: str) -> str:
    """Write a command's examples as lines of a shell script, each below a comment."""
    return "\n".join(f"# {purpose}\n{line}" for purpose, line in EXAMPLES[command].items())


def add_to_help(command: str, parser: argparse.ArgumentParser) -> None:
    """Begin a command's help with a short line of usage, what the command does, and its examples.

    argparse's own usage would list every option, and push the examples off the screen.
    """
    required = [
        f"{action.option_strings[0]} {action.metavar}"
        for action in parser._actions
        if action.required and action.option_strings
    ]
    inputs = ["[INPUT ...]"] if any(action.dest == "inputs" for action in parser._actions) else []
    parser.usage = " ".join(["%(prog)s", *inputs, *required, "[options]"])

    summary = (parser.description or "").strip().rstrip(".")
    sentence = textwrap.fill(f"{summary[0].upper()}{summary[1:]}.", _WIDTH)
    parser.description = (
        f"{sentence}\n\nexamples:\n{textwrap.indent(format_examples(command), '  ')}"
    )
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
