"""resave.py FORM SOURCE: a Hugging Face folder again as ./FORM, as such weights are published.

./plain gets the values that those weights stand for.
"""

import functools
import json
import re
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP8_ENDS = ("_proj", "_proj_with_mqa", ".w1", ".w2", ".w3", "indexer.wq_b", "indexer.wk")


def fp8(name, weight):
    """A scale for each block of 128 x 128, or of the whole weight where that is smaller."""
    is_matmul = name.removesuffix(".weight").endswith(FP8_ENDS) and name.endswith(".weight")
    if not (is_matmul and weight.dim() == 2) or re.search("eh_proj|weights_proj|visual", name):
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


def as_deepseek_v4(name, weight, *, is_flash):
    """FP8 in blocks, with a sibling `.scale`. Flash has powers of two, and experts in MXFP4."""
    if not re.search(r"\.(wq_[ab]|attn\.wkv|wo_[ab]|w[123]|[eh]_proj)\.weight$", name):
        return {name: weight}, weight
    if is_flash and ".experts." in name:
        codes = (weight.float()[..., None] * 16 - FP4_VALUES).abs().argmin(-1)
        narrow = (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8).view(torch.int8)
        scales = torch.full((len(weight), weight.shape[1] // 32), 1 / 16)
        plain = (FP4_VALUES[codes] / 16).bfloat16()
    else:
        parts, plain = fp8("any_proj.weight", weight)
        narrow, scales = parts.values()
    scales = scales.to(torch.float8_e8m0fnu) if is_flash else scales
    return {name: narrow, name.removesuffix("weight") + "scale": scales}, plain


IN_BLOCKS = {"quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}}  # fmt: skip
FORMS = {
    "v4_flash": (functools.partial(as_deepseek_v4, is_flash=True), IN_BLOCKS | {"expert_dtype": "fp4"}),
    "v4_base": (functools.partial(as_deepseek_v4, is_flash=False), IN_BLOCKS | {"expert_dtype": "fp8"}),
    "fp8": (fp8, IN_BLOCKS),
    "mxfp4": (mxfp4, {"quantization_config": {"quant_method": "mxfp4"}}),
    "fp32": (lambda name, weight: ({name: weight.float()}, weight), {"torch_dtype": "float32", "dtype": "float32"}),
    "renamed": (lambda name, weight: ({name.replace("model.", "model.language_model.", 1): weight}, weight), {}),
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
