"""What a folder of checkpoints holds, read without the engine."""

import copy
import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

_TRACKER = "latest_checkpointed_iteration.txt"
_STEP_FOLDER = re.compile(r"iter_(\d+)")


class Saved(NamedTuple):
    """The checkpoint that the engine would load."""

    step: int
    settings: dict[str, Any]
    """The engine's config when it saved, by dotted key. Megatron-LM's checkpoints have none."""
    folder: Path
    """The run's folder, which has a folder for each step."""

    @property
    def num_checkpoints(self) -> int:
        return len(_steps_in(self.folder))

    @property
    def is_the_last_step(self) -> bool:
        steps = self.settings.get("train.train_iters")
        return isinstance(steps, int) and self.step >= steps


def read(folder: Path | None, step: int | None = None) -> Saved | None:
    """Return a run's latest checkpoint, or that of `step`. `folder` may also be one step's."""
    if folder is None:
        return None
    if match := _STEP_FOLDER.fullmatch(folder.name):
        folder, step = folder.parent, int(match[1])
    step = step or _latest_step(folder)
    if not step or not (inner := folder / f"iter_{step:07d}").is_dir():
        return None
    return Saved(step, _engine_settings(inner / "run_config.yaml"), folder)


def _latest_step(folder: Path) -> int | None:
    """Without a tracker, the engine finds no checkpoint, and would save over those that are."""
    try:
        return int((folder / _TRACKER).read_text())
    except (OSError, ValueError):
        whole = [step for step, path in _steps_in(folder).items() if _is_whole(path)]
        return max(whole, default=None)


def is_tracked(folder: Path) -> bool:
    """Return whether the engine can find the latest checkpoint of a run's folder."""
    return (folder / _TRACKER).exists() or (folder / "latest_train_state.pt").exists()


def _steps_in(folder: Path) -> dict[int, Path]:
    matches = {path: _STEP_FOLDER.fullmatch(path.name) for path in folder.glob("iter_*")}
    return {int(match[1]): path for path, match in matches.items() if match}


def _is_whole(step_folder: Path) -> bool:
    return (step_folder / "run_config.yaml").exists()  # The engine writes it after the weights.


def _engine_settings(file: Path) -> dict[str, Any]:
    try:
        status = file.stat()
    except OSError:
        return {}
    return copy.deepcopy(_parsed(file.absolute(), (status.st_mtime_ns, status.st_size)))


@functools.lru_cache(maxsize=4)
def _parsed(file: Path, version: tuple[int, int]) -> dict[str, Any]:
    """Parsing is slow, and a plan asks for each of its layouts."""
    import yaml

    try:
        sections = dict(yaml.safe_load(file.read_bytes()))
        sections["model"] = (sections["model"].get("transformer") or {}) | sections["model"]
    except (OSError, yaml.YAMLError, TypeError, ValueError, KeyError, AttributeError):
        return {}
    return by_dotted_key(sections)


def by_dotted_key(sections: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{section}.{name}": value
        for section, values in sections.items()
        if isinstance(values, dict)
        for name, value in values.items()
    }
