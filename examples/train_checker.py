"""Train a token marker on your own labelled answers, to serve with `wayra serve --grounding`.

    python examples/train_checker.py answers.jsonl -o checker/

Each row has `answer`, `sources` (texts, or objects with a `text`), perhaps `question`, and
`unsupported_spans`: a list of `[start, end]` in the answer's characters, empty if all is supported.
"""

import argparse
import json
import math
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

SUPPORTED, UNSUPPORTED, IGNORED = 0, 1, -100
WINDOW = 4096
BASE, BASE_LAYERS = "answerdotai/ModernBERT-large", 19
"""The first layers of a large encoder check answers better than all those of a small one."""
Example = dict[str, list[int]]


def example(row: dict[str, Any], tokenizer: Any) -> Example:
    """As Wayra's format `marker` has it: question and sources a line each, then the answer."""
    sources = row["sources"] if isinstance(row["sources"], list) else [row["sources"]]
    lines = [(row.get("question") or "").strip(), *map(text_of, sources)]
    answer, spans = row["answer"], row["unsupported_spans"]
    if not all(0 <= start < end <= len(answer) for start, end in spans):
        raise ValueError(f"a span of {spans} lies outside the answer's {len(answer)} characters")
    if row.get("supported") is False and not spans:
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


def text_of(source: str | dict[str, Any]) -> str:
    if isinstance(source, str):
        return source
    given = (source.get(key) for key in ("text", "content", "page_content"))
    record = json.dumps(source, ensure_ascii=False, separators=(",", ":"))
    return next((each for each in given if isinstance(each, str)), record)


def read(path: Path, tokenizer: Any) -> Iterator[Example]:
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            each = example(json.loads(line), tokenizer) if line.strip() else None
            if each and max(each["labels"]) != IGNORED:  # an empty answer's loss would be NaN
                yield each
        except KeyError as error:
            sys.exit(f"{path}, line {number}: the row has no {error}")
        except (ValueError, TypeError) as error:
            sys.exit(f"{path}, line {number}: {error}")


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


def marker_config(base: str, layers: int | None) -> Any:
    config = transformers.AutoConfig.from_pretrained(base)
    config.id2label = {SUPPORTED: "supported", UNSUPPORTED: "unsupported"}
    config.label2id = {name: index for index, name in config.id2label.items()}
    if layers and layers < config.num_hidden_layers:
        print(f"keeping {layers} of the {config.num_hidden_layers} layers", file=sys.stderr)
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    config.grounding_format = "marker"
    return config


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
    try:  # now, and not after the training
        args.output.mkdir(parents=True)
        args.output.rmdir()
    except OSError as error:
        parser.error(f"{args.output}: {error.strerror}; name a new folder")
    return args


def main() -> None:
    args = arguments()
    transformers.set_seed(args.seed)
    transformers.logging.set_verbosity_error()  # it would list each weight of the layers left off
    # cuDNN plans its attention anew for each length, which takes longer than the step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        config = marker_config(args.base, args.layers)
        tokenizer = transformers.AutoTokenizer.from_pretrained(args.base)
    except (OSError, ValueError) as error:
        sys.exit(f"--base {args.base}: {error}")
    window = min(WINDOW, config.max_position_embeddings, tokenizer.model_max_length)
    examples = fitting(list(read(args.answers, tokenizer)), window)
    if not any(UNSUPPORTED in each["labels"] for each in examples):
        sys.exit(f"{args.answers} has no unsupported span to learn from")
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        args.base,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # such as an NLI model's three classes
    )
    epochs = [batches(examples, args.batch) for _ in range(args.epochs)]
    collate = transformers.DataCollatorForTokenClassification(tokenizer, pad_to_multiple_of=16)
    train(model, epochs, collate, args.rate)
    model.save_pretrained(args.output)
    tokenizer.save_pretrained(args.output)
    print(f"trained on {len(examples):,} answers; serve it with --grounding {args.output}")


if __name__ == "__main__":
    main()
