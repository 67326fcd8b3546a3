"""Where a job writes, and whether that outlasts its container."""

import posixpath
from pathlib import Path, PurePosixPath

from perf_recipes import ConfigContainer, RecipeError
from perf_recipes_megatron.launching.mounts import Mount, parse_mount
from perf_recipes_megatron.launching.site import Site

CACHE_IN_THE_POD = "/tmp/perf-recipes"


def mounts_of(site: Site, folder: Path) -> list[Mount]:
    """Return a container's mounts. The job folder comes after any mount that would hide it."""
    given = [parse_mount(text) for text in site.mounts]
    if not site.launcher.runs_in_folder:
        return given
    job_folder = Mount(str(folder), str(folder))
    would_be_hidden = any(PurePosixPath(folder).is_relative_to(mount.target) for mount in given)
    return [*given, job_folder] if would_be_hidden else [job_folder, *given]


def mount_under(path: str, site: Site, folder: Path) -> Mount | None:
    """Return the mount through which a container sees a path."""
    base = folder if site.launcher.runs_in_folder else ""
    whole = PurePosixPath(posixpath.normpath(posixpath.join(base, path)))
    holding = [mount for mount in mounts_of(site, folder) if whole.is_relative_to(mount.target)]
    # The deepest mount wins. Of two with the same target, the later one does.
    return max(reversed(holding), key=lambda mount: len(mount.target), default=None)


def cache_folder(config: ConfigContainer, site: Site) -> str:
    """Return the folder for downloads and prepared data. A relative one is in the job folder."""
    if site.cache_dir or site.launcher.runs_in_folder:
        return site.cache_dir or "cache"
    if (config.checkpoint.save or "").startswith("/"):
        return f"{config.checkpoint.save}/cache"
    writable = [mount for mount in map(parse_mount, site.mounts) if not mount.is_read_only]
    # A claim is shared between nodes, and a host's path may not be.
    writable.sort(key=lambda mount: mount.source.startswith("/"))
    return (
        posixpath.join(writable[0].target, "perf-recipes-cache") if writable else CACHE_IN_THE_POD
    )


def refuse_lost_writes(config: ConfigContainer, site: Site, folder: Path) -> None:
    if not site.is_contained:
        return
    save, cache = config.checkpoint.save, cache_folder(config, site)
    for what, path in (("checkpoint.save", save), ("the cache", cache)):
        if path and (mount := mount_under(path, site, folder)) and mount.is_read_only:
            raise RecipeError(f"{what} is {path}, on the read-only mount {mount.target}")
    if site.launcher.runs_in_folder:
        return
    if save and "://" not in save and not mount_under(save, site, folder):
        raise RecipeError(
            f"checkpoints in {save} would be lost with the pod. Mount a volume with --mount "
            "CLAIM:/results, and save to it with --checkpoint-dir /results/NAME."
        )
    is_prepared_by_one_rank = config.dataset.kind == "sft" or config.dataset.is_users_own
    if (
        is_prepared_by_one_rank
        and config.cluster.num_nodes > 1
        and not mount_under(cache, site, folder)
    ):
        raise RecipeError(
            f"one rank prepares the data in {cache}, which the other pods cannot see. Mount a "
            "volume that they share with --mount CLAIM:/shared, and keep --cache-dir on it."
        )


def on_this_machine(path: str, site: Site, folder: Path) -> Path | None:
    """Return the local file or folder that the job will see at `path`, if there is one."""
    whole = posixpath.join(folder, path)
    if site.is_contained and (mount := mount_under(path, site, folder)):
        whole = posixpath.join(mount.source, posixpath.relpath(whole, mount.target))
    return Path(whole) if posixpath.isabs(whole) and posixpath.exists(whole) else None
