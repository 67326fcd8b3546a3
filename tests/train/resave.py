"""resave.py FORM SOURCE: a Hugging Face folder again as ./FORM, as such weights are published.

./plain gets the values that those weights stand for.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8(name, weight):
    """A scale for each block of 128 x 128, or of the whole weight where that is smaller."""
    if (
        not (name.endswith("_proj.weight") and weight.dim() == 2)
        or "eh_proj" in name
        or "visual" in name
    ):
        return {name: weight}, weight
    scale = 2.0**-10
    narrow = (weight.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
    scales = torch.full([-(-side // 128) for side in weight.shape], scale)
    return {name: narrow, f"{name}_scale_inv": scales}, (narrow.float() * scale).bfloat16()


def mxfp4(name, weight):
    """Two values to a byte, and a power of two for each 32 inputs."""
    if not name.endswith(("gate_up_proj", "down_proj")):
        return {name: weight}, weight
    codes = (weight.mT.float()[..., None] * 16 - FP4_VALUES).abs().argmin(-1)
    pairs = codes.unflatten(-1, (-1, 16, 2))
    blocks = (pairs[..., 0] + 16 * pairs[..., 1]).to(torch.uint8).contiguous()
    scales = torch.full(blocks.shape[:-1], 127 - 4, dtype=torch.uint8)
    plain = (FP4_VALUES[codes] / 16).mT.bfloat16().contiguous()
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, plain


FORMS = {
    "fp8": (fp8, {"quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}}),
    "mxfp4": (mxfp4, {"quantization_config": {"quant_method": "mxfp4"}}),
    "fp32": (lambda name, weight: ({name: weight.float()}, weight), {"torch_dtype": "float32", "dtype": "float32"}),
    "pickled": (lambda name, weight: ({name: weight}, weight), {}),
}  # fmt: skip

form, source = sys.argv[1], Path(sys.argv[2])
convert, values = FORMS[form]
converted = {n: convert(n, t) for n, t in load_file(source / "model.safetensors").items()}
folder, plain = shutil.copytree(source, Path(form)), shutil.copytree(source, Path("plain"))
save_file({name: pair[1] for name, pair in converted.items()}, plain / "model.safetensors")
tensors = {name: tensor for parts, _ in converted.values() for name, tensor in parts.items()}
if form == "pickled":
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
else:
    save_file(tensors, folder / "model.safetensors")
config = json.loads((source / "config.json").read_text()) | values
(folder / "config.json").write_text(json.dumps(config))
print("RESULT null")
