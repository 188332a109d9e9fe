"""Rendering `wayra report`: one self-contained HTML page on which a person chooses a cut-off.

For each group of rows (the values of the `--by` field), the page shows the distribution of scores,
what each cut-off would keep, and example texts from low scores to high. This file gathers that
data, and `report.html.jinja` lays it out. The corpus is read up to three times: for the scores,
for the example texts, and for the grid of the `junk` signal against the score.
"""

import re
import shlex
from bisect import bisect_left
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from wayra.corpus.curate import provenance
from wayra.corpus.curate.distribution import BUCKET_PERCENTILES, BUCKETS, read_distributions
from wayra.corpus.curate.excerpts import find_percentile_excerpts
from wayra.corpus.curate.histogram import Axis
from wayra.corpus.curate.junk_grid import build_junk_grid
from wayra.corpus.curate.removed_lines import find_marked_pages
from wayra.corpus.curate.scores import ScoreReader
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.terminal import note

_CUTOFF_PERCENTILES = (5, 10, 20, 30, 50, 60, 80, 90, 95, 99)
"""A group's table says how much a cut at each of these percentiles keeps."""
_COMMAND_PERCENTILE = 95
"""The page prints the command that keeps this share of the rows."""
_PERPLEXITY_FIELD = re.compile(r"[\w.]*perplexity", re.IGNORECASE)
"""In such a field, low scores are the good ones. In any other, only the user knows which are."""
_MAX_LISTED_GROUPS = 2000
"""This many of the largest groups get a line in the table at the top of the page."""
_MAX_DETAILED_GROUPS = 50
"""This many of the largest groups get a section with a histogram and example texts."""


def render_report(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    score_reader: ScoreReader,
    text_field: Field,
    filter_command: Sequence[str],
    quiet: bool,
) -> bytes:
    """Return the page as UTF-8. Each source must be one that can be read more than once.

    `filter_command` is the `wayra filter` command for the same rows and scores, without a bound.
    """
    assert score_reader.score_field is not None
    score_name = score_reader.score_field.path

    distributions = read_distributions(sources, read_options, score_reader, quiet)
    largest_first = sorted(distributions, key=lambda name: (-len(distributions[name]), name))
    groups = {name: distributions[name] for name in largest_first if len(distributions[name]) > 0}
    if not groups:
        raise InputError(f'no row has a value for "{score_name}", so there is nothing to show')
    detailed_groups = dict(list(groups.items())[:_MAX_DETAILED_GROUPS])

    excerpts = find_percentile_excerpts(
        sources,
        read_options,
        score_reader=score_reader,
        text_field=text_field,
        distributions=detailed_groups,
        quiet=quiet,
    )
    if not any(excerpts.values()):
        note(
            f'the report has no samples: "{text_field.path}" holds no text; '
            f"name one with {text_field.option}"
        )
    junk_grid = build_junk_grid(
        sources,
        read_options,
        score_reader=score_reader,
        text_field=text_field,
        distributions=groups,
        quiet=quiet,
    )

    html = _load_template().render(
        field=score_name,
        by=score_reader.group_field.path if score_reader.group_field else None,
        where=score_reader.where.sql if score_reader.where else None,
        is_perplexity=bool(_PERPLEXITY_FIELD.fullmatch(score_name)),
        command=shlex.join(filter_command),
        command_percentile=_COMMAND_PERCENTILE,
        sources=sources,
        models=provenance.describe_models(provenance.scoring_models(sources)),
        total_rows=sum(len(group) for group in groups.values()),
        total_tokens=sum(group.tokens.sum() for group in groups.values()),
        unscored_rows=sum(group.unscored_rows for group in distributions.values()),
        groups=list(groups.items()),
        max_listed_groups=_MAX_LISTED_GROUPS,
        detailed_groups=detailed_groups,
        excerpts=excerpts,
        junk_grid=junk_grid,
        marked_pages=find_marked_pages(sources, read_options, score_reader),
        axis=Axis(list(detailed_groups.values())),
        cutoff_percentiles=_CUTOFF_PERCENTILES,
        buckets=BUCKETS,
        bucket_percentiles=BUCKET_PERCENTILES,
        bucket_index=bisect_left,
    )
    # A text from JSON may hold half a surrogate pair, which UTF-8 can't encode.
    return html.encode(errors="backslashreplace")


def _load_template() -> jinja2.Template:
    """Load the page's template. It escapes every value, since texts may hold markup."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(score=_format_score, count="{:,.0f}".format, share="{:.1%}".format)
    source = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    return environment.from_string(source)


def _format_score(score: float) -> str:
    """Show four significant digits, but write out thousands and millions in full."""
    if 1000 <= abs(score) < 1e9:
        return f"{score:,.0f}"
    return f"{score:.4g}"
