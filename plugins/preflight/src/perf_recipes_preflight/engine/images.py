"""Telling the release of Megatron Bridge from a container image's tag."""

import re

from perf_recipes import RecipeError, one_of
from perf_recipes_preflight.engine.releases import NEMO_IMAGES, RELEASES

# nvcr.io/nvidia/nemo:26.08.01, and enroot's file of it, nvidia+nemo+26.08.01.sqsh.
_NEMO_TAG = re.compile(r"(?<![a-z0-9])nemo[:+_-]v?(\d\d\.\d\d)(?!\d)", re.IGNORECASE)


def nemo_tag(image: str | None) -> str | None:
    """Return the version in a NeMo image's name, such as "26.08", or None for another image."""
    match = _NEMO_TAG.search((image or "").rpartition("/")[2])
    return match[1] if match else None


def implied_engine(image: str | None) -> str | None:
    """Return the release of Megatron Bridge in a NeMo image. Refuses an image that is too old."""
    if (tag := nemo_tag(image)) is None:
        return None
    if tag < min(release.image for release in RELEASES.values()):
        engine = f"Megatron Bridge {NEMO_IMAGES[tag]}" if tag in NEMO_IMAGES else "an older engine"
        usable = one_of(f"{r.image} (Bridge {r.name})" for r in RELEASES.values())
        raise RecipeError(
            f"NeMo {tag} has {engine}, which lacks settings that the recipes use. Use the NeMo "
            f"image {usable}; if this one has a newer Bridge, name it with --engine."
        )
    return NEMO_IMAGES.get(tag)
