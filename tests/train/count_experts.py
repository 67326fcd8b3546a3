"""Runs this folder's train.py, and prints the most experts' tensors that its load held at once."""

import runpy
import weakref

from megatron.bridge.models.gpt_oss.gpt_oss_bridge import GPTOSSBridge

read, held, counts = GPTOSSBridge.maybe_modify_loaded_hf_weight, weakref.WeakValueDictionary(), []


def counting(bridge, name, state):
    tensor = read(bridge, name, state)
    if ".experts." in str(name):
        held[name] = tensor
        counts.append(len(held))
    return tensor


GPTOSSBridge.maybe_modify_loaded_hf_weight = counting
runpy.run_path("train.py", run_name="__main__")
print(f"read {len(counts)} tensors of experts, and held {max(counts)}")
