"""Train a token marker on your own labelled answers, to serve with `wayra serve --grounding`.

    python examples/train_checker.py answers.jsonl -o checker/

Each row has `answer`, `sources` (texts, or objects with a `text`), perhaps `question`, and
`unsupported_spans`: a list of `[start, end]` in the answer's characters, empty if all is supported.
"""

import argparse
import json
import math
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

SUPPORTED, UNSUPPORTED, IGNORED = 0, 1, -100
WINDOW = 4096
BASE, BASE_LAYERS = "answerdotai/ModernBERT-large", 19
"""The first layers of a large encoder check answers better than all those of a small one."""
SERVED = ("bert", "deberta-v2", "distilbert", "modernbert", "roberta", "xlm-roberta")
Example = dict[str, list[int]]


def example(row: dict[str, Any], tokenizer: Any) -> Example:
    """As Wayra's format `marker` has it: question and sources a line each, then the answer."""
    answer, question, sources = row["answer"], row.get("question"), unquoted(row["sources"])
    question = "" if question is None or question != question else question  # pandas writes NaN
    if not isinstance(answer, str) or not isinstance(question, str):
        raise ValueError("the answer and the question must be texts")
    lines = [question.strip(), *map(text_of, sources if isinstance(sources, list) else [sources])]
    spans = spans_of(unquoted(row["unsupported_spans"]), len(answer))
    if str(row.get("supported")).lower() in ("false", "0", "no") and not spans:
        raise ValueError("the answer is unsupported, and no span says where")
    pair = tokenizer(
        "\n".join(filter(None, lines)),
        answer,
        return_offsets_mapping=True,
        split_special_tokens=True,
    )
    labels = [
        int(any(a < end and start < b for start, end in spans)) if text == 1 else IGNORED
        for text, (a, b) in zip(pair.sequence_ids(), pair.pop("offset_mapping"), strict=True)
    ]
    return {**pair, "labels": labels}


def unquoted(value: Any) -> Any:
    """A table's export holds a list as JSON in a text."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            return json.loads(value)
    return value


def text_of(source: Any) -> str:
    if isinstance(source, str):
        return source
    if not isinstance(source, dict):
        raise ValueError(f"a source must be a text or an object, not {source!r:.40}")
    given = (source.get(key) for key in ("text", "content", "page_content"))
    record = json.dumps(source, ensure_ascii=False, separators=(",", ":"))
    return next((each for each in given if isinstance(each, str)), record)


def spans_of(given: Any, length: int) -> list[tuple[int, int]]:
    if not isinstance(given, list):
        raise ValueError("unsupported_spans must be a list, empty if all is supported")
    spans = []
    for span in given:
        match span:
            case [int(a), int(b)] | {"start": int(a), "end": int(b)} if 0 <= a < b <= length:
                spans.append((a, b))
            case _:
                raise ValueError(
                    f"{span!r:.40} is no [start, end] with 0 <= start < end <= {length}"
                )
    return spans


def read(path: Path, tokenizer: Any) -> Iterator[Example]:
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        where, row = f"{path}, line {number}", None
        if not line.strip():
            continue
        with suppress(ValueError):
            row = json.loads(line)
        if not isinstance(row, dict):
            sys.exit(f"{where} is no JSON object; the file must be plain JSON Lines in UTF-8")
        try:
            each = example(row, tokenizer)
        except KeyError as error:
            sys.exit(f"{where}: the row has no {error}")
        except (ValueError, TypeError) as error:
            sys.exit(f"{where}: {error}")
        if max(each["labels"]) != IGNORED:  # an empty answer's loss would be NaN
            yield each


def batches(examples: list[Example], tokens: int) -> list[list[Example]]:
    """In random order. Each holds examples of about one length, so that little is padding."""
    found: list[list[Example]] = [[]]
    for each in sorted(examples, key=lambda each: len(each["labels"]) * random.uniform(0.85, 1.15)):
        larger = [*found[-1], each]
        if found[-1] and len(larger) * max(len(one["labels"]) for one in larger) > tokens:
            found.append([])
        found[-1].append(each)
    return random.sample(found, len(found))


def fitting(examples: list[Example], window: int) -> list[Example]:
    kept = [each for each in examples if len(each["labels"]) <= window]
    if left_out := len(examples) - len(kept):
        counts = f"{left_out:,} of {len(examples):,} rows have over {window:,} tokens"
        if not kept:
            sys.exit(f"{counts}; give them fewer sources, or take a --base that reads more")
        print(f"{counts}, and are left out", file=sys.stderr)
    return kept


def load(base: str, layers: int | None) -> tuple[Any, Any]:
    """The base's tokenizer, and its first layers under a new head."""
    config = transformers.AutoConfig.from_pretrained(base)
    if config.model_type not in SERVED:
        raise ValueError(f"it is a {config.model_type}; a marker is one of {', '.join(SERVED)}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    if len(tokenizer) < config.vocab_size // 2:  # transformers then makes an empty one
        raise ValueError("its tokenizer's files are missing")
    config.id2label = {SUPPORTED: "supported", UNSUPPORTED: "unsupported"}
    config.label2id = {name: index for index, name in config.id2label.items()}
    config.grounding_format = "marker"
    if layers:
        if layers > config.num_hidden_layers:
            raise ValueError(f"it has only {config.num_hidden_layers} layers")
        print(f"keeping {layers} of the {config.num_hidden_layers} layers", file=sys.stderr)
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        base,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # such as an NLI model's three classes
    )
    return tokenizer, model


def train(model: Any, epochs: list[list[list[Example]]], collate: Any, rate: float) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), rate, fused=True)
    steps = sum(map(len, epochs))
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for number, epoch in enumerate(epochs, 1):
        total = torch.zeros((), device=device)
        for batch in tqdm(epoch, f"epoch {number} of {len(epochs)}", leave=False, disable=None):
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = model(**collate(batch).to(device)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            total += loss.detach()
        print(f"epoch {number}: loss {total / len(epoch):.4f} on {device}", file=sys.stderr)
        if not total.isfinite():
            sys.exit("the training diverged; lower --rate")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("answers", type=Path, help="JSON Lines")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new folder")
    parser.add_argument("--base", default=BASE, help=f"an encoder; by default {BASE}")
    parser.add_argument(
        "--layers", type=int, help=f"how many of its layers to keep: {BASE_LAYERS} of that, or all"
    )
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rate", type=float, default=4e-5)
    parser.add_argument("--batch", type=int, default=4096, help="in tokens")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.answers.is_file():
        parser.error(f"{args.answers} is no file")
    if args.layers is None and args.base == BASE:
        args.layers = BASE_LAYERS
    for name in ("layers", "epochs", "rate", "batch"):
        if (value := getattr(args, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name} must be a number above 0")
    if not 0 <= args.seed < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}")
    if os.path.lexists(args.output):
        parser.error(f"{args.output} exists; name a new folder")
    above = next(each for each in args.output.absolute().parents if os.path.lexists(each))
    if not (above.is_dir() and os.access(above, os.W_OK)):  # now, and not after the training
        parser.error(f"no folder can be made in {above}")
    return args


def main() -> None:
    args = arguments()
    transformers.set_seed(args.seed)
    transformers.logging.set_verbosity_error()  # it would list each weight of the layers left off
    # cuDNN plans its attention anew for each length, which takes longer than the step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        tokenizer, model = load(args.base, args.layers)
    except (OSError, ValueError) as error:
        sys.exit(f"--base {args.base}: {error}")
    positions = model.config.max_position_embeddings - 2 * ("roberta" in model.config.model_type)
    window = min(WINDOW, positions, tokenizer.model_max_length)
    examples = fitting(list(read(args.answers, tokenizer)), window)
    if not any(UNSUPPORTED in each["labels"] for each in examples):
        sys.exit(f"{args.answers} has no unsupported span to learn from")
    epochs = [batches(examples, args.batch) for _ in range(args.epochs)]
    collate = transformers.DataCollatorForTokenClassification(tokenizer, pad_to_multiple_of=16)
    train(model, epochs, collate, args.rate)
    model.save_pretrained(args.output)
    tokenizer.save_pretrained(args.output)
    print(f"trained on {len(examples):,} answers; serve it with --grounding {args.output}")


if __name__ == "__main__":
    main()
