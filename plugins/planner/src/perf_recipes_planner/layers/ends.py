"""What follows the layers: the logits, and the start of multi-token prediction."""

from perf_recipes import Model
from perf_recipes_planner.cost.blocks import (
    Block,
    Saved,
    norm_and_residual_width,
    normed_input,
)
from perf_recipes_preflight import Matmul


def output_layer(model: Model, vocab_size: int, *, is_quantized: bool) -> Block:
    """The final norm, the logits and the loss."""
    is_in_place = (
        model.cross_entropy_fusion_impl == "te" and model.cross_entropy_loss_fusion is not False
    )
    copies = 1 if is_in_place else 3  # Otherwise an FP32 softmax lives beside the logits.
    return Block(
        kind="loss",
        matmuls=(
            Matmul(
                "output_layer", model.hidden_size, vocab_size, "outputs", is_quantized=is_quantized
            ),
        ),
        other_parameters=model.hidden_size,
        saved=(*normed_input(model, "output_layer"), Saved(copies * vocab_size, "split")),
        streamed_width=5 * copies**2 * vocab_size,
        kernels=40,
    )


def mtp_projection(model: Model) -> Block:
    """Joins the hidden state and the next token's embedding before a prediction layer."""
    hidden = model.hidden_size
    # Bridge's formula for hybrids of these kinds leaves the projection out.
    is_counted = not (model.is_hybrid and model.kinds & {"attention", "mamba", "delta_net"})
    return Block(
        kind="mtp",
        matmuls=(Matmul("eh_proj", 2 * hidden, hidden, "outputs", is_counted=is_counted),),
        other_parameters=3 * hidden,
        saved=(Saved(2 * hidden, "residual"), Saved(2 * hidden, "residual", "eh_proj")),
        streamed_width=2 * norm_and_residual_width(model),
        kernels=40,
    )
