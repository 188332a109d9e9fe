#!/usr/bin/env python3
"""Train the models beside which `scripts/benchmark.py --student` times a student.

They have the shapes that curators use, since a model's size decides how often it misses the cache:

  pieces.model, kenlm.bin   CCNet's perplexity: SentencePiece with 65,536 pieces, and a 5-gram
                            model in KenLM's fastest form, the probing hash table
  fasttext.bin              a quality classifier: words and word pairs, in 100 dimensions

Only their speed is compared, so the classifier learns an arbitrary label. About 200 MB of text is
enough. KenLM's `lmplz` and `build_binary`, and the `fasttext` program, must be on PATH.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import sentencepiece

PROGRAMS = ("lmplz", "build_binary", "fasttext")
PIECE_COUNT = 65_536
LINES_FOR_PIECES = 100_000


def read_texts(files: list[Path]) -> Iterator[str]:
    for file in files:
        with file.open("rb") as lines:
            yield from (json.loads(line)["text"] for line in lines)


def read_lines(files: list[Path]) -> Iterator[str]:
    for text in read_texts(files):
        yield from filter(str.strip, text.splitlines())


def train_kenlm(files: list[Path], folder: Path, scratch: Path) -> None:
    with (folder / "pieces.model").open("wb") as model_file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=read_lines(files),
            model_writer=model_file,
            vocab_size=PIECE_COUNT,
            hard_vocab_limit=False,
            input_sentence_size=LINES_FOR_PIECES,
            minloglevel=2,
        )
    tokenizer = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))
    pieces, arpa = scratch / "pieces.txt", scratch / "model.arpa"
    with pieces.open("w", encoding="utf-8") as file:
        for line in read_lines(files):
            print(*tokenizer.encode(line, out_type=str), file=file)
    options = ["-o", "5", "-S", "2G", "-T", str(scratch), "--discount_fallback", "--skip_symbols"]
    # Dropping the longer n-grams that were seen once makes the model smaller, and so faster.
    options += ["--prune", "0", "0", "1"]
    subprocess.run(["lmplz", *options, "--text", pieces, "--arpa", arpa], check=True)
    subprocess.run(["build_binary", "probing", arpa, folder / "kenlm.bin"], check=True)


def train_fasttext(files: list[Path], folder: Path, scratch: Path) -> None:
    examples = scratch / "examples.txt"
    with examples.open("w", encoding="utf-8") as file:
        for text in read_texts(files):
            print(f"__label__{len(text) % 2}", *text.split(), file=file)
    paths = ["-input", str(examples), "-output", str(folder / "fasttext")]
    options = ["-wordNgrams", "2", "-dim", "100", "-minCount", "3", "-epoch", "1", "-thread", "2"]
    subprocess.run(["fasttext", "supervised", *paths, *options, "-verbose", "0"], check=True)
    (folder / "fasttext.vec").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, help='JSON Lines with "text"')
    parser.add_argument("--out", type=Path, required=True, help="the folder for the models")
    args = parser.parse_args()
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        parser.error(f"not on PATH: {', '.join(missing)}")
    args.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        train_kenlm(args.files, args.out, Path(scratch))
        train_fasttext(args.files, args.out, Path(scratch))


if __name__ == "__main__":
    main()
