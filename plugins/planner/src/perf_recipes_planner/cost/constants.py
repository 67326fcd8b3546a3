"""The fitted constants. `plugins/planner/fit/refit.py` writes their values.

Each belongs to a kind of hardware or of kernel; none belongs to a model, a recipe or a source.
"""

import functools
import json
from importlib import resources
from typing import Any

import attrs

from perf_recipes import Gpu
from perf_recipes_planner.cost.arrays import Value


@attrs.frozen(kw_only=True)
class Constants:
    # The share of its peak that a GPU sustains in large matmuls, by compute capability.
    matmul_sm80: Value
    matmul_sm90: Value
    matmul_sm100: Value
    matmul_sm103: Value
    matmul_sm107: Value
    matmul_sm103_in_rack: Value
    """GB300 over B300. It may draw 1,400 W in place of 1,100, for a peak that is 9% higher."""
    bf16_matmul_blackwell: Value
    """From Blackwell on, the power limit holds BF16 further below its peak than FP8."""
    # Causal attention's share of that rate, by compute capability.
    attention_sm90: Value
    attention_sm100: Value
    attention_sm103: Value
    attention_half_speed_tokens: Value
    """Short sequences fill the kernel's tiles poorly. At this length it has half its speed."""
    attention_other_heads: Value
    """Its speed with heads that are not 128 wide, for which it is tuned."""
    fp8_attention: Value
    attention_gathering_keys: Value
    """Its speed where each query gathers its own keys, and that of the indexer which picks them."""
    # Efficiency relative to the GPU's share, each at its own peak.
    fp8_matmul: Value
    blockwise_matmul: Value
    mxfp8_matmul: Value
    fp4_matmul: Value
    expert_matmul: Value
    fused_expert_matmul: Value
    # The share of HBM bandwidth that norms, activations and casts reach, by generation.
    streaming_hopper: Value
    streaming_blackwell: Value
    matmul_traffic_exposed: Value
    """Memory time that a matmul does not hide, in units of moving its activations once."""
    weight_traffic_exposed: Value
    forward_share: Value
    """Of a trained block's compute, which recomputing it adds."""
    kernel_seconds: Value
    """GPU time that any kernel loses as it fills and drains the SMs."""
    # Scans, for each value at a state of 128. The SMs bound them.
    scan_seconds_hopper: Value
    scan_seconds_blackwell: Value
    scan_state_share: Value
    """The share of that time which grows with the state size."""
    scan_half_speed_width: Value
    """A GPU with few heads leaves SMs idle. At this width its scan has half its speed."""
    delta_rule_scan: Value
    """A scan that also solves a triangular system in each chunk, over one that does not."""

    # Experts.
    expert_bias_passes: Value
    """Over an expert's outputs, to add its biases and sum their gradients, which nothing fuses."""
    routing_spread: Value
    """The standard deviation of a GPU's tokens under real routing, over their mean."""

    # The host.
    launch_seconds: Value
    """CPU time for one kernel, Python included."""
    launch_seconds_grace: Value
    launches_in_fine_tuning: Value
    """A launch's time over a benchmark's, as the samples' shapes change and data is prepared."""
    launches_with_real_routing: Value
    """The same where the experts' shapes vary widely, so that cached plans and buffers miss."""
    # The kernels that each of these adds to a block, in both passes.
    tp_kernels: Value
    adapter_kernels: Value
    all_to_all_kernels: Value
    key_gathering_kernels: Value
    rope_kernels_a_sample: Value
    """Unfused RoPE turns a pack's samples one by one."""
    expert_launch_share: Value
    """The time in which C++ launches one expert's kernel, over that of a launch from Python."""
    routing_stall_seconds: Value
    """GPU idle time in each expert layer, while the host reads the token counts."""
    launches_exposed_after_stall: Value
    """The share of an expert layer's launches that the GPU waits for, as its queue is empty."""
    launches_with_expert_overlap: Value
    """The host's work when it steps through two passes in turn, node by node, over the usual."""
    step_overhead_seconds: Value
    """Reading the loss and the gradients' norm, logging, and the first batch of a step."""
    sample_seconds_with_images: Value
    """Working out positions and placing an image's tokens, on the host."""
    straggling: Value
    """The share of a step that is lost to the slowest GPU, for each doubling of their number."""
    pipeline_jitter: Value
    """The share of the host's delays that other stages wait for too, for each doubling of PP."""

    # Links.
    nvlink_efficiency: Value
    dispatch_efficiency: Value
    """The share of NVLink that a fused token exchange reaches."""
    all_to_all_efficiency: Value
    """The same for NCCL's sends and receives."""
    nic_efficiency: Value
    nic_exchange_efficiency: Value
    """The share of the NIC that a token exchange reaches, in which many senders meet."""
    efa_exchange_efficiency: Value
    efa_fused_exchange_efficiency: Value
    nvlink_latency_seconds: Value
    """For each step of a collective."""
    nic_latency_seconds: Value
    efa_latency_seconds: Value
    efa_proxy_seconds: Value
    """For each other node of a fused exchange on EFA, whose NICs a thread on the host drives."""
    efa_proxy_seconds_per_token: Value
    """That thread posts each token that leaves the node, however small it is."""
    tp_overlap_step_seconds: Value
    """TP overlap cuts a matmul into a piece for each rank, and each piece fills the SMs anew."""
    # The share of a transfer that shows even where compute could cover it.
    tp_overlap_exposed: Value
    cp_overlap_exposed: Value
    pp_overlap_exposed: Value
    expert_overlap_exposed: Value
    all_to_all_overlap_exposed: Value
    efa_proxy_overlap_exposed: Value
    dp_overlap_exposed: Value

    # Memory.
    workspace_bytes: Value
    """Kernel workspaces and small buffers on every GPU."""
    activation_overhead: Value
    """Activations as measured, over the tensors that the model lists."""

    def matmul_efficiency(self, gpu: Gpu) -> Value:
        """A GPU is known by its figures, and not by its name, so a plugin's is treated alike."""
        capability = gpu.compute_capability
        if capability < 9:
            return self.matmul_sm80
        if capability < 10:
            return self.matmul_sm90
        if capability == 10.3:
            in_rack = self.matmul_sm103_in_rack if gpu.has_multi_node_nvlink else 1
            return self.matmul_sm103 * in_rack
        return self.matmul_sm107 if capability == 10.7 else self.matmul_sm100

    def streaming_bytes_per_second(self, gpu: Gpu) -> Value:
        share = self.streaming_blackwell if gpu.is_blackwell_or_later else self.streaming_hopper
        return gpu.hbm_gb_per_second * 1e9 * share

    def scan_seconds(self, gpu: Gpu) -> Value:
        if gpu.is_blackwell_or_later:
            return self.scan_seconds_blackwell
        return self.scan_seconds_hopper * (1 if gpu.compute_capability >= 9 else 2)

    def attention_efficiency(self, gpu: Gpu) -> Value:
        if not gpu.is_blackwell_or_later:
            return self.attention_sm90
        return self.attention_sm100 if gpu.compute_capability < 10.3 else self.attention_sm103

    def host_launch_seconds(self, gpu: Gpu) -> Value:
        return self.launch_seconds_grace if gpu.has_nvlink_host else self.launch_seconds


@functools.cache
def fitted() -> Any:
    """The constants, the error band, and what the measured runs cover."""
    return json.loads((resources.files("perf_recipes_planner") / "fitted.json").read_bytes())


@functools.cache
def fitted_constants() -> Constants:
    return Constants(**fitted()["constants"])
