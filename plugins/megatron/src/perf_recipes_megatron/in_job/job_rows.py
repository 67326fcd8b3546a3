"""A job's own rows: checking each one, counting them, and holding some out for validation."""

import glob
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING or __package__:
    from perf_recipes_megatron.in_job import job_files, job_forms
else:
    import job_files
    import job_forms

DataError = job_files.DataError
_HOLD_OUT_ONE_ROW_IN = 20
_MOST_HELD_OUT = 1000
_MOST_NAMED = 12


class Counts(NamedTuple):
    training: int
    validation: int
    is_held_out: bool
    """Whether the validation rows come out of the training files."""
    training_characters: int


class Rows:
    """The rows under some paths. They are read one at a time."""

    def __init__(self, dataset: dict[str, Any], paths: list[Any] | None = None) -> None:
        """Without `paths`, read `dataset_root`: the fine-tuning data, which has validation rows."""
        self.validates = paths is None
        self.roots = [Path(path) for path in paths or [dataset["dataset_root"]]]
        found = [job_files.find(root) for root in self.roots]
        self.training = [path for files in found for path in files.training]
        self.validation = [path for files in found for path in files.validation]
        self._unused_files = [path for files in found for path in files.unused]
        if not self.validates:
            self._unused_files, self.validation = self._unused_files + self.validation, []
        place, first = next(job_files.rows_in(self.training[0]))
        with job_files.naming(place):
            self.form = job_forms.Form(first, dataset)

    def check(self, *, at_most: int | None = None) -> Counts:
        """Read and count the rows, or `at_most` that many. Raises DataError at a faulty one."""
        training = characters = 0
        for _, row in itertools.islice(self.read(self.training), at_most):
            training += 1
            characters += _characters(row)
        if not training:
            raise DataError(f"{self.roots[0]} holds no text")
        validation = sum(1 for _ in itertools.islice(self.read(self.validation), at_most))
        if validation or not self.validates:
            return Counts(training, validation, False, characters)
        if training < 2:
            raise DataError(f"{self.roots[0]} has one row, and another is needed for validation")
        held = min(_MOST_HELD_OUT, max(1, training // _HOLD_OUT_ONE_ROW_IN))
        return Counts(training - held, held, True, characters * (training - held) // training)

    def remarks(self) -> list[str]:
        """Return notes for the user on the columns and files that `check` has left unused."""
        found = []
        if unused := sorted(self.form.unused):
            found.append(
                f"warning: the data has {_listed(unused)}, which training takes no notice of. If "
                "that says which rows to learn or how, filter or rewrite the rows first."
            )
        if self.form.fused_words:
            found.append(
                "warning: some prompts and completions meet in the middle of a word, as they are "
                "joined with nothing between. For a space, set dataset.separator=\"' '\"."
            )
        if self.validation:
            found.append(f"Validation reads {_listed([path.name for path in self.validation])}.")
        if self._unused_files:
            names = [path.name for path in self._unused_files]
            found.append(f"These files are not read: {_listed(names)}.")
        return found

    def split(self, counts: Counts) -> Iterator[tuple[bool, str, job_files.Row]]:
        """Yield (is for training, place, row). Every start holds out the same rows."""
        held = counts.validation if counts.is_held_out else 0
        step = (counts.training + held) // (held or 1)
        for number, (place, row) in enumerate(self.read(self.training), 1):
            is_held_out = number % step == 0 and number // step <= held
            yield not is_held_out, place, row
        for place, row in self.read(self.validation):
            yield False, place, row

    def write(self, folder: Path, counts: Counts) -> None:
        """Write the clean rows to training.jsonl and validation.jsonl."""
        write_parts(folder, ((is_training, row) for is_training, _, row in self.split(counts)))

    def read(self, files: list[Path]) -> Iterator[job_files.Placed]:
        for path in files:
            for place, given in job_files.rows_in(path):
                with job_files.naming(place):
                    row = self.form.clean(given, path.parent)
                is_blank_document = "text" in row and not row["text"].strip()
                if not is_blank_document:
                    yield place, row


def write_parts(folder: Path, rows: Iterable[tuple[bool, Any]]) -> None:
    """Write pairs of (is for training, row) to training.jsonl and validation.jsonl."""
    with (
        (folder / "training.jsonl").open("w") as training,
        (folder / "validation.jsonl").open("w") as validation,
    ):
        for is_training, row in rows:
            print(json.dumps(row), file=training if is_training else validation)


def _characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def of(settings: dict[str, Any]) -> Rows | None:
    """Return the job's examples, or None unless it learns from examples in local files."""
    dataset = settings["dataset"]
    if root := dataset["dataset_root"]:
        return None if "://" in root else Rows(dataset)
    paths = dataset["data_path"] if dataset["kind"] == "vision" else None
    if not paths or any("://" in path for path in paths):
        return None
    return Rows(dataset, [found for path in paths for found in sorted(glob.glob(path)) or [path]])


def is_text(dataset: dict[str, Any], path: str) -> bool:
    """Whether an entry of a blend is rows of text. A corpus's prefix is no file or folder."""
    has_rows = dataset["kind"] == "pretrain" and dataset.get("text_column")
    return bool(has_rows) and "://" not in path and not os.path.exists(f"{path}.idx")
