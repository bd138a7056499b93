"""The two checks that fail a `diff`: on time, and on what the builds chose."""

from collections.abc import Iterator

from trtwave.errors import InputError
from trtwave.reports import words
from trtwave.reports.diff import Comparison, Pair
from trtwave.tuning.logs.notation import tensor_types


def regressions(comparisons: list[Comparison], percent: float) -> list[str]:
    """A sentence for each total by which B is more than `percent` slower, and by more than the timings' spread."""
    totals = [total for comparison in comparisons for total in comparison.totals]
    if not totals:
        raise InputError(
            "A and B have no timings in common, so --fail-above has nothing to judge. Compare builds of one model, "
            "made on a GPU with a cold timing cache and a verbose log, or use --fail-on-change."
        )
    return [
        f"B is {total.change:.1%} slower than A, above the limit of {percent:g}%: {total.of} is "
        f"{words.duration(total.b_ms)} against {words.duration(total.a_ms)}."
        for total in totals
        if total.change * 100 > percent and total.b_ms - total.a_ms > total.spread_ms
    ]


def can_judge_changes(each: Comparison) -> bool:
    return bool(each.pairs or each.groups or each.unrelated or (each.a.facts and each.b.facts))


def changes(comparisons: list[Comparison]) -> list[str]:
    """A sentence for each kind of difference in choices, layers or manifests. A swap between near ties is none."""
    if not any(map(can_judge_changes, comparisons)):
        raise InputError(
            "A and B do not both list their operations, so --fail-on-change has nothing to judge. "
            "Give two bundles, verbose logs, or the output of `trtexec --exportLayerInfo`."
        )
    return [
        f"{each.b.target}: {sentence}" if each.b.target else sentence
        for each in filter(can_judge_changes, comparisons)
        for sentence in (*each.differences, *_changes(each))
    ]


def _changes(comparison: Comparison) -> Iterator[str]:
    kinds = {
        "B runs {} with another kernel or type": [pair.name for pair in comparison.pairs if _differs(pair)],
        "B fuses {} differently": [layer for group in comparison.groups for layer in group.a.layers],
        "Only A has {}": [step.name for step in comparison.only_a],
        "Only B has {}": [step.name for step in comparison.only_b],
    }
    return (f"{kind.format(words.listed(names, 2))}." for kind, names in kinds.items() if names)


def _differs(pair: Pair) -> bool:
    if pair.a.calls and not pair.a.layers:  # A profile's kernel has no choice, but its name shows its template.
        return pair.a.name != pair.b.name
    types = [tensor_types(step.signature)[:1] for step in (pair.a, pair.b)]
    return pair.verdict == "changed" or (all(types) and types[0] != types[1])
