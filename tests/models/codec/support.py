import json
from dataclasses import replace

import torch

from tools.full_size import SNAC, well_scaled
from trtwave.models.snac.module import Snac

PROFILE = [(1, 1), (1, 20), (2, 60)]
SMALL = replace(SNAC, latents=8, channels=16, strides=(4, 2))


def saved_snac(folder, sizes=SMALL):
    """A SNAC, once it has been written with its authors' names, which number the layers in sequence."""
    torch.manual_seed(0)
    module, tensors = well_scaled(Snac(sizes, (4, 2, 1))), {}

    def number(prefix, layers):
        layers = [each for each in layers if not isinstance(each, torch.nn.Identity)]
        for n, layer in enumerate(layers):
            if children := list(layer.children()):
                if hasattr(layer, "gain"):
                    tensors[f"{prefix}.{n}.linear.weight"] = layer.gain.weight
                else:
                    number(
                        f"{prefix}.{n}.block", [*children[:3], *layer.units] if hasattr(layer, "units") else children
                    )
            else:
                tensors.update(layer.state_dict(prefix=f"{prefix}.{n}."))

    number("decoder.model", [module.pre, module.widen, *module.stages, module.snake, module.post])
    for i, codebook in enumerate(module.codebooks):
        tensors |= codebook.table.state_dict(prefix=f"quantizer.quantizers.{i}.codebook.")
        tensors |= codebook.project.state_dict(prefix=f"quantizer.quantizers.{i}.out_proj.")
    torch.save(tensors, folder / "pytorch_model.bin")
    config = {"sampling_rate": 24000, "decoder_rates": sizes.strides, "vq_strides": module.spans}
    (folder / "config.json").write_text(json.dumps(config))
    return module
