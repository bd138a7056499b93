"""Compares two builds. Throughout, A is the baseline and time lost is B's time less A's."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, get_args

from trtwave.reports import engines, words
from trtwave.reports.align import align_candidates, align_steps
from trtwave.reports.names import candidate_name, same_tactic, tactic_key
from trtwave.reports.sources import Source
from trtwave.reports.steps import Step, engine_steps, engine_time, is_tie, profile_steps, ranked, run_time, total_ms
from trtwave.tuning.logs.notation import is_generated
from trtwave.tuning.record import Candidate, Kind, Record

Verdict = Literal["changed", "slower", "faster", "noise", "same", "regrouped"]
"""`changed` is another tactic, and `noise` another that ties with the first. `slower`, `faster` and `same` compare the
times where the tactic is the same or is not stated. `regrouped` layers are fused in another way."""
_MAX_LEFT_OUT = 0.1
"""A total that leaves out this much of either side's time draws a warning."""


@dataclass(frozen=True, eq=False)
class Pair:
    """One operation in both builds, or one group of operations."""

    a: Step
    b: Step
    matched_by: str
    verdict: Verdict
    only_a: list[Candidate] = field(default_factory=list)
    only_b: list[Candidate] = field(default_factory=list)
    """The algorithms that one side timed and the other did not, fastest first."""
    group: str | None = None
    """The name of the group that holds it."""

    @property
    def name(self) -> str:
        """A's name for it, unless that is only cuDNN's numbering. A generated name is followed by its first layer."""
        if self.matched_by == "order" and self.a.choice and self.a.choice.runner == "cuDNN":
            return self.b.name
        return f"{self.a.name} ({self.a.layers[0]})" if is_generated(self.a.name) and self.a.layers else self.a.name

    @property
    def lost_ms(self) -> float | None:
        return self.b.time_ms - self.a.time_ms if self.a.time_ms and self.b.time_ms else None

    @property
    def tie(self) -> bool:
        return is_tie(self.a, self.b)


@dataclass(frozen=True)
class Total:
    """Two times that a gate may judge."""

    of: str
    a_ms: float
    b_ms: float
    spread_ms: float = 0
    scope: str = ""
    """What part of the two builds it rests on, if that is small."""

    @property
    def change(self) -> float:
        return self.b_ms / self.a_ms - 1


@dataclass(frozen=True)
class Comparison:
    a: Source
    b: Source
    pairs: list[Pair]
    """Changed choices first, and then by time lost."""
    groups: list[Pair]
    """By time lost."""
    only_a: list[Step]
    only_b: list[Step]
    totals: list[Total]
    differences: list[str]
    """A sentence for each thing in which two engines' manifests differ."""
    warnings: list[str]
    letters: tuple[str, str]
    """What the two sides are called."""

    @property
    def unrelated(self) -> bool:
        return bool(self.only_a and self.only_b and not self.pairs and not self.groups)


def compare(a: Source, b: Source, letters: tuple[str, str] = ("A", "B")) -> Comparison:
    steps = _comparable_steps(a.record, b.record)
    aligned = align_steps(*steps, nameless="cuDNN" in (a.record.library, b.record.library))
    groups = sorted((_group(*sides) for sides in aligned.groups), key=lambda group: -(group.lost_ms or 0))
    holder = {step: group.name for group in groups for step in group.a.members}
    pairs = [_pair(x, y, matched_by, holder.get(x)) for x, y, matched_by in aligned.pairs]
    pairs.sort(key=lambda pair: (get_args(Verdict).index(pair.verdict), -(pair.lost_ms or 0)))
    timed = _timed(groups, pairs)
    unrelated = all(steps) and not (pairs or groups)
    totals = [] if unrelated else _totals(a.record, b.record, timed)
    differences, warnings = engines.compare_facts(a.facts, b.facts, letters)
    warnings += _warnings(a.record, b.record, pairs, letters)
    if timed and not totals:
        total, left_out = _partial_total(timed, steps, letters)
        totals, warnings = [total], warnings + left_out
    return Comparison(a, b, pairs, groups, aligned.only_a, aligned.only_b, totals, differences, warnings, letters)


def _pair(a: Step, b: Step, matched_by: str, group: str | None) -> Pair:
    if group and a.table_ms and b.table_ms:
        # Layers that are fused differently cannot be compared whole, but their kernels can. The group has the sum.
        a, b = replace(a, time_ms=a.table_ms), replace(b, time_ms=b.table_ms)
    return Pair(a, b, matched_by, _verdict(a, b), _untried(a, b), _untried(b, a), group)


def _group(a: list[Step], b: list[Step]) -> Pair:
    fullest = sorted(a + b, key=lambda step: -len(step.layers))[:1]  # A fused layer lists its layers in order.
    layers = tuple(dict.fromkeys(layer for step in fullest + a + b for layer in step.layers))
    name = f"the group of {words.listed(list(layers))}"
    x, y = (Step(name, engine_time(steps), layers, members=tuple(steps)) for steps in (a, b))
    return Pair(x, y, "layers", "regrouped")


def _timed(groups: list[Pair], pairs: list[Pair]) -> list[Pair]:
    """What both sides timed, with nothing counted twice: a group stands for the pairs in it."""
    whole = {group.name: group for group in groups if group.lost_ms is not None}
    return [*whole.values(), *(pair for pair in pairs if pair.lost_ms is not None and pair.group not in whole)]


def _comparable_steps(a: Record, b: Record) -> tuple[list[Step], list[Step]]:
    """The engines' operations if both sides have them, or else the first kind of profile that both have."""
    options = [(engine_steps(a), engine_steps(b))]
    options += [(profile_steps(a, kind), profile_steps(b, kind)) for kind in get_args(Kind)]
    options += [(engine_steps(a) or profile_steps(a, "layer"), engine_steps(b) or profile_steps(b, "layer"))]
    return next(filter(all, options), options[-1])


def counterpart(candidate: Candidate, step: Step) -> Candidate | None:
    """The same tactic among another build's candidates: its fastest timing, or failing that its skip."""
    timed = [other for _, other in ranked(step.candidates)]
    return next((other for other in timed + step.candidates if same_tactic(candidate, other)), None)


def in_unused_formats(step: Step, other: Step) -> dict[int, Candidate]:
    """What another build made of a step's candidates in the searches that it did not use, by each candidate's `id`.

    A search for the step's own format is preferred, and then the fastest timing.
    """
    theirs = []
    for operation in sorted(other.unused, key=lambda operation: operation.signature != step.signature):
        theirs += [candidate for _, candidate in ranked(operation.candidates)]
        theirs += [candidate for candidate in operation.candidates if candidate.skipped and candidate.tactic]
    ours = [candidate for _, candidate in ranked(step.candidates)]
    return {id(candidate): same for candidate, same in align_candidates(ours, theirs) if candidate and same}


def _verdict(a: Step, b: Step) -> Verdict:
    if a.choice is None or b.choice is None or same_tactic(a.choice, b.choice):
        if not a.time_ms or not b.time_ms or is_tie(a, b):
            return "same"
        return "slower" if b.time_ms > a.time_ms else "faster"
    # On a faster or a busier GPU the two builds' times differ, though each build found the two choices equal.
    b_in_a, a_in_b = counterpart(b.choice, a), counterpart(a.choice, b)
    tied_in_both = b_in_a and a_in_b and is_tie(a.choice, b_in_a) and is_tie(b.choice, a_in_b)
    return "noise" if tied_in_both or is_tie(a, b) else "changed"


def _untried(step: Step, other: Step) -> list[Candidate]:
    theirs = [candidate for _, candidate in ranked(other.candidates)]
    if not theirs or (len(theirs) == 1 and theirs[0].origin == "cached"):
        return []  # The other side does not say what it tried.
    theirs += [candidate for candidate in in_unused_formats(step, other).values() if not candidate.skipped]
    tried = {key for candidate in theirs for key in (candidate_name(candidate), tactic_key(candidate)) if key}
    untried: dict[str, Candidate] = {}
    for _, candidate in ranked(step.candidates):
        if tried.isdisjoint([candidate_name(candidate), tactic_key(candidate)]):
            untried.setdefault(candidate_name(candidate), candidate)
    return list(untried.values())


def _totals(a: Record, b: Record, timed: list[Pair]) -> list[Total]:
    """Each shape, or else the best measure of the whole. A record with notes, as of a cut log, may lack layers."""
    if any(pair.a.bucket for pair in timed):
        return [Total(p.name, p.a.time_ms or 0, p.b.time_ms or 0, max(p.a.spread_ms, p.b.spread_ms)) for p in timed]
    if (run_a := run_time(a)) and (run_b := run_time(b)):
        return [Total("the median inference", run_a, run_b)]
    if timed and "cuDNN" not in (a.library, b.library) and not (a.notes or b.notes):
        for steps_of in engine_steps, partial(profile_steps, kind="layer"):
            if (sum_a := engine_time(steps_of(a))) and (sum_b := engine_time(steps_of(b))):
                return [Total(f"the sum of the layers{_per_call(timed)}", sum_a, sum_b)]
    return []


def _per_call(timed: list[Pair]) -> str:
    return " (one call of each)" if any((step.calls or 1) > 1 for pair in timed for step in (pair.a, pair.b)) else ""


def _partial_total(
    timed: list[Pair], steps: tuple[list[Step], list[Step]], letters: tuple[str, str]
) -> tuple[Total, list[str]]:
    """The sum over what both sides timed, and warnings of what it leaves out."""
    counted = [pair.a for pair in timed], [pair.b for pair in timed]
    scopes, warnings = [], []
    for letter, other, ours, everything in zip(letters, letters[::-1], counted, steps, strict=True):
        share, count = total_ms(ours) / total_ms(everything), sum(len(step.members) or 1 for step in ours)
        if share < 1 - _MAX_LEFT_OUT:
            scopes.append(f"{share:.0%} of {letter}'s time")
            where = f"in operations that {other} does not have or did not time"
            warnings.append(f"The total leaves out {1 - share:.0%} of {letter}'s time, {where}.")
        elif not all(step.time_ms for step in everything):
            scopes.append(f"{count:,} of {letter}'s {len(everything):,} operations")
    of = f"the sum over {words.counted(len(timed), 'operation')} timed in both{_per_call(timed)}"
    return Total(of, total_ms(counted[0]), total_ms(counted[1]), scope=" and ".join(scopes)), warnings


def _warnings(a: Record, b: Record, pairs: list[Pair], letters: tuple[str, str]) -> list[str]:
    facts = [("GPUs", a.gpu, b.gpu) if a.gpu and b.gpu else ("architectures", a.arch, b.arch)]
    # A shape bucket is a whole model, and its signature gives that model's sizes.
    facts += [("models", pair.a.signature, pair.b.signature) for pair in pairs[:1] if pair.a.bucket]
    if a.library == b.library:
        facts.append((f"{a.library} versions", a.version, b.version))
    if a.workspace_limit_bytes is not None and b.workspace_limit_bytes is not None:
        facts.append(("workspace limits", words.size(a.workspace_limit_bytes), words.size(b.workspace_limit_bytes)))
    return [
        f"The {what} differ: {x} in {letters[0]}, {y} in {letters[1]}." for what, x, y in facts if x and y and x != y
    ]
