"""Opening a Hugging Face `config.json`, or its folder."""

import os
import re
from pathlib import Path

from perf_recipes import ConfigContainer, RecipeError, one_of, read_mapping, registry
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


def about_a_model_type(name: str) -> str:
    """Return a hint if a name that has no recipes is like a known `model_type`, or nothing."""
    # A name on the Hub has a dash before its generation's digit, and a model_type has none.
    words = re.sub(r"^([a-z]+)_(\d)(?=_|$)", r"\1\2", name.lower().replace("-", "_"))
    types = {architecture.model_type for architecture in registry.architectures.values()}
    whole = [each for each in types if f"{words}_".startswith(f"{each}_")]
    begun = [each for each in types if len(words) > 2 and each.startswith(words)]
    if not (like := sorted([max(whole, key=len), *begun] if whole else begun)):
        return ""
    return (
        f"A model whose model_type is {one_of(dict.fromkeys(like))} needs no recipe: give its "
        "config.json to `perf-recipes plan --hf-config`."
    )
