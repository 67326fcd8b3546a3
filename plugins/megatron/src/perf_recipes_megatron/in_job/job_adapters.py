"""Putting LoRA's adapters where their weights are, in a projection that ends with a norm.

The engine adds an adapter's output after that norm. It would train, but no merged model and no
PEFT adapter could compute the same.
"""

from typing import Any


def adapt_before_norms() -> None:
    try:
        from megatron.bridge.models.common.te_layers import TERowParallelLinearLayerNorm as Normed
    except ImportError:  # An untested release, in which other models' adapters must still work.
        return
    from megatron.bridge.peft.lora_layers import LoRALinear

    project_and_normalize, adapt = Normed.forward, LoRALinear.forward

    def projecting(layer: Any, inputs: Any) -> Any:
        if getattr(layer, "leaves_norm_to_adapter", False):
            return super(Normed, layer).forward(inputs)
        return project_and_normalize(layer, inputs)

    def adapting(layer: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(layer.to_wrap, Normed):
            return adapt(layer, *arguments, **options)
        layer.to_wrap.leaves_norm_to_adapter = True
        output, bias = adapt(layer, *arguments, **options)
        return layer.to_wrap.post_layernorm(output), bias

    Normed.forward, LoRALinear.forward = projecting, adapting
