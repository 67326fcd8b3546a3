"""Where each changed value of a config came from, and telling the user of them."""

from collections.abc import Collection, Sequence
from typing import Any

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_cli.changes import (
    Change,
    Differences,
    differences,
    old_to_new,
    one_line,
    wants_explanation,
)
from perf_recipes_cli.output import say
from perf_recipes_preflight import given_up, is_real_run, recipe_of

# These arrive as if typed, but may come from a profile or a container's name.
_MAY_COME_FROM_A_PROFILE = (
    "cluster.gpu",
    "cluster.engine",
    "cluster.fabric",
    "cluster.gpus_per_node",
    "cluster.nic_gbit_per_second",
)


@attrs.frozen
class Edits:
    """The fields are those of `Resolved`."""

    config: ConfigContainer
    opened: ConfigContainer
    typed_keys: set[str]
    typed_values: dict[str, Any]
    is_from_file: bool
    keys_of_options: set[str]

    def changes(self) -> list[Change]:
        recipe = recipe_of(self.opened) or self.opened
        by_file = recipe.diff(self.opened).keys() - differences(self.opened, self.config).keys()
        return [
            Change(key, old, new, "file" if key in by_file else self._source_of(key))
            for key, (old, new) in differences(recipe, self.config).items()
        ]

    def announce(self, results: Sequence[ConfigContainer], leaving_out: Collection[str]) -> None:
        """Say the changes that all of `results` share."""
        first, *others = (differences(self.opened, result) for result in results)
        changed = {
            key: values
            for key, values in first.items()
            if key not in leaving_out and all(other.get(key) == values for other in others)
        }
        if wants_explanation():
            for key, (old, new) in changed.items():
                say(f"changed {Change(key, old, new, self._source_of(key))}")
        else:
            self._summarize(changed)
        self._say_what_is_given_up(results)

    def _summarize(self, changed: Differences) -> None:
        derived = {
            key: values
            for key, values in changed.items()
            if key not in self.typed_keys or key in _MAY_COME_FROM_A_PROFILE
        }
        line = ""
        if derived:
            source = "command line" if self.typed_keys.issuperset(derived) else "derived"
            batch_may_fall = bool(self.config.train.fit_batch_to_data)
            say(line := one_line(derived, source, batch_may_fall=batch_may_fall))
        replaced = [old_to_new(key, *values) for key, values in self._own_values(changed).items()]
        if not_yet_said := [change for change in replaced if change not in line]:
            say(f"note: this replaces your own {'; '.join(not_yet_said)}")

    def _own_values(self, changed: Differences) -> Differences:
        """Return the changes to values that the user chose, in their file or as an override."""
        replaced = {}
        if self.is_from_file:
            chosen = (recipe_of(self.opened) or ConfigContainer()).diff(self.opened)
            for key in changed:
                if key in chosen and key not in self.typed_keys | self.keys_of_options:
                    replaced[key] = changed[key]
        now = self.config.settings() if self.typed_values else {}
        for key, typed in self.typed_values.items():
            if now.get(key) != typed:
                replaced[key] = (typed, now.get(key))
        return replaced

    def _say_what_is_given_up(self, results: Sequence[ConfigContainer]) -> None:
        if not is_real_run(self.config):
            return
        names = given_up(self.opened, self.config)
        for result in results:
            still_given_up = given_up(self.opened, result)
            names = [name for name in names if name in still_given_up]
        if names:
            say(f"note: this real run gives up {'; '.join(names)}.")

    def _source_of(self, key: str) -> str:
        return "command line" if key in self.typed_keys else "derived"
