"""Parts that Megatron Bridge builds for these architectures alone. No setting turns them on."""

from perf_recipes import LayerKind


class NoSettings:
    pass


OUTPUT_NORMS = LayerKind(
    "output_norms",
    NoSettings,
    describe=lambda model: "norms after attention and the MLP",
    places=lambda model: [True],
)
PROJECTION_NORMS = LayerKind(
    "projection_norms",
    NoSettings,
    describe=lambda model: "QK norms over all heads",
    places=lambda model: [True],
)
IMAGE_MASK = LayerKind(
    "image_mask",
    NoSettings,
    describe=lambda model: "an attention mask for images",
    places=lambda model: [True],
)
"""An image's tokens all see each other. The engine gives attention that mask, with the causal one
and the window, as a bias for every pair of tokens."""
