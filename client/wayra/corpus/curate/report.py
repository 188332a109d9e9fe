"""One self-contained page on which a person chooses a cut-off by reading."""

from bisect import bisect_left
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from wayra.corpus.curate import corners, provenance, samples
from wayra.corpus.curate.histogram import Axis
from wayra.corpus.curate.scores import BUCKET_EDGES, BUCKETS, Measure, distributions
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.terminal import note

_CUT_OFFS = (5, 10, 20, 30, 50, 60, 80, 90, 95, 99)
_LISTED, _DETAILED = 2000, 50


def page(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    measure: Measure,
    text: Field,
    quiet: bool,
) -> bytes:
    assert measure.field is not None
    everything = distributions(sources, read_options, measure, quiet)
    names = sorted(everything, key=lambda name: (-len(everything[name]), name))
    groups = {name: everything[name] for name in names if everything[name]}
    if not groups:
        raise InputError(
            f'no row has a value for "{measure.field.path}", so there is nothing to show'
        )
    detailed = {name: groups[name] for name in list(groups)[:_DETAILED]}
    found = samples.find(sources, read_options, measure, text, detailed, quiet)
    if not any(found.values()):
        note(f'the report has no samples: "{text.path}" holds no text; name one with {text.option}')
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(score=_score, count="{:,.0f}".format, share="{:.1%}".format)
    template = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    html = environment.from_string(template).render(
        field=measure.field.path,
        by=measure.by and measure.by.path,
        sources=sources,
        model=provenance.describe(provenance.models(sources)),
        where=measure.where and measure.where.text,
        corners=corners.find(sources, read_options, measure, text, groups, quiet),
        rows=sum(map(len, groups.values())),
        tokens=sum(group.tokens.sum() for group in groups.values()),
        unscored=sum(group.unscored for group in everything.values()),
        groups=list(groups.items()),
        listed=_LISTED,
        samples=found,
        axis=Axis(list(detailed.values())),
        cut_offs=_CUT_OFFS,
        buckets=BUCKETS,
        bucket_edges=BUCKET_EDGES,
        bucket_of=bisect_left,
    )
    return html.encode(errors="backslashreplace")


def _score(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
