"""Says which kernels a build chose and why one build is slower than another, with no GPU.

A SOURCE is a bundle, a tactics.json, a verbose TensorRT log, a cuDNN algorithm listing, trtexec's JSON, or a profile
from nvprof, `nsys stats`, Nsight Compute, torch.profiler or ONNX Runtime. SOURCE#2 is the second build or run in a
file, or the second engine in a bundle.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from trtwave.cli import console
from trtwave.core.files import atomic
from trtwave.errors import InputError
from trtwave.reports import export, gates, listing
from trtwave.reports.align import align_sources
from trtwave.reports.diff import compare
from trtwave.reports.findings import caveats
from trtwave.reports.sources import Source, read_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    show = actions.add_parser("show", help="list each operation's candidates and choice", allow_abbrev=False)
    show.add_argument("source", metavar="SOURCE")
    output = show.add_mutually_exclusive_group()
    output.add_argument("--all", action="store_true", help="list every candidate, in formats that lost too")
    output.add_argument("--json", action="store_true", help="print everything as JSON")
    output.add_argument("--csv", action="store_true", help="print every timing as CSV")
    show.set_defaults(action=_show)

    diff = actions.add_parser("diff", help="say why B is slower or faster than A", allow_abbrev=False)
    diff.add_argument("a", metavar="A", help="the baseline")
    diff.add_argument("b", metavar="B")
    diff.add_argument("--json", action="store_true", help="print the comparison as JSON")
    diff.add_argument(
        "--fail-above", type=_percent, metavar="PERCENT", help="exit with status 1 if B is this much slower than A"
    )
    diff.add_argument(
        "--fail-on-change",
        action="store_true",
        help="exit with status 1 if B has other kernels, layers, engines or build settings; needs no timings",
    )
    diff.set_defaults(action=_diff)

    report = actions.add_parser("report", help="write a page of findings and charts", allow_abbrev=False)
    report.add_argument("sources", nargs="+", metavar="SOURCE", help="the first is the baseline of the others")
    report.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.html")
    report.set_defaults(action=_report)


def run(args: argparse.Namespace) -> int | None:
    status: int | None = args.action(args)
    return status


def _percent(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"found {text!r}, expected a percentage of 0 or more, such as 5")
    return value


def _show(args: argparse.Namespace) -> None:
    sources = read_sources(args.source)
    if args.json:
        export.write_json(sources, sys.stdout)
    elif args.csv:
        export.write_csv(sources, sys.stdout)
        if not any(candidate.time_ms for s in sources for op in s.record.operations for candidate in op.candidates):
            for caveat in caveats(sources[-1].record):
                console.warning(caveat.text)
    else:
        for index, source in enumerate(sources):
            _say(listing.source_lines(source, args.all), gap=index > 0)


def _diff(args: argparse.Namespace) -> int:
    a, b = read_sources(args.a), read_sources(args.b)
    comparisons = [compare(*pair) for pair in align_sources(a, b)]
    failures = [] if args.fail_above is None else gates.regressions(comparisons, args.fail_above)
    if args.fail_on_change:
        failures += gates.changes(comparisons)
    for letter, sources, compared in ("A", a, [c.a for c in comparisons]), ("B", b, [c.b for c in comparisons]):
        for source in (source for source in sources if not any(source is each for each in compared)):
            if args.fail_on_change and a[0].target and b[0].target:
                failures.append(f"Only {letter} has the engine {_title(source)}.")
            else:
                console.warning(f"{_title(source)} is left out of the comparison. Choose it with SOURCE#N.")
    for comparison in comparisons:
        if args.fail_above is not None and not comparison.totals:
            console.warning(f"--fail-above does not judge {_title(comparison.b)}: A and B did not both time it.")
        if args.fail_on_change and not gates.can_judge_changes(comparison):
            console.warning(
                f"--fail-on-change does not judge {_title(comparison.b)}: no operations are listed in both."
            )
    if args.json:
        console.print_json({"comparisons": [export.comparison_json(comparison) for comparison in comparisons]})
    else:
        for index, comparison in enumerate(comparisons):
            _say(listing.comparison_lines(comparison), gap=index > 0)
    for failure in failures:
        console.error(failure)
    return 1 if failures else 0


def _title(source: Source) -> str:
    return f"{source.label} ({source.target})" if source.target else source.label


def _report(args: argparse.Namespace) -> None:
    from trtwave.reports.html.page import render  # Only this action needs Jinja and NumPy.

    output: Path = args.output
    if output.is_dir():
        raise InputError(f"{output} is a folder, and -o takes a file. Give a name like {output / 'report.html'}.")
    if output.is_file() and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"{output} exists and is not a web page, so it is not replaced. Give -o a name like report.html."
        )
    page = render([read_sources(argument) for argument in args.sources])
    with atomic(output) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    console.say(f"Wrote {output}")


def _say(lines: Iterator[str], gap: bool) -> None:
    if gap:
        console.say()
    while batch := list(islice(lines, 200)):
        console.say("\n".join(batch))
