"""Pairs up what two builds have in common, by the layers of the model that each operation computes."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from trtwave.reports import words
from trtwave.reports.names import candidate_name, cudnn_algorithm, same_tactic, tactic_key
from trtwave.reports.sources import Source
from trtwave.reports.steps import REST, Step
from trtwave.tuning.logs.notation import COUNTER, is_abridged, is_generated, is_reformat
from trtwave.tuning.record import Candidate

T = TypeVar("T")
Key = tuple[str, Callable[[Step], Hashable]]
"""What a match is called, and the value in which two steps must agree. A false value matches nothing."""
_TEMPLATE = re.compile(r"(.*?\w)<")
_SAME_MODEL = 1 / 3
"""The least share of each side's named operations that the other must have too."""


class Alignment(NamedTuple):
    pairs: list[tuple[Step, Step, str]]
    """Each with what matched it."""
    groups: list[tuple[list[Step], list[Step]]]
    """The steps of each side that cover the same layers, where the two fused them differently. They may hold pairs."""
    only_a: list[Step]
    only_b: list[Step]


def _name(step: Step) -> Hashable:
    """A generated name recurs all through a model, so it counts only with its layers or else its place."""
    name = COUNTER.sub("", words.NUMBERING.sub("", step.name))
    return (name, frozenset(step.layers) or step.after) if is_generated(name) else name


def _runner(step: Step) -> str | None:
    return step.choice.runner if step.choice else None


def _main_layer(step: Step) -> str | None:
    """The layer that the others are fused onto, as in `conv + relu`. A compiled subgraph or kernel has no such one."""
    return None if is_abridged(step.name) or is_generated(step.name) or step.name.startswith(REST) else step.layers[0]


def _template(step: Step) -> str | None:
    """A profiled kernel's name up to its template arguments, which tuning changes."""
    return found[1] if step.choice is None and (found := _TEMPLATE.match(step.name)) else None


def _convolution(step: Step) -> bool:
    return any("Convolution" in candidate.runner or cudnn_algorithm(candidate) for candidate in step.candidates)


_BY_NAME: list[Key] = [("name", lambda step: (_name(step), step.signature)), ("name", _name)]
_BY_LAYERS: list[Key] = [
    ("layers", lambda step: (frozenset(step.layers), _runner(step))),
    ("layers", lambda step: frozenset(step.layers)),
    ("layers", lambda step: _main_layer(step) and (_main_layer(step), _runner(step))),
    ("layers", _main_layer),
]
_BY_LIKENESS: list[Key] = [("name", _template), ("signature", lambda step: not step.bucket and step.signature)]


def align_steps(a: list[Step], b: list[Step], nameless: bool) -> Alignment:
    """If one side is `nameless`, as cuDNN's listings are, convolutions are paired in order."""
    if any(is_generated(step.name) and not step.layers for step in a + b):
        # Where one side does not list its generated kernels' layers, the other's lists would only look like changes.
        a, b = ([replace(step, layers=()) if is_generated(step.name) else step for step in side] for side in (a, b))
    pairs, groups, placed = [], [], set()
    for ours, theirs in _regions(a, b):
        placed |= {*ours, *theirs}
        found = [pair for pair in _pairs(ours, theirs, _BY_NAME + _BY_LAYERS) if {*pair[0].layers} & {*pair[1].layers}]
        if len(ours) == len(theirs) == 1:
            found = found or [(ours[0], theirs[0], "layers")]
        elif sum({*x.layers} == {*y.layers} for x, y, _ in found) < max(len(ours), len(theirs)):
            groups.append((ours, theirs))
        pairs += found
    keys = _BY_NAME + _BY_LIKENESS + ([("order", _convolution)] if nameless else [])
    pairs += _pairs(_without(a, placed), _without(b, placed), keys)
    placed |= {step for pair in pairs for step in pair[:2]}
    # A fused layer converts its tensors inside itself, so the other side's reformats belong to its group.
    for group in groups:
        layers = {layer for side in group for step in side for layer in step.layers}
        for side, steps in zip(group, (a, b), strict=True):
            side += [step for step in _without(steps, placed) if layers.intersection(step.layers)]
            placed |= {*side}
    if not nameless and (_mostly_missing(a, b, placed) or _mostly_missing(b, a, placed)):
        return Alignment([], [], a, b)
    return Alignment(pairs, groups, _without(a, placed), _without(b, placed))


def _mostly_missing(steps: list[Step], other: list[Step], paired: set[Step]) -> bool:
    """Whether two sides are of different models. Exporters number their layers, so any two may share a `Relu_1`."""
    if any(is_abridged(step.name) or is_generated(step.name) for step in other if step in paired or not step.layers):
        return False  # The other side may run the missing layers inside these.
    named = [step for step in steps if step.layers and not is_reformat(step.name)]
    return sum(step in paired for step in named) < _SAME_MODEL * len(named)


def _regions(a: list[Step], b: list[Step]) -> list[tuple[list[Step], list[Step]]]:
    """The smallest sets of steps that share no layer with a step outside them, where both sides have some."""
    regions: dict[str, frozenset[str]] = {}
    for step in (step for step in a + b if not is_reformat(step.name)):
        region = frozenset(step.layers).union(*{regions.get(layer, frozenset()) for layer in step.layers})
        regions |= dict.fromkeys(region, region)
    return _groups(a, b, lambda step: step.layers and not is_reformat(step.name) and regions[step.layers[0]])


def _pairs(a: list[Step], b: list[Step], keys: list[Key]) -> list[tuple[Step, Step, str]]:
    """Tries each key on what is left. Steps that share a value pair in order, if they are alike or equally many."""
    pairs: list[tuple[Step, Step, str]] = []
    for index, (matched_by, key) in enumerate(keys):
        found = [
            pair
            for ours, theirs in _groups(a, b, key)
            if len(ours) == len(theirs) or index == 0
            for pair in zip(ours, theirs, strict=False)
        ]
        pairs += [(*pair, matched_by) for pair in found]
        taken = {step for pair in found for step in pair}
        a, b = _without(a, taken), _without(b, taken)
    return pairs


def _without(steps: list[Step], taken: set[Step]) -> list[Step]:
    return [step for step in steps if step not in taken]


def align_candidates(a: list[Candidate], b: list[Candidate]) -> list[tuple[Candidate | None, Candidate | None]]:
    """Each candidate beside the same one of the other build, if any. Those of one name pair in the order given."""
    rows: list[tuple[Candidate | None, Candidate | None]] = []
    for key in tactic_key, candidate_name:
        found = [row for sides in _groups(a, b, key) for row in zip(*sides, strict=False)]
        if key is candidate_name:  # Different ids of one runner are different tactics, whatever their names.
            found = [row for row in found if same_tactic(*row)]
        taken = {id(candidate) for row in found for candidate in row}
        a, b = ([candidate for candidate in side if id(candidate) not in taken] for side in (a, b))
        rows += found
    return rows + [(candidate, None) for candidate in a] + [(None, candidate) for candidate in b]


def align_sources(a: list[Source], b: list[Source]) -> list[tuple[Source, Source]]:
    """Engines pair by back end, architecture and GPU, and builds in order. Failing that, the latest of each side do."""
    pairs: list[tuple[Source, Source]] = []
    for sides in _groups(a, b, lambda source: (source.target,)) or [(a, b)]:
        if len(sides[0]) == len(sides[1]):
            ours, theirs = (sorted(side, key=lambda each: each.target and (each.record.gpu or "")) for side in sides)
        else:
            ours, theirs = ([max(reversed(side), key=_has_timings)] for side in sides)
        pairs += zip(ours, theirs, strict=True)
    return pairs


def _has_timings(source: Source) -> bool:
    return any(candidate.time_ms for op in source.record.operations for candidate in op.candidates)


def _groups(a: Sequence[T], b: Sequence[T], key: Callable[[T], Hashable]) -> list[tuple[list[T], list[T]]]:
    """The items of each side, for every key that is true and that both have."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((a, b)):
        for item in items:
            groups[key(item)][side].append(item)
    return [group for value, group in groups.items() if value and all(group)]
