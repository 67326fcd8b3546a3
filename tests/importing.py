"""What the tests of `import` share. The commands have the published shapes of their models."""

import pytest

from perf_recipes_cli import ImportRequest
from perf_recipes_cli.importers import importer_for
from perf_recipes_planner import estimate
from perf_recipes_preflight import Layout, chunk_sizes

GPT3 = """torchrun --nproc_per_node 8 --nnodes 128 --master_addr head pretrain_gpt.py \\
    --num-layers 96 --hidden-size 12288 --num-attention-heads 96 \\
    --seq-length 2048 --max-position-embeddings 2048 \\
    --micro-batch-size 1 --global-batch-size 1536 --train-iters 500000 --lr 6.0e-5 --fp16 \\
    --tensor-model-parallel-size 8 --pipeline-model-parallel-size 16 \\
    --tokenizer-type GPT2BPETokenizer --vocab-file vocab.json --merge-file merges.txt \\
    --data-path /data/text --split 949,50,1 --eval-interval 1000
"""
MIXTRAL = """torchrun --nproc-per-node=8 --nnodes=8 pretrain_gpt.py \\
    --use-mcore-models --disable-bias-linear --seq-length 4096 --max-position-embeddings 32768 \\
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 \\
    --attention-dropout 0.0 --hidden-dropout 0.0 --normalization RMSNorm --swiglu \\
    --position-embedding-type rope --rotary-base 1000000 --untie-embeddings-and-output-weights \\
    --group-query-attention --num-query-groups 8 --num-experts 8 --moe-router-topk 2 \\
    --moe-aux-loss-coeff 1e-2 --moe-grouped-gemm --moe-token-dispatcher-type alltoall \\
    --tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model --mock-data \\
    --micro-batch-size 1 --global-batch-size 256 --lr 1e-4 --train-iters 50 --bf16 \\
    --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 4 \\
    --expert-model-parallel-size 8 --use-distributed-optimizer --overlap-grad-reduce
"""
HYBRID = """torchrun --nproc-per-node 8 pretrain_hybrid.py --hybrid-layer-pattern M-M*-M-M \\
    --spec megatron.core.models.hybrid.hybrid_layer_specs hybrid_stack_spec --position-embedding-type none \\
    --hidden-size 4096 --num-attention-heads 32 --seq-length 4096 --max-position-embeddings 4096 \\
    --micro-batch-size 1 --lr 1e-4 --train-iters 50 --bf16 --disable-bias-linear --normalization RMSNorm \\
    --tokenizer-type NullTokenizer --vocab-size 32000 --mock-data
"""
SMALL = "--num-layers 8 --hidden-size 1024 --num-attention-heads 8 --seq-length 1024 --micro-batch-size 2 --vocab-size 32000"
NUMBERS = (
    "parameters",
    "active_parameters",
    "flops_per_token",
    "step_seconds",
    "peak_allocated_bytes",
    "peak_reserved_bytes",
)


def imported(path, gpu, num_gpus=None, engine=None):
    return importer_for(path).read(ImportRequest(path, gpu, num_gpus, engine)).config


def assert_same_run(config, again):
    def facts(config):
        layout, model = Layout.of(config), config.model
        sizes = (
            layout.tp,
            layout.pp,
            layout.vp,
            layout.cp,
            layout.ep,
            layout.expert_tp,
            layout.sequence_parallel,
        )
        batch = (layout.global_batch, layout.micro_batch, layout.seq_length)
        return (
            config.cluster,
            sizes,
            batch,
            chunk_sizes(model, layout),
            model.layers,
            model.hf_config["model_type"],
            config.mixed_precision.name,
            config.task,
        )

    assert facts(again) == facts(config)
    before, after = estimate(config), estimate(again)
    assert {name: getattr(after, name) for name in NUMBERS} == pytest.approx(
        {name: getattr(before, name) for name in NUMBERS}
    )
