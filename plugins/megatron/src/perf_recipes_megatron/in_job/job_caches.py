"""What a job keeps between its starts: downloads, and the engine's indices and packs of data."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Download = dict[str, Any]

# All of a tokenizer or a processor, and none of a model's weights.
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]


def set_homes(job: Any, *, keep_env: bool) -> None:
    """Point caches such as HF_HOME at shared storage. A container's own home is lost with it."""
    # Moving HF_HOME would otherwise log the user out.
    for home in filter(None, (os.environ.get("HF_HOME"), "~/.cache/huggingface")):
        if os.path.exists(login := os.path.expanduser(f"{home}/token")):
            os.environ.setdefault("HF_TOKEN_PATH", login)
    for name, folder in job["homes"].items():
        if not (os.environ.get(name) and (keep_env or job["inherits_homes"])):
            os.environ[name] = os.path.abspath(folder)


def go_offline(downloads: list[Download]) -> bool:
    """Keep every rank away from the Hub, if an earlier start has fetched all."""
    is_fetched = all(_receipt(download).exists() for download in downloads)
    if downloads and is_fetched:
        os.environ.setdefault("HF_HUB_OFFLINE", "1")
    return is_fetched


def fetch(downloads: list[Download]) -> Iterator[str]:
    """Fill HF_HOME. Yields what could not be fetched."""
    for download in downloads:
        what, name = download["what"], download["name"]
        try:
            if os.path.exists(name) or not download["can_be_fetched"]:
                continue
            if what == "data set":
                import datasets

                datasets.load_dataset(name)
            else:
                _fetch_small_files(name, download["revision"])
            _receipt(download).parent.mkdir(parents=True, exist_ok=True)
            _receipt(download).write_text(name)
        except ImportError as error:
            yield f"fetching the {what} {name} needs `pip install {error.name}`"
        except Exception as error:  # The Hub's clients raise many kinds.
            cause = " ".join(str(error).split())[:300]
            yield (
                f"the {what} {name} is not in {os.environ['HF_HOME']}, and cannot be downloaded: "
                f"{cause}\n  fix: run `python train.py --fetch` where there is a network, with "
                "HF_TOKEN set if it is gated"
            )


def _fetch_small_files(name: str, revision: str | None) -> None:
    import huggingface_hub

    try:
        huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=_SMALL_FILES)
    except Exception:
        # A cache that Transformers has filled holds less than is asked for here, but enough.
        if not huggingface_hub.try_to_load_from_cache(
            name, "tokenizer_config.json", None, revision
        ):
            raise


def _receipt(download: Download) -> Path:
    return Path(os.environ["HF_HOME"], "perf-recipes", _digest(download))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def corpus_files(settings: Any) -> list[Path]:
    dataset = settings["dataset"]
    prefixes = dataset["data_path"] or () if dataset["kind"] == "pretrain" else ()
    files = [f"{prefix}.{end}" for prefix in prefixes for end in ("bin", "idx")]
    return [Path(file).absolute() for file in files if os.path.exists(file)]


def data_folder(job: Any, files: list[Path], *made_with: Any) -> Path:
    """Return the cache folder for what is made from these files.

    Left alone, the engine writes beside the data, and reuses that after the data has changed.
    """
    names = [str(path.absolute()) for path in files]
    return Path(job["cache"], "data", _digest([names, *made_with])).absolute()


def stamp_in(folder: Path, files: list[Path], tokenizer: str | None = None) -> Path:
    """Return the file that marks a data folder as up to date. If it is missing, empty the folder.

    One rank calls this. The others wait for it in the engine's set-up before they read.
    """
    if tokenizer and os.path.isdir(tokenizer):  # Packs hold tokens.
        files = files + sorted(path for kind in _SMALL_FILES for path in Path(tokenizer).glob(kind))
    stats = [path.stat() for path in files]
    state = _digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
    if not (stamp := folder / f"made-from-{state}").exists():
        if any(folder.glob("made-from-*")):
            print("The data has changed since the last start, and is indexed anew.", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    return stamp
