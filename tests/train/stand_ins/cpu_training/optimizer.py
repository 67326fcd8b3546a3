"""Fused Adam and the multi-tensor kernels."""

import torch

from cpu_training.libraries import KERNELS, kernel


@kernel
def multi_tensor_applier(operation, flag, tensor_lists, *args):
    return operation(None, flag, tensor_lists, *args)


@kernel
def multi_tensor_l2norm(chunk, flag, tensor_lists, per_tensor=False):
    norms = torch.stack([t.detach().float().norm() for t in tensor_lists[0]])
    return norms.norm().reshape(1), norms


@kernel
def multi_tensor_scale(chunk, flag, tensor_lists, scale):
    for source, target in zip(*tensor_lists, strict=False):
        torch.mul(source.detach(), scale, out=target.detach())


KERNELS["multi_tensor_scale_tensor"] = multi_tensor_scale


@kernel
class FusedAdam(torch.optim.Optimizer):
    """AdamW with TE's state layout: the step count is the group's. Moments are always FP32."""

    def __init__(
        self, params, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0, bias_correction=True,
        adam_w_mode=True, master_weights=False, master_weight_dtype=None, exp_avg_dtype=None,
        exp_avg_sq_dtype=None, use_decoupled_grad=False, store_param_remainders=False,
        capturable=False,
    ):  # fmt: skip
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"bias_correction": bias_correction})
        self.master_weights, self.store_param_remainders = master_weights, store_param_remainders
        self.gradient = "decoupled_grad" if use_decoupled_grad else "grad"

    def _has_remainder(self, p):
        """TE then keeps only the 16 bits of the master weight that BF16 lacks."""
        return self.store_param_remainders and p.dtype == torch.bfloat16

    def initialize_state(self, p, *_):
        state = self.state[p]
        state |= {n: torch.zeros_like(p, dtype=torch.float32) for n in ("exp_avg", "exp_avg_sq")}
        if self.master_weights:
            empty = torch.zeros_like(p, dtype=torch.int16)
            state["master_param"] = empty if self._has_remainder(p) else p.detach().float().clone()

    def get_unscaled_state(self, p, name):
        return self.state[p][name]

    def set_scaled_state(self, p, name, value):
        self.state[p][name] = value.clone()

    def load_state_dict(self, saved):  # PyTorch would cast the state to the parameters' type.
        super().load_state_dict(saved)
        indices = [index for group in saved["param_groups"] for index in group["params"]]
        for index, p in zip(
            indices, (p for group in self.param_groups for p in group["params"]), strict=False
        ):
            if index in saved["state"]:
                state = saved["state"][index]
                moments = {name: state[name].float() for name in ("exp_avg", "exp_avg_sq")}
                self.state[p] = state | moments

    @torch.no_grad()
    def step(self):
        for group in filter(lambda group: group["params"], self.param_groups):
            group["step"] = step = group.get("step", 0) + 1
            (beta1, beta2), lr = group["betas"], group["lr"]
            for p in group["params"]:
                if (grad := getattr(p, self.gradient, None)) is None:
                    continue
                if not self.state[p]:
                    self.initialize_state(p)
                state, grad = self.state[p], grad.float()
                master = state.get("master_param", p)
                if is_remainder := master.dtype == torch.int16:
                    master = ((p.view(torch.int16).int() << 16) + master).view(torch.float32)
                torch._fused_adamw_(
                    [master], [grad.contiguous()], [state["exp_avg"]], [state["exp_avg_sq"]], [],
                    [torch.tensor(float(step))], lr=float(lr), beta1=beta1, beta2=beta2,
                    weight_decay=group["weight_decay"], eps=group["eps"], amsgrad=False, maximize=False,
                )  # fmt: skip
                if is_remainder:
                    bits = master.view(torch.int32)
                    p.view(torch.int16).copy_(high := (bits + 0x8000) >> 16)
                    state["master_param"].copy_(bits - (high << 16))
                elif master is not p:
                    p.copy_(master)
