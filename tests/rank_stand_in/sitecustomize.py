"""Lets a job folder's train.py run without a GPU. Put this folder on PYTHONPATH.

When train.py reaches for the hand-off, this installs the CPU stand-ins and replaces the two training
functions with one that resolves the config and writes down what the rank was given.
"""

import importlib
import importlib.util
import json
import os
import sys
from pathlib import Path


def stand_in():
    at_start = {"environment": dict(os.environ), "torch_was_loaded": "torch" in sys.modules}
    sys.path.append(str(Path(__file__).parent.parent / "engine"))
    import cpu_engine

    cpu_engine.install()
    with cpu_engine.job(json.loads(Path("job.json").read_text())["settings"]["cluster"]["gpu"], 1):
        pass  # Its stand-ins for the GPU stay, and the environment is put back.

    def record(function):
        def train(config, forward_step, callbacks=None):
            from megatron.bridge.training.config import runtime_config_update
            from megatron.bridge.utils import common_utils

            runtime_config_update(config)
            seen = at_start | {
                "function": function,
                "forward_step": forward_step.__module__,
                "rank": common_utils.get_rank_safe(),
                "local_rank": common_utils.get_local_rank_preinit(),
                "world_size": common_utils.get_world_size_safe(),
                "master": [
                    common_utils.get_master_addr_safe(),
                    common_utils.get_master_port_safe(),
                ],
                "data_parallel_size": config.data_parallel_size,
                "expert_model_parallel_size": config.model.expert_model_parallel_size,
                "global_batch_size": config.train.global_batch_size,
                "sees_our_packages": importlib.util.find_spec("perf_recipes") is not None,
            }
            Path(f"rank{seen['rank']}.json").write_text(json.dumps(seen))

        return train

    for name in ("pretrain", "finetune"):
        setattr(importlib.import_module(f"megatron.bridge.training.{name}"), name, record(name))


class _OnHandoff:
    def find_spec(self, name, path=None, target=None):
        if name == "handoff":
            sys.meta_path.remove(self)
            stand_in()


sys.meta_path.insert(0, _OnHandoff())
