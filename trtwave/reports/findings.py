"""What one build's record shows, in plain sentences."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from trtwave.reports import words
from trtwave.reports.names import CPU_CLOCK, LIBRARIES, operation_name, short_name
from trtwave.reports.steps import NOISE, Margin, Step, engine_steps, engine_time, margin, profile, ranked, run_time
from trtwave.tuning.record import NO_WORKSPACE, Candidate, Kind, Operation, Record

_FIGURE = re.compile(r"-?\b\d[\d.]*")
_UNLIKELY_WORKSPACE = 2**20
_POOLS_SINCE = [8, 4]
"""The release of TensorRT in which trtexec's --memPoolSize took the place of --workspace."""
_MAX_REPEATS = 4
"""Sentences of one kind."""


class Finding(NamedTuple):
    text: str
    about: Sequence[str] = ()
    """The names of the operations that are its evidence, the most relevant first."""


def describe(record: Record) -> str:
    """The library, the GPU and the workspace, as far as the source states them."""
    limit = record.workspace_limit_bytes
    gpu = f"{record.gpu} ({record.arch})" if record.gpu and record.arch else record.gpu or record.arch
    facts = [f"{record.library} {record.version or ''}".strip(), gpu]
    return ", ".join(filter(None, [*facts, None if limit is None else f"workspace limit {words.size(limit)}"]))


def caveats(record: Record) -> list[Finding]:
    """What limited the search, or what can be said of it."""
    return [*map(Finding, [*record.notes, *_untimed(record)]), *_workspace(record)]


def findings(record: Record) -> list[Finding]:
    """The most important first."""
    checks = _rejected, _passed_over, _slowest, _best_single_tactic, _libraries, _ties, _measured
    return [*caveats(record), *(finding for check in checks for finding in check(record))]


def _untimed(record: Record) -> Iterator[str]:
    steps = engine_steps(record)
    fresh = sum(any(c.time_ms is not None and c.origin != "cached" for c in step.candidates) for step in steps)
    stale = sum(not step.time_ms or (step.choice is not None and step.choice.origin == "cached") for step in steps)
    if not record.operations:
        if record.empty:
            advice = " TensorRT prints its tactics only in a verbose log, as with `trtexec --verbose`."
            yield "No tactics or timings were found." + (advice if "TensorRT" in record.library else "")
    elif record.library == "TensorRT-RTX" and not fresh:
        yield "No tactics were timed: TensorRT-RTX chooses its kernels when the engine is loaded, not when it is built."
    elif record.library == "trtwave" and not fresh:
        if all(not step.time_ms for step in steps):
            yield "No tactics were timed, so the choices are defaults. Run `trtwave tune` on the target GPU."
    elif not any(candidate.time_ms is not None for op in record.operations for candidate in op.candidates):
        yield (
            "No tactics were timed in this source. A warm timing cache, TensorRT-RTX or a list of layers gives only "
            "the choices; the verbose log of a build with no cache gives the candidates."
        )
    elif stale > len(steps) / 2 and fresh < len(steps) / 2:
        yield (
            f"{'Little' if fresh else 'Nothing'} was timed: {fresh} of the engine's "
            f"{words.counted(len(steps), 'operation')} had a search, "
            "as happens with a warm timing cache, or with layers that repeat. Build with no cache to see more."
        )


def _workspace(record: Record) -> Iterator[Finding]:
    skips = [(op, c) for op in record.operations for c in op.candidates if c.skipped == NO_WORKSPACE]
    if not skips:
        return
    limit = record.workspace_limit_bytes
    names = list(dict.fromkeys(operation_name(op) for op, _ in skips))
    sentence = f"For lack of workspace (scratch memory), {words.counted(len(skips), 'tactic')} could not be tried, "
    sentence += f"in {words.listed(names, 2)}. "
    if limit is not None:
        sentence += f"The limit is {words.size(limit)}"
        sentence += ", which looks like a mistake of units. " if limit < _UNLIKELY_WORKSPACE else ". "
    if needed := max(candidate.workspace_bytes or 0 for _, candidate in skips):
        sentence += f"The largest need was {words.size(needed)}"
        sentence += f", so give trtexec at least {_flag(record, needed)}." if record.library == "TensorRT" else "."
    yield Finding(sentence.strip(), names)


def _flag(record: Record, needed_bytes: int) -> str:
    mebibytes = -(-needed_bytes // 2**20)
    old, new = f"--workspace={mebibytes}", f"--memPoolSize=workspace:{mebibytes}"
    if release := [int(part) for part in re.findall(r"\d{1,9}", record.version or "")[:2]]:
        return f"{old if release < _POOLS_SINCE else new}, which is in MiB"
    return f"{new}, which is in MiB ({old} before TensorRT 8.4)"


def _rejected(record: Record) -> Iterator[Finding]:
    """Skipped tactics, by reason. A runner that has no tactic for a format is routine, and is left out."""
    by_cause: dict[str, list[tuple[Operation, Candidate]]] = defaultdict(list)
    for operation, candidate in ((op, candidate) for op in record.operations for candidate in op.candidates):
        if candidate.skipped and candidate.tactic and candidate.skipped != NO_WORKSPACE:
            by_cause[_FIGURE.sub("", candidate.skipped)].append((operation, candidate))
    for skips in sorted(by_cause.values(), key=len, reverse=True)[:_MAX_REPEATS]:
        names, reasons = list(dict.fromkeys(short_name(c) for _, c in skips)), [str(c.skipped) for _, c in skips]
        often = f" {len(skips):,} times" if len(skips) > len(names) else ""
        example = ", for example" if len(set(reasons)) > 1 else ""
        text = f"The search skipped {words.listed(names)}{often}{example}: {reasons[0].rstrip('.')}."
        yield Finding(text, [operation_name(operation) for operation, _ in skips])


def _passed_over(record: Record) -> Iterator[Finding]:
    """Choices that a clearly faster candidate should have beaten."""
    for step, gap in sorted(_margins(record), key=lambda entry: entry[1].fraction)[:_MAX_REPEATS]:
        if step.choice and gap.fraction < 0 and not gap.tie:
            text = f"In {step.name}, {short_name(gap.runner_up)} was faster, at {words.duration(gap.runner_up.time_ms)}"
            choice = f"{short_name(step.choice)}, at {words.duration(step.choice.time_ms)}"
            yield Finding(f"{text}, than the choice, {choice}.", [step.name])


def _margins(record: Record) -> list[tuple[Step, Margin]]:
    return [(step, gap) for step in engine_steps(record) if (gap := margin(step))]


def _slowest(record: Record) -> Iterator[Finding]:
    steps = engine_steps(record)
    timed = [step for step in steps if step.time_ms]
    if not timed:
        return
    step = max(timed, key=lambda step: step.time_ms or 0)
    time, choice = words.duration(step.time_ms), short_name(step.choice) if step.choice else None
    if len(steps) == 1:
        text = f"The choice for {step.name} is {choice}, at {time}."
    elif step.bucket:
        wins = Counter(short_name(step.choice) for step in timed if step.choice)
        winners = [f"{name} ({count})" for name, count in wins.most_common()]
        text = f"The choices at {len(timed)} shapes are {words.listed(winners, _MAX_REPEATS)}."
    else:
        total = engine_time(steps)
        share = f"{time} of {words.duration(total)}" if total else time
        among = f"Of the {len(timed):,} that were timed among {len(steps):,} operations, the slowest"
        text = f"{among if len(timed) < len(steps) else 'The slowest operation'} is {step.name}, at {share}"
        text += f", with {choice}." if choice else "."
    yield Finding(text, [step.name])


def _best_single_tactic(record: Record) -> Iterator[Finding]:
    """How much slower the engine would be if it had to use one tactic at every shape."""
    steps = [step for step in engine_steps(record) if step.bucket and step.time_ms]
    losses: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for step in steps:
        for time, candidate in ranked(step.candidates):
            losses[short_name(candidate)].append((time / (step.time_ms or time) - 1, step.name))
    worst = [(*max(each), name) for name, each in losses.items() if len(each) == len(steps)]
    if worst and min(worst)[0] > NOISE:
        loss, shape, name = min(worst)
        yield Finding(f"The best single tactic, {name}, would take up to {loss:.0%} more time, in {shape}.", [shape])


def _libraries(record: Record) -> Iterator[Finding]:
    """How a search's own kernels stand against the libraries that were timed beside them."""
    if record.library in LIBRARIES:
        return
    for step in engine_steps(record)[:_MAX_REPEATS]:
        rivals = [(time, candidate) for time, candidate in ranked(step.candidates) if candidate.runner in LIBRARIES]
        if rivals and step.time_ms and step.time_ms < rivals[0][0]:
            time, rival = rivals[0]
            yield Finding(
                f"In {step.name}, the choice is {words.faster(step.time_ms, time)} the best library, {rival.runner} "
                f"({words.duration(step.time_ms)} against {words.duration(time)}).",
                [step.name],
            )


def _ties(record: Record) -> Iterator[Finding]:
    margins = _margins(record)
    if ties := [step.name for step, gap in margins if gap.tie]:
        some = f"{len(ties)} of {len(margins)} choices {'is' if len(ties) == 1 else 'are'}"
        which = "The choice is" if len(margins) == 1 else some
        yield Finding(f"{which} within noise of the runner-up, so another build may choose otherwise at no cost.", ties)


def _measured(record: Record) -> Iterator[Finding]:
    if median := run_time(record):
        runs, clock = record.runs_ms, "by the CPU's clock" if record.library == "ONNX Runtime" else "on the GPU"
        spread = f" of {len(runs):,} runs, from {words.duration(min(runs))} to {words.duration(max(runs))}"
        yield Finding(f"One inference takes {words.duration(median)} {clock} (the median{spread * (len(runs) > 1)}).")
    for kind in get_args(Kind):
        if rows := profile(record, kind):
            (time, layer), total = rows[0], sum(time for time, _ in rows)
            clock = ", by the CPU's clock" if CPU_CLOCK.items() <= layer.metrics.items() else ""
            text = f"In the profile, the {kind} {layer.name} takes {words.duration(layer.time_ms)} a call{clock}"
            if layer.calls > 1:
                text += f", and {words.duration(time)} in its {layer.calls:,} calls"
            if len(rows) > 1 and kind != "range":  # Ranges may nest, so they have no sum.
                text += f": {time / total:.0%} of the time of {words.counted(len(rows), kind)}"
            yield Finding(f"{text}.", [layer.name])
