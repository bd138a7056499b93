"""Puts the page together. Text from a source reaches it only through Jinja's escaping or as JSON."""

from typing import NamedTuple

import jinja2
import msgspec

from trtwave import __version__
from trtwave.reports import tables
from trtwave.reports.align import align_sources
from trtwave.reports.diff import Comparison, compare
from trtwave.reports.findings import Finding, describe, findings
from trtwave.reports.html.charts import Chart, comparison_chart, source_charts
from trtwave.reports.html.evidence import Evidence
from trtwave.reports.sources import Source
from trtwave.reports.verdicts import NOTHING_TO_COMPARE, verdicts


class _Section(NamedTuple):
    """A source or a comparison."""

    title: str
    subtitle: str
    scopes: list[str]
    """Where to look up the operations that it names."""
    warnings: list[str]
    findings: list[Finding]
    parts: list[Chart | tables.Table]


def render(arguments: list[list[Source]]) -> str:
    """The page for the sources that each argument held. The first argument is the baseline of the others."""
    sources = {_letter(index): source for index, source in enumerate(s for held in arguments for s in held)}
    letters = {id(source): letter for letter, source in sources.items()}
    pairs = [pair for others in arguments[1:] for pair in align_sources(arguments[0], others)]
    comparisons = [compare(a, b, (letters[id(a)], letters[id(b)])) for a, b in pairs]
    # Among many sources, that two cannot be compared is no finding.
    comparisons = [each for each in comparisons if len(sources) == 2 or (verdicts(each) and not each.unrelated)]
    evidence = Evidence(sources, comparisons)
    sections = [_comparison(comparison, evidence) for comparison in comparisons]
    sections += [_source(letter, source, evidence) for letter, source in sources.items()]
    overview = evidence.candidate_table(sources), tables.profile_table(sources, evidence.view)
    loader = jinja2.PackageLoader("trtwave.reports", "html")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    # Only a `<` could end the script element that holds the JSON.
    environment.filters["json"] = lambda value: msgspec.json.encode(value).decode().replace("<", "\\u003c")
    template = environment.get_template("page.html")
    return template.render(version=__version__, sections=sections, overview=overview, evidence=evidence)


def _source(letter: str, source: Source, evidence: Evidence) -> _Section:
    record, title = source.record, f"{letter}: {source.label}"
    parts: list[Chart | tables.Table] = [tables.shape_table(record, letter, evidence.view)]
    parts += [*source_charts(record), tables.fact_table(source)]
    return _Section(title, describe(record), [letter], [], findings(record), [part for part in parts if part.rows])


def _comparison(each: Comparison, evidence: Evidence) -> _Section:
    (a, b), found = each.letters, verdicts(each) or [NOTHING_TO_COMPARE]
    parts: list[Chart | tables.Table] = [comparison_chart(each), tables.comparison_table(each, evidence.view)]
    if any(pair.a.bucket for pair in each.pairs):
        parts.reverse()  # For trtwave's own builds, the table says more than the chart.
    parts = [part for part in parts if part.rows and not each.unrelated]
    subtitle = f"{a} is {each.a.label}; {b} is {each.b.label}"
    return _Section(f"{b} against {a}", subtitle, [a + b, a, b], each.warnings, found, parts)


def _letter(index: int) -> str:
    """A to Z, and then A2 to Z2."""
    return chr(ord("A") + index % 26) + (str(index // 26 + 1) if index >= 26 else "")
