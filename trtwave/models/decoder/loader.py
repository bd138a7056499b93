"""The loader of ONNX files, and of the weights that a decoder's bundle keeps. Only reading one imports torch."""

from pathlib import Path

from trtwave.checkpoints.containers import Contents
from trtwave.models.decoder.spec import SOURCE
from trtwave.models.interface import Hints, Loader, Model, Spec
from trtwave.torchfile.source import opened

_ONNX = "ONNX model"
_IR_VERSION, _LATER_FIELDS = 0x08, b"\x12\x1a\x22\x28\x32\x3a\x42"
"""A `ModelProto` starts with the tag of its first field, that field's one byte, and the tag of a later one."""


def _open(path: Path) -> Contents | None:
    with opened(path) as file:
        head = file.read(3)
    is_onnx = len(head) == 3 and head[0] == _IR_VERSION and head[2] in _LATER_FIELDS
    return Contents(_ONNX, {SOURCE: path}) if is_onnx else None


def _read(contents: Contents, hints: Hints) -> Model[Spec]:
    if contents.container == _ONNX:
        from trtwave.models.decoder.onnx_file import read_onnx  # It imports networkx, which takes half a second.

        return read_onnx(contents.entries[SOURCE], contents, hints)
    from trtwave.models.decoder.model import Decoder

    return Decoder.restored(contents)


DECODER = Loader(name="decoder in ONNX", recognises=lambda contents: SOURCE in contents.entries, read=_read, open=_open)
