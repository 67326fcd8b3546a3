"""Norms and linear layers."""

import torch
import torch.nn.functional as F

from cpu_training.device import HAS_BF16
from cpu_training.libraries import kernel, mappings, no_context, nothing


class Layer(torch.nn.Module):
    """TE's layers put an `_extra_state` in each checkpoint. Without FP8 it is empty."""

    fp8 = fp8_calibration = save_original_input = primary_weights_in_fp8 = False
    init_fp8_metadata = backward_dw = _trigger_wgrad_accumulation_and_reduce_hooks = nothing
    need_backward_dw = staticmethod(lambda: False)

    def __init__(self):
        super().__init__()
        self.fp8_meta = {"fp8_checkpoint": False}

    def get_extra_state(self):
        return torch.empty(0, dtype=torch.uint8)

    def set_extra_state(self, state):
        pass

    def set_tensor_parallel_group(self, group):
        self.tp_group = group


def _parameter(shape, options, fill=0.0, **marks):
    data = torch.full(shape, fill, dtype=options.get("params_dtype"), device=options.get("device"))
    parameter = torch.nn.Parameter(data)
    vars(parameter).update(marks)
    return parameter


def _linear(x, weight):
    """Either way it accumulates in FP32, as a GPU does."""
    if HAS_BF16 and x.dtype == weight.dtype and weight.numel() > 2**16:
        return F.linear(x, weight)  # For a real model, widening the weight would take longer.
    return F.linear(x.float(), weight.float()).to(x.dtype)


def _normalize(x, weight, bias, eps, zero_centered):
    scale = weight.float() + zero_centered
    if bias is None:
        return F.rms_norm(x.float(), weight.shape, scale, eps).to(x.dtype)
    return F.layer_norm(x.float(), weight.shape, scale, bias.float(), eps).to(x.dtype)


class _Norm(Layer):
    def __init__(self, normalized_shape, eps=1e-5, zero_centered_gamma=False, **options):
        super().__init__()
        self.eps, self.zero_centered_gamma = eps, zero_centered_gamma
        marks = {"sequence_parallel": options.get("sequence_parallel", False)}
        self.weight = _parameter([normalized_shape], options, 1.0 - zero_centered_gamma, **marks)
        if isinstance(self, LayerNorm):
            self.bias = _parameter([normalized_shape], options, **marks)

    def forward(self, x):
        bias = getattr(self, "bias", None)
        return _normalize(x, self.weight, bias, self.eps, self.zero_centered_gamma)


@kernel
class RMSNorm(_Norm):
    pass


@kernel
class LayerNorm(_Norm):
    pass


class _Linear(Layer):
    """Column or row parallel, through Megatron's own collectives. Gradients go to `.grad`, from
    where Megatron's DDP hook adds them to `main_grad`; TE would write there directly."""

    def _build(self, suffixes, in_features, out_features, options):
        self.parallel_mode = mode = options.get("parallel_mode")
        self.tp_group, self.tp_size = options.get("tp_group"), options.get("tp_size", 1)
        self.sequence_parallel = options.get("sequence_parallel", False) and self.tp_size > 1
        self.use_bias, self.return_bias = options.get("bias", True), options.get("return_bias")
        self.fuse_wgrad_accumulation, self.wgrad_store = False, None
        self.in_features = in_features // (self.tp_size if mode == "row" else 1)
        self.out_features = out_features // (self.tp_size if mode == "column" else 1)
        split = {"tensor_model_parallel": True, "partition_stride": 1}
        tracker, stream = options.get("get_rng_state_tracker"), options.get("rng_tracker_name")
        for suffix in suffixes:
            shape = [self.out_features, self.in_features]
            weight = _parameter(shape, options, **split, partition_dim=int(mode == "row"))
            with tracker().fork(*filter(None, [stream])) if tracker else no_context():
                (options.get("init_method") or nothing)(weight)
            setattr(self, f"weight{suffix}", weight)
            marks = {**split, "partition_dim": 0} if mode == "column" else {}
            marks |= {"sequence_parallel": self.sequence_parallel} if mode == "row" else {}
            bias = _parameter(shape[:1], options, **marks) if self.use_bias else torch.empty(0)
            setattr(self, f"bias{suffix}", bias)

    def _project(self, x):
        tp, group = mappings(), self.tp_group
        mode = self.parallel_mode if self.tp_size > 1 else None
        if mode == "column" and self.sequence_parallel:
            x = tp.gather_from_sequence_parallel_region(x, group=group)
        elif mode == "column":
            x = tp.copy_to_tensor_model_parallel_region(x, group=group)
        y = _linear(x, self.weight)
        if mode == "row" and self.sequence_parallel:
            y = tp.reduce_scatter_to_sequence_parallel_region(y, group=group)
        elif mode == "row":
            y = tp.reduce_from_tensor_model_parallel_region(y, group=group)
        if self.return_bias:
            return y, self.bias
        return y + self.bias if self.use_bias else y


@kernel
class Linear(_Linear):
    def __init__(self, in_features, out_features, **options):
        super().__init__()
        self._build([""], in_features, out_features, options)

    def forward(self, x, is_first_microbatch=None):
        return self._project(x)


@kernel
class LayerNormLinear(_Linear):
    def __init__(self, in_features, out_features, eps, normalization, **options):
        super().__init__()
        self.eps, self.normalization = eps, normalization
        self.zero_centered_gamma = options["zero_centered_gamma"]
        self.return_layernorm_output = self.return_layernorm_output_gathered = False  # For LoRA.
        marks = {"sequence_parallel": options["sequence_parallel"]}
        one, has_bias = 1.0 - self.zero_centered_gamma, normalization == "LayerNorm"
        self.layer_norm_weight = _parameter([in_features], options, one, **marks)
        self.layer_norm_bias = _parameter([in_features], options, **marks) if has_bias else None
        self._build([""], in_features, out_features, options)

    def forward(self, x, is_first_microbatch=None):
        weight, bias = self.layer_norm_weight, self.layer_norm_bias
        x = _normalize(x, weight, bias, self.eps, self.zero_centered_gamma)
        y = self._project(x)
        if not self.return_layernorm_output:
            return y
        if self.return_layernorm_output_gathered and self.sequence_parallel:
            x = mappings().gather_from_sequence_parallel_region(x, group=self.tp_group)
        return (*y, x) if self.return_bias else (y, x)


@kernel
class GroupedLinear(_Linear):
    def __init__(self, num_gemms, in_features, out_features, **options):
        super().__init__()
        self.num_gemms = num_gemms
        self._build(range(num_gemms), in_features, out_features, options)
        self.single_grouped_weight = self.single_grouped_bias = False

    def forward(self, x, m_splits, is_first_microbatch=None):
        y = grouped_linear(self, x, m_splits)
        biases = [getattr(self, f"bias{i}") for i in range(self.num_gemms)]
        if self.return_bias:
            return y, biases
        return y + by_token(biases, m_splits) if self.use_bias else y


def grouped_linear(experts, x, counts):
    parts = x.split([int(count) for count in counts])
    return torch.cat([_linear(p, getattr(experts, f"weight{i}")) for i, p in enumerate(parts)])


def by_token(biases, counts):
    return torch.stack(biases).repeat_interleave(torch.as_tensor(counts), 0)
