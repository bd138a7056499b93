"""Works out the rows that each step must compute, so that a stream's context costs little in the late stages.

A step's margins are the rows that it computes before the first wanted frame and after the last, at its own rate.
"""

from collections import defaultdict
from collections.abc import Sequence

from trtwave.lowering.steps import Kind, Mix, Step, Term


def trim(steps: Sequence[Step]) -> None:
    """Sets each step's margins, from the audio backwards."""
    needed: defaultdict[Step, tuple[int, int]] = defaultdict(lambda: (0, 0))

    def need(term: Term, before: int, after: int) -> None:
        if term.repeat:
            old = needed[term.step]
            needed[term.step] = max(old[0], -(-before // term.repeat)), max(old[1], -(-after // term.repeat))

    for step in reversed(steps):
        before, after = needed[step]
        if step.kind == Kind.AUDIO or not step.result.rate:
            before, after = 0, step.rows.extra
        elif step.is_transposed:
            before, after = max(-((step.crop - before) // step.stride), 0), -(-(after + step.crop) // step.stride)
        step.margins = before, after
        if step.residual:
            need(step.residual, before, after)
        for mix in filter(None, (step.mix, step.factor)):
            for term in mix.terms:
                need(term, *_rows_read(step, mix))


def _rows_read(step: Step, mix: Mix) -> tuple[int, int]:
    (before, after), (lead, trail), extra = step.margins, mix.padding, mix.signal.extra
    if step.kind == Kind.NORMALISE:  # The engine then counts every frame as wanted.
        return 0, max(extra, 0)
    stride = step.stride if step.kind == Kind.POINTWISE else 1
    span = lead + trail if step.kind == Kind.ANTIALIAS or mix is step.factor else step.span
    before, after = before * stride + lead, after * stride + span - lead
    if mix.mode == "constant":
        return before, after
    # The padding at either end repeats rows from inside it, which may lie on the other side of the wanted frames.
    return max(before, trail + 1 - min(extra, 0)), max(after, lead + 1)
