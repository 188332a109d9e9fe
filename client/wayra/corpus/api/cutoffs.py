"""The public `Cutoffs`, which applies a file from `--save-cutoffs` to rows in Python.

The rows go before the same `Judge` as those of `wayra filter --cutoffs`, so the two can't disagree.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from wayra import WayraClient
from wayra.corpus.api.dict_rows import PythonInput, batch_rows
from wayra.corpus.curate import provenance
from wayra.corpus.curate.cutoffs import UNSEEN_CHOICES, GroupCutoffs
from wayra.corpus.curate.distribution import BUCKETS
from wayra.corpus.curate.judging import KEPT, NO_BUCKET, Judge, UnseenGroupError
from wayra.corpus.read.fields import MissingFieldError
from wayra.corpus.read.locations import Location
from wayra.corpus.signals import columns
from wayra.corpus.write.lineage import FieldOrigin, tasks_that_may_write
from wayra.protocol.errors import InputError
from wayra.protocol.log import log
from wayra.terminal import printable


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the cut-offs say of one row. It is true if the row is kept."""

    kept: bool
    """Whether the rule keeps the row."""
    reason: str | None = None
    """Why the row is dropped, in the words of `wayra filter --dropped`."""
    bucket: str | None = None
    """For a kept row, "head", "middle" or "tail", if the rule was saved with `--buckets`."""

    def __bool__(self) -> bool:
        return self.kept


class Cutoffs:
    """A rule that `wayra filter --save-cutoffs` saved. Make one with `load`. It can be pickled.

    Example:
        >>> cutoffs = Cutoffs.load("cutoffs.json")
        >>> kept = [row for row, verdict in zip(rows, cutoffs.judge(rows)) if verdict.kept]
    """

    def __init__(self, cutoffs: GroupCutoffs, label: str) -> None:
        self._cutoffs = cutoffs
        self._label = label

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, unseen: str | None = None) -> Self:
        """Read saved cut-offs of this release or any earlier one.

        Args:
            path: A file or a URL.
            unseen: What to do with a group that the cut-offs have not seen, as for `--unseen`:
                "overall", "keep", "drop" or "error". Default: what the file says.

        Raises:
            InputError: If the file can't be read, or is not one of saved cut-offs.

        Example:
            >>> cutoffs = Cutoffs.load("cutoffs.json", unseen="drop")
        """
        location = Location.parse(os.fspath(path))
        cutoffs = GroupCutoffs.load(location)
        if unseen is None:
            return cls(cutoffs, str(location))
        if unseen not in UNSEEN_CHOICES:
            raise InputError(f"unseen is {unseen!r}, not one of {', '.join(UNSEEN_CHOICES)}")
        if unseen == "overall" and cutoffs.rule.by and cutoffs.bounds and not cutoffs.overall:
            raise InputError(f"{location} has no cut-offs of the whole sample; save it again")
        return cls(replace(cutoffs, unseen=unseen), str(location))

    @property
    def has_buckets(self) -> bool:
        """Whether the rule was saved with `--buckets`, so that verdicts have a `bucket`."""
        return self._cutoffs.rule.buckets

    def judge(self, rows: Iterable[Mapping[str, Any]]) -> list[Verdict]:
        """Say of each row whether `wayra filter --cutoffs` would keep it.

        Args:
            rows: Dicts that have the fields which the rule reads, under the same names.

        Returns:
            A `Verdict` for each row, in order.

        Raises:
            InputError: If a row lacks the score's field or has no number there, or if no row at
                all has some other field that the rule reads.

        Example:
            >>> cutoffs.judge([{"perplexity": 31.0}, {"perplexity": 900.0}])[1]
            Verdict(kept=False, reason='perplexity is too high', bucket=None)
        """
        return list(self.iter_judge(rows))

    def iter_judge(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Verdict]:
        """Do what `judge` does, but lazily and in bounded memory. It reads one batch ahead."""
        if isinstance(rows, Mapping):
            raise InputError("expected a list of dicts, but got one dict; write judge([row])[0]")
        try:
            yield from self._verdicts(rows)
        except MissingFieldError as error:
            raise InputError(f"{error.problem}; the rule in {self._label} reads it") from None
        except UnseenGroupError as error:
            raise InputError(f"{error.problem}; give Cutoffs.load another unseen=") from None

    def _verdicts(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Verdict]:
        judge = Judge(self._cutoffs, self._cutoffs.score_reader())
        for batch in batch_rows(rows):
            verdicts = judge.decide(batch, PythonInput())
            reasons, buckets = verdicts.drop_reason.tolist(), verdicts.bucket.tolist()
            for reason, bucket in zip(reasons, buckets, strict=True):
                if reason != KEPT:
                    yield Verdict(False, reason=judge.drop_reasons[reason])
                elif self.has_buckets and bucket != NO_BUCKET:
                    yield Verdict(True, bucket=BUCKETS[bucket])
                else:
                    yield Verdict(True)
        judge.field_search.finish()

    def check(
        self,
        client: WayraClient,
        *,
        field: str | None = None,
        task: str | None = None,
        model: str | None = None,
    ) -> None:
        """Make sure that the cut-offs suit a client's scores, and this release's signals.

        The command checks that in its shards' records. Rows in Python don't say what scored them,
        so call this before a job that scores and filters in one pass. Each field that the rule
        reads, and that a model wrote, must have come from the client's model for the same task.
        If the rule reads the fields of several models, make a call for each with `field`.

        Args:
            client: The client that will score the rows.
            field: Check only the model of this field, such as "small_perplexity".
            task: Check only the fields of this task, such as "classify".
            model: The NAME of the client's model, if it is not the task's default.

        Raises:
            InputError: If the cut-offs were chosen on the scores of another model, if they read a
                signal that has since changed, or if their rule does not read `field`.

        Example:
            >>> cutoffs.check(WayraClient.in_process(perplexity="student/"))
        """
        lineage = self._cutoffs.lineage
        score_reader = self._cutoffs.score_reader()
        paths = score_reader.paths(known_names=lineage.fields)
        if field is not None and field.lower() not in map(str.lower, paths):
            read = printable(", ".join(paths))
            raise InputError(f'the rule in {self._label} reads {read}, and not "{field}"')
        origins = provenance.saved_origins(lineage, score_reader)
        for path, origin in origins.items():
            if origin.signals not in (None, columns.VERSION):
                raise InputError(
                    f"{self._label} was chosen on version {origin.signals} of the signals, whose "
                    f"{printable(path)} differs from today's; choose new cut-offs on a new sample"
                )
        if field is not None:
            origins = {path: origins[path] for path in origins if path.lower() == field.lower()}
        for path, field_task in _tasks_to_check(origins, task).items():
            self._check_model(path, origins[path], client, field_task, model)

    def _check_model(
        self, path: str, origin: FieldOrigin, client: WayraClient, task: str, model: str | None
    ) -> None:
        info = client.model_info(task, model)
        if info.fingerprint not in origin.fingerprints:
            raise InputError(
                printable(
                    f"{self._label} was chosen on scores of "
                    f'{provenance.describe_models(origin.models)} in "{path}", and this client has '
                    f"{info.name} (fingerprint {info.fingerprint}); choose new cut-offs or score "
                    "with that model, or name the field that this client writes with field="
                )
            )
        if len(origin.fingerprints) > 1:
            log.warning(printable(provenance.describe_several_models(path, origin)))


def _tasks_to_check(origins: Mapping[str, FieldOrigin], only_task: str | None) -> dict[str, str]:
    """Return the task of each field that a model wrote, or of those that `only_task` wrote."""
    tasks = {}
    for path, origin in origins.items():
        possible = [origin.task] if origin.task else tasks_that_may_write(path)
        possible = [task for task in possible if only_task in (None, task)]
        if origin.models and possible:
            tasks[path] = possible[0]
    # Files of earlier formats don't say which fields their models wrote. Beside a perplexity, a
    # field such as "int_score" is more likely the corpus's own than a classifier's.
    if "perplexity" in tasks.values():
        return {
            path: task for path, task in tasks.items() if task == "perplexity" or origins[path].task
        }
    return tasks
