"""The rule that all the steps follow when they add fields to a document's metadata."""

from collections.abc import Iterable

from datatrove.data import Document

from wayra import InputError


def check_no_name_clash(document: Document, keys: Iterable[str]) -> None:
    """Raise `InputError` if the metadata already has one of the keys that a step would add."""
    if taken := sorted(document.metadata.keys() & keys):
        raise InputError(
            f'document {document.id} already has "{taken[0]}"; keep both by giving the new fields '
            'a prefix, such as prefix="new_"'
        )
