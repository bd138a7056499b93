"""Why one build is slower than another, in plain sentences."""

from collections.abc import Callable, Iterable, Iterator

from trtwave.reports import engines, words
from trtwave.reports.diff import Comparison, Pair, Total, counterpart, in_unused_formats
from trtwave.reports.findings import Finding
from trtwave.reports.names import candidate_name, cudnn_algorithm, short_name
from trtwave.reports.steps import Step, tie, total_ms, unlisted
from trtwave.tuning.logs.notation import tensor_types
from trtwave.tuning.record import NO_WORKSPACE, Candidate

_MAX_REPEATS = 3
"""Sentences of one kind. The table has the rest."""
NOTHING_TO_COMPARE = Finding("Nothing can be compared: no operation has a time or a tactic in both.")


def side_names(comparison: Comparison) -> tuple[str, str]:
    """Two libraries go by their names, and two builds of one by letters."""
    a, b = comparison.a.record.library, comparison.b.record.library
    return comparison.letters if a == b else (a, b)


def verdicts(comparison: Comparison) -> list[Finding]:
    """The overall change, the widest gaps, how the manifests differ, and counts. There may be none."""
    names = side_names(comparison)
    changed = _by_gap(pair for pair in comparison.pairs if pair.verdict == "changed")
    widest = _by_gap([*_by_gap(comparison.groups)[:_MAX_REPEATS], *changed[:_MAX_REPEATS]])
    widest.sort(key=lambda pair: bool(pair.group))  # A gap inside a group may be made up elsewhere in it.
    found = [Finding((_regrouping if pair.a.members else _change)(pair, names), [pair.name]) for pair in widest]
    totals = sorted(comparison.totals, key=lambda total: -abs(total.change))
    said_already = len(totals) == len(changed) == 1 and changed[0].lost_ms == totals[0].b_ms - totals[0].a_ms
    if totals and (totals[0].scope or not said_already):
        causes = sorted(comparison.groups + comparison.pairs, key=lambda pair: -(pair.lost_ms or 0) * totals[0].change)
        about = [total.of for total in totals] + [pair.name for pair in causes if not pair.group]
        found.insert(0, Finding(_overall(comparison, totals, names), about))
    found += map(Finding, comparison.differences)
    if not comparison.differences and (shared := [name for name in comparison.a.facts if name in comparison.b.facts]):
        found.append(Finding(f"The engines agree in {words.listed(engines.judged(shared), len(shared))}."))
    return [*found, *_drift(comparison, names), *_tally(comparison, names), *_unpaired(comparison, names)]


def _by_gap(pairs: Iterable[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda pair: -abs(pair.lost_ms or 0))


def _overall(comparison: Comparison, totals: list[Total], names: tuple[str, str]) -> str:
    clear = [total for total in totals if not tie(total.a_ms, total.b_ms, total.spread_ms)]
    total = (clear or totals)[0]
    times = f"{words.duration(total.b_ms)} against {words.duration(total.a_ms)}"
    measure = f"{total.of} is {times}" if len(totals) == 1 else f"the widest gap is in {total.of}, {times}"
    gpus = comparison.a.record.gpu, comparison.b.record.gpu
    subject = f"Judged by only {total.scope}, {names[1]}" if total.scope else names[1]
    if all(gpus) and gpus[0] != gpus[1]:
        subject += ", on another GPU,"
    if not comparison.pairs and not comparison.groups:
        subject = f"If both ran one model, which they do not show, {subject}"
    elif any(pair.a.bucket and pair.a.signature != pair.b.signature for pair in comparison.pairs):
        subject = f"With a model of other sizes, {subject}"
    if not clear:
        return f"{subject} is as fast as {names[0]}, within noise: {measure}."
    low, high = min(each.change for each in clear), max(each.change for each in clear)
    if low < 0 < high:
        change = f"from {-low:.1%} less to {high:.1%} more"
    else:
        change = f"{'up to ' if len(totals) > 1 else ''}{abs(total.change):.1%} {'more' if high > 0 else 'less'}"
    return f"{subject} takes {change} time than {names[0]}: {measure}."


def _regrouping(group: Pair, names: tuple[str, str]) -> str:
    a, b = (_makeup(step) for step in (group.a, group.b))
    sentence = f"{names[1]} runs {group.name} as {b}, and {names[0]} as {a}."
    if group.lost_ms is None:
        return sentence
    times = f"{words.duration(group.b.time_ms)} in {names[1]} and {words.duration(group.a.time_ms)} in {names[0]}"
    return f"{sentence} The whole group takes {times}{', which is a tie' * group.tie}."


def _makeup(group: Step) -> str:
    count = len({member.fused or member for member in group.members})
    return "one fused operation" if count == 1 and len(group.layers) > 1 else words.counted(count, "operation")


def time_caveats(pair: Pair, names: tuple[str, str]) -> Iterator[str]:
    """Where the two times of a pair are not of the same thing."""
    for name, step, other in (names[0], pair.a, pair.b), (names[1], pair.b, pair.a):
        if step.time_ms and pair.group and (more := [layer for layer in step.layers if layer not in other.layers]):
            yield f"{name}'s time is of a fused operation that also holds {words.listed(more)}."
        if step.borrowed:
            yield f"{name}'s times were measured in another format of its fused layer."
    alone = [name for name, step in zip(names, (pair.a, pair.b), strict=True) if step.table_ms == (step.time_ms or 0)]
    if pair.group and alone:
        yield f"{words.listed(alone)} timed the kernel alone, and not its whole layer."


def _change(pair: Pair, names: tuple[str, str]) -> str:
    sides = zip(names, (pair.a, pair.b), strict=True)
    (fast_name, fast), (slow_name, slow) = sorted(sides, key=lambda side: side[1].time_ms or 0)
    a, b = choice_names(pair, short_name)
    if not (fast.choice and slow.choice and fast.time_ms and slow.time_ms):
        return f"In {pair.name}, {names[0]} chose {a} and {names[1]} chose {b}. They were not both timed."
    winner, loser = (a, b) if fast is pair.a else (b, a)
    if algorithm := cudnn_algorithm(fast.choice):
        winner += f" ({algorithm})"
    sentence = (
        f"In {pair.name}, {fast_name}'s {winner}, at {words.duration(fast.time_ms)}, is "
        f"{words.faster(fast.time_ms, slow.time_ms)} {slow_name}'s choice at {words.duration(slow.time_ms)}, {loser}."
    )
    if (fast.choice.workspace_bytes or 0) > (slow.choice.workspace_bytes or 0):
        sentence += f" It needs {words.size(fast.choice.workspace_bytes)} of workspace."
    return " ".join([sentence, f"{slow_name} {_why_not_chosen(fast.choice, fast, slow)}.", *time_caveats(pair, names)])


def _why_not_chosen(winner: Candidate, fast: Step, slow: Step) -> str:
    """What the slower build made of the faster build's choice."""
    unused = ", in a format that it did not use"
    for other, where in (counterpart(winner, slow), ""), (in_unused_formats(fast, slow).get(id(winner)), unused):
        if other and (other.skipped or other.time_ms):
            where += f" (line {other.line})" if other.line else ""
            if other.skipped:
                return f"skipped it{where}: {other.skipped.rstrip('.')}"
            return f"timed it at {words.duration(other.time_ms)}{where}"
    if slow.choice is not None and slow.choice.origin == "cached" and len(slow.candidates) == 1:
        return "took its own choice from a timing cache"
    fast_type, slow_type = tensor_types(fast.signature)[:1], tensor_types(slow.signature)[:1]
    if fast_type and slow_type and fast_type != slow_type:
        tries = [c for op in slow.unused if tensor_types(op.signature)[:1] == fast_type for c in op.candidates]
        starved = any(c.skipped == NO_WORKSPACE for c in tries) and all(c.skipped for c in tries)
        cause = "having lacked the workspace for" if starved else "not"
        return f"runs this layer in {slow_type[0]}, {cause} {fast_type[0]}"
    if fast.signature and slow.signature and fast.signature != slow.signature:
        return "runs this layer in another format, in which it did not try it"
    return "never tried it"


def choice_names(pair: Pair, name: Callable[[Candidate], str] = candidate_name) -> tuple[str, str]:
    """Both choices, in full and with their ids where two different tactics have one name."""
    a, b = pair.a.choice, pair.b.choice
    if a and b and pair.verdict in ("changed", "noise") and name(a) == name(b):
        return f"{candidate_name(a)} (tactic {a.tactic})", f"{candidate_name(b)} (tactic {b.tactic})"
    return name(a) if a else "-", name(b) if b else "-"


def _drift(comparison: Comparison, names: tuple[str, str]) -> Iterator[Finding]:
    """Operations whose time changed though their tactic did not. No source says why."""
    drifted = _by_gap(pair for pair in comparison.pairs if pair.verdict in ("slower", "faster"))
    if not drifted:
        return
    pair = drifted[0]
    times = f"{words.duration(pair.a.time_ms)} in {names[0]} and {words.duration(pair.b.time_ms)} in {names[1]}"
    where = pair.name if len(drifted) == 1 else f"{len(drifted):,} operations, most of all {pair.name}"
    if pair.a.choice and pair.b.choice:
        text = f"The tactic is the same but its time differs in {where}: {times}."
    else:
        calls = pair.a.calls or 1, pair.b.calls or 1
        over = f", over {calls[0]:,} and {calls[1]:,} calls" if max(calls) > 1 else ""
        text = f"The time differs in {where}: {times}{' a call' if pair.a.calls else ''}{over}."
    yield Finding(" ".join([text, *time_caveats(pair, names)]), [pair.name])


def _tally(comparison: Comparison, names: tuple[str, str]) -> Iterator[Finding]:
    chosen = [pair for pair in comparison.pairs if pair.a.choice and pair.b.choice]
    different = [pair.name for pair in chosen if pair.verdict in ("changed", "noise")]
    noise = sum(pair.verdict == "noise" for pair in chosen)
    if comparison.unrelated:
        yield Finding("The two are not compared: too few of their layers pair, so the models or their names differ.")
    elif not chosen and comparison.pairs and all(pair.tie for pair in comparison.pairs):
        yield Finding(f"No time changed, in {words.counted(len(comparison.pairs), 'operation')} that both have.")
    elif chosen and not different:
        yield Finding(f"No choice changed, in {words.counted(len(chosen), 'operation')} that both have.")
    elif len(chosen) > 1 or noise:
        ties = f", {noise} of them between near ties, which is noise" if noise else ""
        yield Finding(
            f"The choice changed in {len(different)} of {words.counted(len(chosen), 'operation')}{ties}. "
            "Another kernel may round differently, so the two builds' outputs may differ in their last bits.",
            different,
        )
    if len(groups := comparison.groups) > _MAX_REPEATS:
        text = f"{names[0]} and {names[1]} fuse {len(groups):,} groups of layers differently."
        yield Finding(text, [group.name for group in groups])


def _unpaired(comparison: Comparison, names: tuple[str, str]) -> Iterator[Finding]:
    sides = zip(names, names[::-1], (comparison.only_a, comparison.only_b), (comparison.b, comparison.a), strict=True)
    for name, other_name, steps, other in sides:
        if not steps or not (comparison.pairs or comparison.groups):
            continue
        slowest = [step.name for step in sorted(steps, key=lambda step: -(step.time_ms or 0))]
        time = total_ms(step for step in steps if not step.bucket)
        taking = f", taking {words.duration(time)}" if time else ""
        text = f"Only {name} has {words.counted(len(steps), 'operation')}{taking}: {words.listed(slowest, 2)}"
        if vague := unlisted(other.record):
            text += f", unless {other_name} runs the same inside {words.listed(vague, 1)}, whose layers are not listed"
        yield Finding(f"{text}.", slowest)
