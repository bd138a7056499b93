"""Orders the steps into lanes, which the engine may fuse into chains, and groups, whose lanes it runs side by side."""

from collections import Counter
from collections.abc import Sequence

from trtwave.graph.graph import Signal
from trtwave.lowering.steps import MAX_LANES, Kind, Step

Lane = list[Step]


def schedule(steps: Sequence[Step]) -> list[Step]:
    """The steps in the order of the launch table, each with its group and its lane."""
    # Inputs and vectors go first, so that no lane has to end where it needs one.
    waiting = _lanes(sorted(steps, key=lambda step: (step.mix is not None, bool(_size(step).rate))))
    ordered: list[Step] = []
    group = 0
    while waiting:
        done, first = set(ordered), waiting[0]
        ready = (lane for lane in waiting if _are_alike(lane, first) and _sources(lane) <= done)
        for index, lane in enumerate(list(ready)[:MAX_LANES]):
            waiting.remove(lane)
            for step in lane:
                step.group, step.lane = group, index
            ordered += lane
        group += 1
    return ordered


def _lanes(steps: Sequence[Step]) -> list[Lane]:
    """A step continues a lane if it reads the lane's last result, and nothing else that is newer than the lane."""
    place = {step: index for index, step in enumerate(steps)}
    forks = Counter(term.step for step in steps if step.mix and step.kind != Kind.NORMALISE for term in step.mix.terms)
    lanes: list[Lane] = []
    for step in steps:
        sources = set(step.sources())
        for lane in reversed(lanes):
            last = lane[-1]
            follows = last in sources and not _joins(step) and forks[last] <= 1 and _size(last) == _size(step)
            if (
                follows
                and _is_inner(last)
                and _is_inner(step)
                and all(place[each] < place[lane[0]] for each in sources - set(lane))
            ):
                lane.append(step)
                break
        else:
            lanes.append([step])
    return lanes


def _joins(step: Step) -> bool:
    """Whether it sums signals, whose own lanes should then be free to run side by side."""
    return step.mix is not None and sum(term.repeat > 0 for term in step.mix.terms) > 1


def _size(step: Step) -> Signal:
    return step.mix.signal if step.mix and step.kind == Kind.NORMALISE else step.result


def _is_inner(step: Step) -> bool:
    return step.kind not in (Kind.READ, Kind.EMBED, Kind.AUDIO) and step.stride == 1


def _are_alike(one: Lane, other: Lane) -> bool:
    """Whether their launches could be shared. Inputs and vectors of any size are too small to fill a GPU."""
    if len(one) > 2 and [step.kind for step in one] == [step.kind for step in other]:
        return True
    first, second = one[0], other[0]
    sizes = _size(first), _size(second)
    return first.kind == second.kind and (sizes[0] == sizes[1] or not first.mix or not (sizes[0].rate or sizes[1].rate))


def _sources(lane: Lane) -> set[Step]:
    return {source for step in lane for source in step.sources()} - set(lane)
