"""Saving and loading configs."""

import os
from pathlib import Path
from typing import Any

from perf_recipes.catalog import Registry
from perf_recipes.catalog import registry as default_registry
from perf_recipes.config.container import ConfigContainer
from perf_recipes.config.values import Count, convert
from perf_recipes.errors import RecipeError
from perf_recipes.plugins import using

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
SUFFIXES = (".yaml", ".yml", ".json")
StrPath = str | os.PathLike[str]


def dumps(config: ConfigContainer, *, as_json: bool = False) -> str:
    """Return the text of a full config file, which opens without the recipe's plugin."""
    from perf_recipes import formats

    data = {"format_version": FORMAT_VERSION, "recipe": config.origin, **config.to_dict()}
    for key, value in config.settings().items():
        if not formats.is_unicode({key: value}):
            raise RecipeError(f"{key} holds a byte that is not UTF-8, and cannot be saved")
    try:
        formats.count_values(data)
    except RecipeError as error:
        raise RecipeError(f"this config would not open again: {error}") from None
    return formats.to_json(data) if as_json else formats.to_yaml(data)


def to_json(data: Any) -> str:
    """Return plain data as valid JSON."""
    from perf_recipes import formats

    return formats.to_json(data)


def save(config: ConfigContainer, path: StrPath) -> None:
    """Write a full config file, as JSON if its name ends in .json. It is never left half done."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise RecipeError(f"{path}: a config file's name ends in .yaml, .yml or .json")
    # A list that was edited in place has skipped validation, and the file must open again.
    config.copy().update(config.to_dict())
    content = dumps(config, as_json=_is_json(path)).encode()
    if len(content) > MAX_FILE_BYTES:
        raise RecipeError(f"{path}: the config is above 1 MiB, and would not open again")
    write_whole(path, content)


def write_whole(path: StrPath, content: bytes) -> None:
    """Replace a file, through any links. If that fails, the file stays as it was."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".perf-recipes.{os.urandom(4).hex()}"
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.path.lexists(target):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise RecipeError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def load(path: StrPath, *, registry: Registry = default_registry) -> ConfigContainer:
    """Read a config file: a full one, or a short one with `base: <recipe>` and changes."""
    data = read_mapping(path)
    try:
        with using(registry.plugins):
            return _build(data, registry)
    except RecipeError as error:
        raise type(error)(f"{path}: {error}") from None


def read_mapping(path: StrPath) -> dict[str, Any]:
    """Return the mapping in a YAML or JSON file. `convert` gives unquoted values a type."""
    from perf_recipes import formats

    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise RecipeError("files above 1 MiB are refused")
        data = formats.parse_json(content) if _is_json(path) else formats.parse_yaml(content)
    except OSError as error:
        raise RecipeError(f"{path}: cannot be read: {error.strerror}") from None
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from None
    if not isinstance(data, dict):
        found = "it is empty" if data is None else "it holds something else"
        raise RecipeError(f"{path}: expected a mapping of keys to values, but {found}")
    return data


def _is_json(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".json"


def _build(data: dict[str, Any], registry: Registry) -> ConfigContainer:
    is_versioned = "format_version" in data
    version = convert("format_version", Count, data.pop("format_version", FORMAT_VERSION))
    if version > FORMAT_VERSION:
        raise RecipeError(
            f"format version {version} is newer than version {FORMAT_VERSION}, which this "
            "perf-recipes reads; upgrade perf-recipes"
        )
    if "base" in data:
        config = registry.get(convert("base", str, data.pop("base")))
    elif is_versioned and "model" in data and "cluster" in data:
        config = ConfigContainer(origin=convert("recipe", str | None, data.pop("recipe", None)))
    else:
        raise RecipeError(
            "a short file needs `base: <recipe>`; a full one, format_version, model and cluster"
        )
    # A heading with nothing under it, such as one whose lines are commented out, changes nothing.
    sections = config.to_dict()
    config.update({key: value for key, value in data.items() if value != "" or key not in sections})
    return config
