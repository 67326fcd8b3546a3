"""Writing a job folder whole, or not at all."""

import os
import shutil
from pathlib import Path

from perf_recipes import RecipeError
from perf_recipes_megatron.launch.job import LOG_FOLDER

_LAUNCHER_FILES = {"job.sbatch", "bind.sh", "run.sh", "trainjob.yaml", "configmap.yaml"}


def write_folder(out: Path, files: dict[str, str], *, force: bool) -> None:
    """With `force`, the job's files replace their namesakes. Logs and checkpoints stay."""
    target = out.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        if target.exists() and any(target.iterdir()) and not force:
            raise RecipeError(f"{out} is not empty; --force replaces the job's files in it")
        if blocked := [name for name in files if (target / name).is_dir()]:
            raise RecipeError(f"{out / blocked[0]} is a folder, and the job needs a file there")
        (draft / LOG_FOLDER).mkdir(parents=True)
        for name, text in files.items():
            (draft / name).write_bytes(text.encode())
            if text.startswith("#!"):
                (draft / name).chmod((draft / name).stat().st_mode | 0o111)
        if not target.exists():
            draft.rename(target)
            return
        held_a_job = (target / "job.json").exists()
        (target / LOG_FOLDER).mkdir(exist_ok=True)
        for name in files:
            (draft / name).replace(target / name)
        # Another launcher's script would start the new config in the old one's environment.
        for name in _LAUNCHER_FILES.difference(files) if held_a_job else ():
            (target / name).unlink(missing_ok=True)
    except OSError as error:
        raise RecipeError(f"{out}: cannot be written: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
