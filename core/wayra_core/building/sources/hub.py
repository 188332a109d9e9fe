"""Downloads a checkpoint from the Hugging Face hub into the hub's own cache.

`sources.find` calls this module for a name that is not a local path. Only the files that Wayra
needs are fetched, and those that are cached already are not fetched again. The cache keeps each
commit of a repository in a *snapshot* folder, which is named after the commit.

huggingface_hub is imported inside the functions, so that local models don't wait for it.

A *student* is a small model that `wayra distill` made. It reads bytes, so it has no tokenizer.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.building.process_state import only_errors_logged
from wayra_core.building.sources import layout
from wayra_core.building.sources.config_check import check_config
from wayra_core.building.sources.source import Source


def download(name: str, task: str, format: str | None) -> Source:
    """Download `owner/model[@revision]`, or raise `SetupError` if it can't be had or serve `task`.

    `format` is the input format that the user asked for, or None to infer it.
    """
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    snapshot = None
    try:
        with only_errors_logged("huggingface_hub"):  # it would warn of each of its retries
            # The config comes first, so that an unsuitable model costs no download of weights.
            config_path = Path(
                hf_hub_download(repository, layout.CONFIG, revision=revision or None)
            )
            snapshot = config_path.parent
            kind = check_config(name, task, layout.read_json_object(config_path), format)
            _download_model_files(repository, snapshot, needs_tokenizer=kind.student is None)
    except SetupError:
        raise
    except Exception as error:  # the hub's HTTP client and its Xet client share no base error
        raise _explain_failure(name, error, has_config=snapshot is not None) from None
    layout.refuse_adapter(name, snapshot)
    layout.require_weights(name, snapshot)
    return Source(
        repository, snapshot, commit=snapshot.name, student=kind.student, format=kind.format
    )


def _download_model_files(repository: str, snapshot: Path, *, needs_tokenizer: bool) -> None:
    """Add the tokenizer and the weights to a snapshot that holds the config."""
    from huggingface_hub import constants, snapshot_download

    def fetch(patterns: list[str]) -> None:
        with _download_bar(repository) as bar_class:
            snapshot_download(
                repository,
                revision=snapshot.name,
                allow_patterns=patterns,
                tqdm_class=bar_class,
                # Given a commit, some versions would ask the hub for its files even when offline.
                local_files_only=constants.HF_HUB_OFFLINE,
            )

    fetch(
        [
            *layout.TOKENIZER_PATTERNS,
            *layout.CHAT_TEMPLATE_PATTERNS,
            *layout.SAFETENSORS_PATTERNS,
            layout.ADAPTER_CONFIG,  # only so that an adapter is noticed and refused
        ]
    )
    # Each fallback is fetched only if needed, because repositories often hold the weights twice.
    if not layout.weight_files(snapshot):
        fetch(layout.PICKLED_WEIGHTS_PATTERNS)
    if needs_tokenizer and not (snapshot / layout.TOKENIZER).exists():
        fetch(layout.SLOW_TOKENIZER_PATTERNS)
    # An index may name shards that none of the patterns match.
    shards = layout.shard_names(layout.weight_files(snapshot))
    missing_shards = [shard for shard in shards if not (snapshot / shard).exists()]
    if missing_shards:
        fetch(missing_shards)


@contextmanager
def _download_bar(repository: str) -> Iterator[Any]:
    """Give `snapshot_download` a class of progress bar that shows only if something is downloaded.

    The hub's own bars show at every start, even when all the files are in its cache.
    """
    from huggingface_hub.utils.tqdm import tqdm

    open_bars = ExitStack()  # the hub leaves its bars open

    class DownloadBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            # The hub also makes bars that count files, and bytes on the network.
            options["disable"] = options.get("name") != "huggingface_hub.snapshot_download"
            options["bar_format"] = f"wayra: downloading {repository}: {{n_fmt}}B of {{total_fmt}}B"
            super().__init__(*args, **options | {"position": 0, "mininterval": 1})
            open_bars.callback(self.close)

        def display(self, *args: Any, **options: Any) -> Any:
            return super().display(*args, **options) if self.total else False

        def close(self) -> None:
            self.leave = bool(self.total)  # a bar that stays ends with a line break
            super().close()

    with open_bars:
        yield DownloadBar


def _explain_failure(name: str, error: Exception, *, has_config: bool) -> SetupError:
    """Turn an error of the hub's client into one line that says what to do.

    If config.json had arrived, the model exists, and the download was only interrupted.
    """
    from huggingface_hub import constants, errors

    repository, _, revision = name.partition("@")
    # The client reports most refusals as a file that its cache lacks, and blames the connection.
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    status = None
    reason = str(error)
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        reason = error.response.headers.get("X-Error-Message") or f"HTTP status {status}"
    reason = reason.strip().partition("\n")[0] or type(error).__name__
    # To a stranger, the hub says "unauthorized" of a private model and of a missing one alike.
    is_unknown = isinstance(error, errors.RepositoryNotFoundError) or (
        status == HTTPStatus.UNAUTHORIZED and not reason.startswith("Invalid credentials")
    )

    if isinstance(error, errors.GatedRepoError):
        return SetupError(
            f"{repository} is gated; accept its terms at {constants.ENDPOINT}/{repository}, and "
            "set $HF_TOKEN to a token of that account"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return SetupError(f"{repository} has no branch, tag or commit {revision or 'main'!r}")
    if isinstance(error, errors.HFValidationError):
        return SetupError(f"{name} is not a folder, nor a hub name of the form owner/model")
    if is_unknown and not has_config:
        reason = (
            "it has no model of that name; check its spelling, or set $HF_TOKEN if it is private"
        )
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return SetupError(
            f"the hub refused access to {repository} ({reason}); check that $HF_TOKEN is valid, "
            "and may read it"
        )
    elif has_config:
        return SetupError(f"the download of {name} stopped ({reason}); the same command carries on")
    elif isinstance(error, errors.RemoteEntryNotFoundError):
        reason = f"it has no config.json; if it is a LoRA adapter, {layout.MERGE_ADAPTER_ADVICE}"
    elif constants.HF_HUB_OFFLINE:
        reason = "it is not in the hub's cache, and $HF_HUB_OFFLINE forbids a download"
    return SetupError(f"{name} is not a folder, and the hub did not give it: {reason}")
