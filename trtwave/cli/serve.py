"""Serves bundles with Triton Inference Server, over HTTP and gRPC, until it is interrupted.

It runs the tritonserver on PATH. Without one, it first installs NVIDIA's wheel of it into trtwave's cache folder.
"""

import argparse
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path

from trtwave.backends.tensorrt.library import STANDARD
from trtwave.bundle.bundle import Bundle
from trtwave.cli import console
from trtwave.errors import InputError
from trtwave.serve import config, repository, server
from trtwave.serve.address import LOOPBACK, Address
from trtwave.serve.catalog import open_bundles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundles", type=Path, nargs="+", metavar="BUNDLE", help="each is a voice, which has the name of its folder")
    add(
        "--watch", action="store_true", help="take up a bundle that is rebuilt or replaced, once it passes verification"
    )
    add("--host", default=LOOPBACK, help="the IPv4 address to listen on (default: %(default)s)")
    for service, port in {"http": 8000, "grpc": 8001, "metrics": 8002}.items():
        add(f"--{service}-port", type=int, default=port, metavar="N", help=f"0 picks a free one (default: {port})")
    add("--export", type=Path, metavar="DIR", help="only write the model repository, into a new or empty folder")
    add("--plans", action="store_true", help="with --export: the tensorrt plans, for Triton's own TensorRT back end")


def run(args: argparse.Namespace) -> None:
    if args.watch and args.export:
        raise InputError("--watch needs a running server, and --export starts none. Give one of the two.")
    bundles = open_bundles(args.bundles)
    with _signals_as_interrupts():
        if args.plans:
            _export_plans(bundles, args.export)
        elif args.export:
            _export(bundles, args.export)
        else:
            _serve(bundles, Address.find(args.host, args.http_port, args.grpc_port, args.metrics_port), args.watch)


def _serve(bundles: Mapping[str, Bundle], address: Address, watch: bool) -> None:
    if not ip_address(address.host).is_loopback:
        console.warning(f"Triton has no authentication here: anyone who can reach {address.host} can use it.")
    progress = console.ConsoleProgress()
    with server.running(bundles, address, progress, watch=watch) as triton:
        try:
            console.say(f"HTTP     {address.host}:{address.http}")
            console.say(f"gRPC     {address.host}:{address.grpc}")
            console.say(f"Metrics  {address.host}:{address.metrics}")
            console.say(f"Ready: {_contents(bundles)}. Ctrl-C stops the server.")
            triton.supervise()
        except KeyboardInterrupt:
            progress.note("Finishing the requests in progress.")


def _export(bundles: Mapping[str, Bundle], target: Path) -> None:
    repository.export_repository(bundles, target)
    console.say(f"Wrote {target}, with the models {_contents(bundles)}.")
    console.say("The server's Python needs trtwave's runtime, as docs/deploy.md shows.")
    if len(bundles) == 1 and any(each.backend == STANDARD for one in bundles.values() for each in one.manifest.engines):
        console.say("--plans would export its tensorrt plans instead, for Triton's own TensorRT back end.")


def _export_plans(bundles: Mapping[str, Bundle], target: Path | None) -> None:
    if target is None:
        raise InputError("--plans is a layout to export, and no folder is given. Add --export DIR.")
    if len(bundles) > 1:
        raise InputError("--plans writes one voice. Export each bundle by itself, and rename the models' folders.")
    engines = repository.export_plans(next(iter(bundles.values())), target)
    console.say(f"Wrote {target}, with the model {config.PLAN}: {', '.join(engine.label for engine in engines)}.")
    flag = ", and --backend-config=tensorrt,version-compatible=true"
    needs_flag = any(engine.traits.plugin for engine in engines)
    console.say(f"The server needs TensorRT {engines[0].traits.library}{flag if needs_flag else ''}.")


def _contents(bundles: Mapping[str, Bundle]) -> str:
    voices = f", for {len(bundles)} voices" if len(bundles) > 1 else ""
    return f"{config.WHOLE}, {config.STREAM} and {config.LIVE}{voices}"


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Every request to stop unwinds as Ctrl-C does. A hang-up stays ignored under nohup."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
