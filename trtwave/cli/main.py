"""The `trtwave` command.

Each command is a module of this package with `add_arguments(parser)` and `run(args)`, which returns an exit status or
None for success. Only the chosen command's module is imported, and its docstring is the command's description.
"""

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from errno import EACCES, EEXIST, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, EPERM
from typing import Any, NoReturn

from trtwave import __version__
from trtwave.cli import console
from trtwave.cli.signals import unwinding_on_termination
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning

COMMANDS = {
    "demo": "build the demo voice, verify it and write a WAV",
    "build": "compile a checkpoint or an ONNX model into a bundle of engines",
    "infer": "turn mels or recordings into WAV files",
    "verify": "verify a bundle's engines against PyTorch",
    "bench": "time a bundle's engines beside PyTorch",
    "tune": "search for the fastest kernels on this GPU",
    "inspect": "describe a bundle or a checkpoint",
    "pack": "write a bundle with only the engines to ship",
    "export": "write a checkpoint as an ONNX model",
    "mel": "compute the mels of recordings",
    "tactics": "show, compare and report the kernels that builds chose",
    "serve": "serve a bundle with Triton",
    "wavenet": "run nv-wavenet's autoregressive models",
    "doctor": "say what this machine can build and run",
}

_RUN_THE_REFERENCE = ("demo", "build", "verify")
_YOUNG_OBJECTS = 50_000
_BAD_PATH = (ENOENT, EEXIST, EISDIR, ENOTDIR, EACCES, EPERM, ENAMETOOLONG, ELOOP)


def command() -> NoReturn:
    """`main`, as a process of its own."""
    # Garbage collection during imports and at exit would take a third of a short command.
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    status: int | None = None
    if sys.argv[1:2] == ["verify"]:
        # This runs after the other exit handlers. Taking torch apart object by object would add a third of a second.
        atexit.register(lambda: status is None or os._exit(status))
    status = main()
    sys.exit(status)


@unwinding_on_termination()
def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 0 for success, 1 for a failed check or build, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that the locale cannot spell is no failure.
    try:
        try:
            with _warnings_as_lines():
                return _run(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:  # argparse has printed the help, or a mistake in the arguments.
        return int(stop.code or 0)
    except TrtwaveError as error:
        console.error(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        console.error("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone. Without this, the interpreter's last flush would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        console.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return InputError.exit_status if error.errno in _BAD_PATH else 1
    except MemoryError:
        console.error("This machine ran out of memory. Use a shorter input or a smaller shape profile.")
        return 1
    except ModuleNotFoundError as error:
        console.error(f"This command needs the package {error.name}, which is not installed. Install it with pip.")
        return 1


def _run(argv: Sequence[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        _exit_with_usage(argv)
    if argv[0] in _RUN_THE_REFERENCE:
        # Read once, as torch is imported. Threads that spin make it several times slower beside any other work.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if argv[0] in ("infer", "mel", "verify"):
        # Read once, as NumPy is imported. These overlap their files, and BLAS's threads would spin against that work.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    module = importlib.import_module(f"trtwave.cli.{argv[0]}")
    # An abbreviated flag would stop working when a later release adds a flag that starts the same way.
    parser = argparse.ArgumentParser(f"trtwave {argv[0]}", description=module.__doc__, allow_abbrev=False)
    module.add_arguments(parser)
    return module.run(_parse(parser, argv[1:])) or 0


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Lets inputs follow the options, as xargs puts them. argparse cannot do so with `--`, nor with subcommands."""
    if "--" not in words:
        with suppress(TypeError):
            return parser.parse_intermixed_args(words)
    return parser.parse_args(words)


def _exit_with_usage(argv: Sequence[str]) -> NoReturn:
    """Prints the help, the version, or what is wrong with a line that names no command."""
    parser = argparse.ArgumentParser("trtwave", description="A compiler for WaveGlow and other audio decoders.")
    parser.add_argument("--version", action="version", version=f"trtwave {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv[:1] or ["--help"])
    parser.error("the command must come first")


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings():
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if issubclass(category, TrtwaveWarning):
                console.warning(str(message))
            else:
                show_others(message, category, *place, **more)

        warnings.showwarning = show
        warnings.simplefilter("default", TrtwaveWarning)
        yield
