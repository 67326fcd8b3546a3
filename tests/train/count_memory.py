"""Builds rank 0 of this folder's job at full size, on meta tensors, and writes down its bytes."""

import json
import os
import resource
from pathlib import Path

import handoff
import job_engine
import torch
import torch.distributed as dist
from megatron.bridge.training import initialize, optim, setup
from megatron.bridge.training.config import runtime_config_update
from torch.testing._internal.distributed.fake_pg import FakeStore

from cpu_training import device


def join_fake_ranks(size):
    dist.init_process_group.__wrapped__("fake", rank=0, world_size=size, store=FakeStore())
    new_group = dist.new_group.__wrapped__
    dist.new_group = lambda *args, backend=None, pg_options=None, **kwargs: new_group(
        *args, **kwargs
    )


def cuda_is_meta():
    on_cpu, kind = device.on_cpu, torch._C.TensorBase.type
    device.on_cpu = lambda place: "meta" if on_cpu(place) is not place else place
    torch.Tensor.cuda = lambda self, *args, **kwargs: self.to("meta")
    torch.Tensor.type = lambda self, *args: (
        kind(self, *args) if args else kind(self).replace(".meta.", ".cuda.")
    )


def total_bytes(tensors):
    return sum({t.untyped_storage()._cdata: t.untyped_storage().nbytes() for t in tensors}.values())


def optimizer_state(optimizer):
    for part in optimizer.chained_optimizers:
        for shard in (
            p for group in getattr(part.optimizer, "param_groups", ()) for p in group["params"]
        ):
            part.optimizer.initialize_state(shard)
            yield from part.optimizer.state[shard].values()
            if shard.dtype == torch.float32 and shard._base is None:  # A master weight.
                yield shard


resource.setrlimit(
    resource.RLIMIT_DATA, (6 << 30, 6 << 30)
)  # In case a tensor misses the meta device.
job = json.loads(Path("job.json").read_text())
num_gpus = job["settings"]["cluster"]["num_gpus"]
os.environ.update(job["environment"], WORLD_SIZE=str(num_gpus))
config = handoff.build_config(job["settings"], job["environment"])
job_engine.skip_needless_build()
job_engine.start_from_random_weights(config)
runtime_config_update(config)
config.model.vocab_size, config.model.should_pad_vocab = setup._validate_and_set_vocab_size(
    config.model.vocab_size, config.tokenizer.vocab_size or config.model.vocab_size
)
join_fake_ranks(num_gpus)
groups = initialize.initialize_megatron(config)
cuda_is_meta()
model = setup._build_distributed_model(config, groups)
optimizer, _ = optim.setup_optimizer(
    config.optimizer, config.scheduler, model, use_gloo_process_groups=True
)
weights = [parameter for chunk in model for parameter in chunk.parameters()]
counted = {
    "weight": total_bytes(weights),
    "gradient": total_bytes(p.main_grad for p in weights if p.requires_grad),
    "optimizer": total_bytes(optimizer_state(optimizer)),
}
Path("counted.json").write_text(json.dumps(counted))
