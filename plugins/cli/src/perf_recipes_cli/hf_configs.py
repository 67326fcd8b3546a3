"""Opening a Hugging Face `config.json`, or its folder."""

import os
import re
from pathlib import Path

from perf_recipes import ConfigContainer, RecipeError, read_mapping, registry
from perf_recipes_preflight import has_processor, has_tokenizer

_IN_THE_HUB_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/[^/]+$")


def open_hf_config(given: str) -> ConfigContainer:
    """Return a config for the model, named after its Hub ID, its folder or its file."""
    path = Path(os.path.abspath(given))
    path = path / "config.json" if os.path.isdir(path) else path
    values = read_mapping(path)
    try:
        config = registry.from_hf(values)
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None
    model, folder = config.model, str(path.parent)
    if path.name != "config.json":
        model.hf_config["_name_or_path"] = path.stem.removesuffix(".config")
    elif cached := _IN_THE_HUB_CACHE.search(folder):
        model.hf_model_id = f"{cached[1]}/{cached[2]}"
    elif has_tokenizer(folder):
        model.hf_model_id = folder
    else:
        model.hf_config["_name_or_path"] = path.parent.name
    if model.has_vision and has_processor(folder):
        config.dataset.hf_processor_path = folder
    return config
