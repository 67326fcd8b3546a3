"""make_models.py PROCESSOR: a Hugging Face folder for each entry of this folder's configs.json.

The weights are large enough, and the norms and biases uneven enough, for a wrong setting to show.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

QWEN_PROCESSOR = transformers.AutoProcessor.from_pretrained(sys.argv[1])
GEMMA_PROCESSOR = transformers.AutoProcessor.from_pretrained(Path(sys.argv[1]).with_name("gemma_processor"))  # fmt: skip


def randomise(model):
    for name, tensor in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            tensor.normal_(0, 0.02)
        elif not tensor.is_floating_point():  # A table of each token's experts.
            experts = model.config.n_routed_experts
            tensor.copy_(torch.rand(len(tensor), experts).argsort()[:, : tensor.shape[1]])
        elif tensor.dim() > 1:
            tensor.normal_(0, 0.02 if "patch_embed" in name else 0.12)
        else:
            tensor += 0.1 * torch.randn_like(tensor)


def prediction_layer(tensors, values):
    """As its publisher names the weights. Transformers itself neither builds nor saves them."""
    text = values.get("text_config", values)
    kind, last, width = values["model_type"], text["num_hidden_layers"] - 1, text["hidden_size"]

    def copied(number, target):
        mark = f".layers.{number}."
        return {target + n.partition(mark)[2]: t.clone() for n, t in tensors.items() if mark in n}

    def ends(projection, *norms):
        found = {f"{norm}.weight": torch.ones(width).bfloat16() for norm in norms}
        return found | {f"{projection}.weight": (0.1 * torch.randn(width, 2 * width)).bfloat16()}

    if kind == "qwen3_next" or text.get("mtp_num_hidden_layers"):
        norms = ("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm")
        return copied(last, "mtp.layers.0.") | ends("mtp.fc", *norms)
    if not text.get("num_nextn_predict_layers"):
        return {}
    if kind == "deepseek_v4":  # The first layer's window, and the last layer's router.
        layer = {n: t for n, t in copied(0, "mtp.0.").items() if ".ffn." not in n}
        layer |= {n: t for n, t in copied(last, "mtp.0.").items() if ".ffn." in n}
        head = {f"mtp.0.{n}": t.clone() for n, t in tensors.items() if ".hc_head." in n}
        layer |= {name.replace(".model.", "."): tensor for name, tensor in head.items()}
        for name in ("e_proj", "h_proj"):
            layer[f"mtp.0.{name}.weight"] = (0.1 * torch.randn(width, width)).bfloat16()
        norms = ("enorm", "hnorm", "norm")
        return layer | {f"mtp.0.{name}.weight": torch.ones(width).bfloat16() for name in norms}
    if kind == "nemotron_h":
        norms = ("mtp.layers.0.enorm", "mtp.layers.0.hnorm", "mtp.layers.1.final_layernorm")
        layers = copied(last - 1, "mtp.layers.0.") | copied(last, "mtp.layers.1.")
        return layers | ends("mtp.layers.0.eh_proj", *norms)
    own = f"model.layers.{last + 1}."
    shared = {
        f"{own}embed_tokens.weight": tensors["model.embed_tokens.weight"].clone(),
        f"{own}shared_head.head.weight": tensors["lm_head.weight"].clone(),
    }
    norms = (f"{own}enorm", f"{own}hnorm", f"{own}shared_head.norm")
    # A prediction layer has an indexer, also where the last layer reuses an earlier one.
    indexer = {name: tensor for name, tensor in copied(0, own).items() if ".indexer." in name}
    return indexer | copied(last, own) | shared | ends(f"{own}eh_proj", *norms)


def as_deepseek_names_it(name):
    """Transformers loads the published names, but does not restore all of them when it saves."""
    name = name.removeprefix("model.").replace("embed_tokens", "embed")
    return name.replace("hc_head.hc_", "hc_head_").replace(".attn.norm.", ".attn.kv_norm.")


for name, values in json.loads(Path("configs.json").read_text()).items():
    processor = GEMMA_PROCESSOR if name.startswith("gemma") else QWEN_PROCESSOR
    if name == "gemma3":
        for mark in ("boi", "eoi", "image"):
            number = getattr(processor.tokenizer, f"{mark}_token_id")
            values[f"{mark}_token_index"] = values[f"{mark}_token_id"] = number
    torch.manual_seed(0)
    Path(name).mkdir()
    Path(name, "config.json").write_text(json.dumps(values))
    sees = "vision_config" in values
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = kind.from_config(transformers.AutoConfig.from_pretrained(name))
    randomise(model)
    model.bfloat16().save_pretrained(name)
    Path(name, "config.json").write_text(json.dumps(values))
    tensors = load_file(f"{name}/model.safetensors")
    tensors |= prediction_layer(tensors, values)
    if values["model_type"] == "deepseek_v4":
        tensors = {as_deepseek_names_it(name): tensor for name, tensor in tensors.items()}
    save_file(tensors, f"{name}/model.safetensors", metadata={"format": "pt"})
    (processor if sees else processor.tokenizer).save_pretrained(name)
print("RESULT null")
