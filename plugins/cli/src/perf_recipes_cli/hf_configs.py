"""Opening a Hugging Face `config.json`, or its folder."""

import os
import re
from pathlib import Path

from perf_recipes import ConfigContainer, RecipeError, one_of, read_mapping, registry
from perf_recipes_preflight import has_processor, has_tokenizer

_IN_THE_HUB_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/[^/]+$")
_VERSION_AND_SIZE = r"(_\d)?(_\d+(_\d+)?[bm].*)?"  # Such as _5_7b_instruct.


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
    """Return a hint if a name has no recipes and is like a known `model_type`, or nothing."""
    words = re.sub("[-.]", "_", name.lower())
    # A name on the Hub may have a dash before its generation's digit, and a model_type has none.
    words = re.sub(r"^([a-z]+)_(\d)(?=_|$)", r"\1\2", words)
    models = {recipe.parts.model for recipe in registry.find()}
    if any(model.startswith(words) or f"{words}_".startswith(f"{model}_") for model in models):
        return ""
    like = {
        model_type
        for model_type in (each.model_type for each in registry.architectures.values())
        if re.fullmatch(re.escape(model_type) + _VERSION_AND_SIZE, words)
        or re.match(re.escape(words) + r"[\d_]", model_type)
    }
    if not like:
        return ""
    return (
        f"A model whose model_type is {one_of(sorted(like))} needs no recipe: give its config.json "
        "to `perf-recipes plan --hf-config`."
    )
