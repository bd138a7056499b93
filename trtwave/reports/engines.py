"""What a bundle's manifest says of an engine. It is all there is to compare when nothing was timed."""

from collections.abc import Iterable
from itertools import zip_longest

from trtwave.bundle.manifest import ONNX, Engine, Manifest
from trtwave.core.arch import arch_name
from trtwave.core.hashes import fingerprint
from trtwave.reports import words

_NOT_JUDGED = ("weights", "ONNX file", "build tools")
"""A retrained voice runs the same kernels, so a difference in these is a warning and no change."""
_MAX_LENGTH = 100


def facts_of(manifest: Manifest, engine: Engine) -> dict[str, str]:
    """A fact of several lines is a list, such as the engine's launches."""
    traits, native = engine.traits, engine.traits.native
    onnx = next((each for each in manifest.engines if ONNX in each.files), None)
    facts = {
        "back end": engine.backend,
        "architecture": engine.arch and arch_name(engine.arch),
        "precision": engine.precision,
        "profile": engine.profile,
        "GPU memory": traits.gpu_bytes and words.size(traits.gpu_bytes),
        "toolchain": traits.library,
        "use of trtwave's kernels": traits.plugin,
        "host requirements": native and f"{native.cpu}, glibc {native.glibc}, driver {native.driver}, ABI {native.abi}",
        **{name.replace("_", " "): value for name, value in traits.details.items()},
        "model": f"{manifest.format}\n{_entries(manifest.spec)}",
        "ONNX precision": onnx and onnx.precision,
        "ONNX file": onnx and onnx.files[ONNX].sha256[:16],
        "weights": manifest.weight_hash[:16],
        "build tools": ", ".join(f"{name} {version}" for name, version in manifest.tools.items()),
    }
    return {name: str(value) for name, value in facts.items() if value is not None}


def _entries(fields: dict[str, object]) -> str:
    """A line for each field. A long value, such as a graph, is given by its hash."""
    return "\n".join(f"{k} {v if len(str(v)) <= _MAX_LENGTH else fingerprint(v)}" for k, v in fields.items())


def judged(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in _NOT_JUDGED]


def compare_facts(a: dict[str, str], b: dict[str, str], letters: tuple[str, str]) -> tuple[list[str], list[str]]:
    """Sentences: the differences that fail `--fail-on-change`, and the warnings."""
    differences, warnings = list[str](), list[str]()
    for name in (name for name in a if name in b and a[name] != b[name]):
        # Lines that both have are left out, so that one launch more does not make all the later ones differ.
        ours, theirs = a[name].split("\n"), b[name].split("\n")
        only = [line for line in ours if line not in theirs], [line for line in theirs if line not in ours]
        rows = [row for row in zip_longest(*(only if any(only) else (ours, theirs))) if row[0] != row[1]]
        first = ", ".join(f"{line or 'none'} in {letter}" for line, letter in zip(rows[0], letters, strict=True))
        more = f"; and {words.counted(len(rows) - 1, 'more line')}" if rows[1:] else ""
        (warnings if name in _NOT_JUDGED else differences).append(f"The engines differ in {name}: {first}{more}.")
    for letter, facts, other in (letters[0], a, b), (letters[1], b, a):
        if names := judged(name for name in facts if name not in other):
            warnings.append(f"Not compared, since only {letter} records it: {words.listed(names, len(names))}.")
    return differences, warnings
