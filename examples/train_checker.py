"""Train a grounding checker on your own labelled answers, to serve with `wayra serve --grounding`.

    python examples/train_checker.py answers.jsonl -o checker/

A checker says whether an answer is supported by its sources. This one is a "marker": an encoder
that reads the sources and the answer together, and classifies each token of the answer as
supported or unsupported. The result is a plain transformers checkpoint.

Each row of the input has these fields:

  answer             the text to check
  sources            a text, or a list of texts or of objects with a `text`
  question           optional
  unsupported_spans  a list of [start, end] in the answer's characters; empty if all is supported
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

# The labels of tokens. The loss skips those that are IGNORED, which are all but the answer's.
SUPPORTED = 0
UNSUPPORTED = 1
IGNORED = -100

MAX_TOKENS_PER_EXAMPLE = 4096
DEFAULT_BASE = "answerdotai/ModernBERT-large"
DEFAULT_BASE_LAYERS = 19
"""The first layers of a large encoder check answers better than all those of a small one."""
SERVABLE_MODEL_TYPES = ("bert", "deberta-v2", "distilbert", "modernbert", "roberta", "xlm-roberta")

Example = dict[str, list[int]]
"""The tokenizer's outputs for one row, and its `labels`. Each list has a value for every token."""
Batch = list[Example]


def read_examples(path: Path, tokenizer: Any) -> Iterator[Example]:
    """Yield the examples of a JSON Lines file, or exit with the line number of a bad row."""
    for line_number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number}"
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            sys.exit(f"{location} is no JSON object; the file must be plain JSON Lines in UTF-8")
        try:
            example = encode_row(row, tokenizer)
        except KeyError as error:
            sys.exit(f"{location}: the row has no {error}")
        except (ValueError, TypeError) as error:
            sys.exit(f"{location}: {error}")
        # An empty answer has no labelled token, and its loss would be NaN.
        if any(label != IGNORED for label in example["labels"]):
            yield example


def encode_row(row: dict[str, Any], tokenizer: Any) -> Example:
    """Tokenize a row as Wayra will when it serves the checker, and label the answer's tokens.

    The input is a pair of texts. The first has the question and then each source, on lines of
    their own. The second is the answer.
    """
    answer = row["answer"]
    sources = parse_if_json_list(row["sources"])
    question = row.get("question")
    # pandas writes a missing question as NaN.
    if question is None or (isinstance(question, float) and math.isnan(question)):
        question = ""
    if not isinstance(answer, str) or not isinstance(question, str):
        raise ValueError("the answer and the question must be texts")
    if not isinstance(sources, list):
        sources = [sources]
    lines = [question.strip(), *(source_text(source) for source in sources)]
    context = "\n".join(line for line in lines if line)

    spans = parse_spans(parse_if_json_list(row["unsupported_spans"]), len(answer))
    if str(row.get("supported")).lower() in ("false", "0", "no") and not spans:
        raise ValueError("the answer is unsupported, and no span says where")

    encoding = tokenizer(context, answer, return_offsets_mapping=True, split_special_tokens=True)
    offsets = encoding.pop("offset_mapping")
    labels = []
    for sequence_id, (token_start, token_end) in zip(encoding.sequence_ids(), offsets, strict=True):
        if sequence_id != 1:  # the token is of the context, or is a special token
            labels.append(IGNORED)
        elif any(token_start < end and start < token_end for start, end in spans):
            labels.append(UNSUPPORTED)
        else:
            labels.append(SUPPORTED)
    return {**encoding, "labels": labels}


def parse_if_json_list(value: Any) -> Any:
    """Decode a list that was saved as JSON inside a text, as a table's export does."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            return json.loads(value)
    return value


def source_text(source: Any) -> str:
    """Return a source's text. An object with no field for its text is read as compact JSON."""
    if isinstance(source, str):
        return source
    if not isinstance(source, dict):
        raise ValueError(f"a source must be a text or an object, not {source!r:.40}")
    for key in ("text", "content", "page_content"):
        if isinstance(source.get(key), str):
            return source[key]
    return json.dumps(source, ensure_ascii=False, separators=(",", ":"))


def parse_spans(raw_spans: Any, answer_length: int) -> list[tuple[int, int]]:
    """Check a row's spans, each of which is `[start, end]` or an object with those two keys."""
    if not isinstance(raw_spans, list):
        raise ValueError("unsupported_spans must be a list, empty if all is supported")
    spans = []
    for span in raw_spans:
        match span:
            case [int(start), int(end)] | {"start": int(start), "end": int(end)} if (
                0 <= start < end <= answer_length
            ):
                spans.append((start, end))
            case _:
                raise ValueError(
                    f"{span!r:.40} is no [start, end] with 0 <= start < end <= {answer_length}"
                )
    return spans


def token_count(example: Example) -> int:
    return len(example["labels"])


def drop_long_examples(examples: list[Example], max_tokens: int) -> list[Example]:
    """Return the examples that fit the model, and say how many did not. Exit if none fits."""
    kept = [example for example in examples if token_count(example) <= max_tokens]
    dropped_count = len(examples) - len(kept)
    if dropped_count:
        summary = f"{dropped_count:,} of {len(examples):,} rows have over {max_tokens:,} tokens"
        if not kept:
            sys.exit(f"{summary}; give them fewer sources, or take a --base that reads more")
        print(f"{summary}, and are left out", file=sys.stderr)
    return kept


def make_batches(examples: list[Example], tokens_per_batch: int) -> list[Batch]:
    """Return one epoch's batches, in random order.

    A batch holds examples of similar length, so that little of it is padding. The lengths are
    jittered, so that each epoch groups the examples differently.
    """
    by_length = sorted(
        examples, key=lambda example: token_count(example) * random.uniform(0.85, 1.15)
    )
    batches: list[Batch] = []
    batch: Batch = []
    for example in by_length:
        width = max(token_count(member) for member in [*batch, example])
        if batch and (len(batch) + 1) * width > tokens_per_batch:
            batches.append(batch)
            batch = []
        batch.append(example)
    batches.append(batch)
    return random.sample(batches, len(batches))


def load_base(base: str, layer_count: int | None) -> tuple[Any, Any]:
    """Return the base's tokenizer, and a model of its first layers under a new two-class head."""
    config = transformers.AutoConfig.from_pretrained(base)
    if config.model_type not in SERVABLE_MODEL_TYPES:
        servable = ", ".join(SERVABLE_MODEL_TYPES)
        raise ValueError(f"it is a {config.model_type}; a marker is one of {servable}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    # Without the tokenizer's files, transformers silently makes a nearly empty one.
    if len(tokenizer) < config.vocab_size // 2:
        raise ValueError("its tokenizer's files are missing")

    config.id2label = {SUPPORTED: "supported", UNSUPPORTED: "unsupported"}
    config.label2id = {name: index for index, name in config.id2label.items()}
    config.grounding_format = "marker"  # tells Wayra how this checker takes its input
    if layer_count:
        if layer_count > config.num_hidden_layers:
            raise ValueError(f"it has only {config.num_hidden_layers} layers")
        print(f"keeping {layer_count} of the {config.num_hidden_layers} layers", file=sys.stderr)
        config.num_hidden_layers = layer_count
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layer_count]
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        base,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # the base may have another head, such as NLI's three classes
    )
    return tokenizer, model


def max_example_tokens(model: Any, tokenizer: Any) -> int:
    """Return the length of the longest example to train on."""
    positions = model.config.max_position_embeddings
    if "roberta" in model.config.model_type:
        positions -= 2  # RoBERTa numbers its tokens from 2
    return min(MAX_TOKENS_PER_EXAMPLE, positions, tokenizer.model_max_length)


def train(model: Any, epochs: list[list[Batch]], collate: Any, learning_rate: float) -> None:
    """Train the model in place, on a GPU if there is one. Exit if the loss stops being finite."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate, fused=True)
    step_count = sum(len(batches) for batches in epochs)
    scheduler = transformers.get_linear_schedule_with_warmup(
        optimizer, num_warmup_steps=step_count // 10, num_training_steps=step_count
    )
    for epoch, batches in enumerate(epochs, start=1):
        total_loss = torch.zeros((), device=device)  # on the device, so that no step waits for it
        for batch in tqdm(batches, f"epoch {epoch} of {len(epochs)}", leave=False, disable=None):
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = model(**collate(batch).to(device)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            total_loss += loss.detach()
        print(f"epoch {epoch}: loss {total_loss / len(batches):.4f} on {device}", file=sys.stderr)
        if not total_loss.isfinite():
            sys.exit("the training diverged; lower --rate")


def parse_arguments() -> argparse.Namespace:
    """Parse the command line, and refuse what would otherwise fail only after the training."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("answers", type=Path, help="JSON Lines")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new folder")
    parser.add_argument(
        "--base", default=DEFAULT_BASE, help=f"the encoder to start from (default: {DEFAULT_BASE})"
    )
    parser.add_argument(
        "--layers",
        type=int,
        help=f"how many of its layers to keep (default: {DEFAULT_BASE_LAYERS} of the default "
        "encoder, and all of any other)",
    )
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rate", type=float, default=4e-5, help="the peak learning rate")
    parser.add_argument("--batch", type=int, default=4096, help="the batch size, in tokens")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    if not args.answers.is_file():
        parser.error(f"{args.answers} is no file")
    if args.layers is None and args.base == DEFAULT_BASE:
        args.layers = DEFAULT_BASE_LAYERS
    for name in ("layers", "epochs", "rate", "batch"):
        value = getattr(args, name)
        if value is not None and not 0 < value < math.inf:
            parser.error(f"--{name} must be a number above 0")
    if not 0 <= args.seed < 2**32:
        parser.error(f"--seed must be from 0 to {2**32 - 1}")
    if os.path.lexists(args.output):
        parser.error(f"{args.output} exists; name a new folder")
    ancestors = args.output.absolute().parents
    existing_ancestor = next(path for path in ancestors if os.path.lexists(path))
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        parser.error(f"no folder can be made in {existing_ancestor}")
    return args


def main() -> None:
    args = parse_arguments()
    transformers.set_seed(args.seed)
    transformers.logging.set_verbosity_error()  # or it lists each weight of the dropped layers
    # cuDNN plans its attention anew for each length, which takes longer than the step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        tokenizer, model = load_base(args.base, args.layers)
    except (OSError, ValueError) as error:
        sys.exit(f"--base {args.base}: {error}")

    examples = list(read_examples(args.answers, tokenizer))
    examples = drop_long_examples(examples, max_example_tokens(model, tokenizer))
    if not any(UNSUPPORTED in example["labels"] for example in examples):
        sys.exit(f"{args.answers} has no unsupported span to learn from")

    epochs = [make_batches(examples, args.batch) for _ in range(args.epochs)]
    collate = transformers.DataCollatorForTokenClassification(tokenizer, pad_to_multiple_of=16)
    train(model, epochs, collate, args.rate)
    model.save_pretrained(args.output)
    tokenizer.save_pretrained(args.output)
    print(f"trained on {len(examples):,} answers; serve it with --grounding {args.output}")


if __name__ == "__main__":
    main()
