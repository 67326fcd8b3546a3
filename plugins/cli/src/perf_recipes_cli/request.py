"""A command's arguments for a config, and the order in which they are applied."""

import os
from typing import Any

import attrs

from perf_recipes import (
    ConfigContainer,
    Lora,
    Recipe,
    RecipeError,
    RecipeName,
    parse_overrides,
    registry,
)
from perf_recipes_cli.changes import BATCH
from perf_recipes_cli.hf_configs import open_hf_config
from perf_recipes_cli.output import say
from perf_recipes_cli.resolved import Resolved
from perf_recipes_cli.sources import is_override, job_folder_of, open_config
from perf_recipes_cli.training import (
    are_weights_of,
    in_job_folder,
    keep_training_numerics,
    set_length,
    started_from,
    with_data,
    with_options_of_a_run,
)
from perf_recipes_preflight import (
    follow_tp_preset,
    for_engine,
    for_stage,
    for_task,
    has_task,
    is_real_run,
    move,
    with_weights,
)

_SETTING_OF_OPTION = {
    "gpu": "cluster.gpu",
    "gpus": "cluster.num_gpus",
    "engine": "cluster.engine",
    "weights": "checkpoint.pretrained_checkpoint",
}
_SETTINGS_OF_PATH = {
    "checkpoint_dir": ("checkpoint.save", "checkpoint.load"),
    "tokenizer": ("tokenizer.tokenizer_model",),
}


@attrs.frozen(kw_only=True)
class ConfigRequest:
    """The arguments that every command takes for a config.

    A command with `config_arguments` receives one as `request`, and calls `request.config()`.
    The fields without a description hold the option of the same name.
    """

    source: str | None
    """A recipe's name, a config file or a job folder. None with `hf_config`."""
    overrides: tuple[str, ...] = ()
    """The `section.key=value` words."""
    gpus: int | None = None
    gpu: str | None = None
    engine: str | None = None
    data: tuple[str, ...] = ()
    training: dict[str, Any] = attrs.Factory(dict)
    """Those of `tokenizer`, `steps`, `epochs` and `checkpoint_dir` that were given."""
    hf_config: str | None = None
    task: str | None = None
    weights: str | None = None

    @property
    def has_edits(self) -> bool:
        """Whether the user gave anything but the source."""
        return self != ConfigRequest(source=self.source)

    def without_paths(self) -> tuple["ConfigRequest", list[str]]:
        """Return the request without the words that are no overrides, and those words.

        A shell's wildcard puts them there: `--log a b` leaves b among the overrides.
        """
        overrides = tuple(word for word in self.overrides if is_override(word))
        paths = [word for word in self.overrides if word not in overrides]
        return attrs.evolve(self, overrides=overrides), paths

    def config(self) -> ConfigContainer:
        """Return the config, after telling the user on standard error what was changed."""
        resolved = self.resolve()
        resolved.announce()
        return resolved.config

    def resolve(self, opened: ConfigContainer | None = None) -> Resolved:
        """Apply the arguments to the source's config, or to `opened`, without announcing it."""
        is_from_file = opened is None and os.path.exists(self.source or "")
        opened = opened or self._open()
        overrides = parse_overrides(self.overrides)
        config, typed_keys = self._overridden(opened, overrides)
        named_keys = config.keys_of(overrides)
        typed_values = {key: v for key, v in config.settings().items() if key in named_keys}
        if self.task:
            config = for_task(opened, self.task, overrides=overrides)
        if "mixed_precision" in typed_keys:
            follow_tp_preset(config, opened, keep=typed_keys)
        # Not applied again below: a precision given by name still gets the numerics of training.
        overrides.pop("mixed_precision", None)
        is_stage = self._is_stage(opened, config, typed_keys)
        if self.weights is not None:
            config = self._with_weights(config, opened, overrides, is_stage=is_stage)
            typed_keys.add("checkpoint.pretrained_checkpoint")
        config = self._for_training(config, opened, overrides, typed_keys)
        if self.gpu:
            config = move(config, self.gpu, keep=typed_keys)
            _mention_tuned_recipe(opened, config)
            typed_keys.add("cluster.gpu")
        if self.engine is not None:
            config = for_engine(config, self.engine, keep=typed_keys)
            typed_keys.add("cluster.engine")
        job_folder = job_folder_of(self.source) if is_from_file else None
        resolved = Resolved(
            config, opened, typed_keys, typed_values, is_from_file, job_folder, is_stage
        )
        resolved.keys_of_options = {
            key for option in self.training for key in _SETTINGS_OF_PATH.get(option, ())
        }
        if self.gpus:
            resolved.use_gpus(self.gpus)
        if is_stage:
            resolved.keep_tokens_of_a_step()
        if resolved.is_moved:
            resolved.take_checkpoints_along()
        return resolved

    def _open(self) -> ConfigContainer:
        if self.hf_config is not None:
            return open_hf_config(self.hf_config)
        return open_config(self.source or "")

    def _overridden(
        self, opened: ConfigContainer, overrides: dict[str, Any]
    ) -> tuple[ConfigContainer, set[str]]:
        """Return a copy with the overrides, and the settings that they name or change."""
        config = opened.copy()
        if self.task == "lora":
            config.peft = config.peft or Lora()  # So that its settings can be given.
        before = config.copy()
        config.update(overrides)
        typed_keys = {*before.diff(config), *config.keys_of(overrides)}
        for option, key in _SETTING_OF_OPTION.items():
            if getattr(self, option) and key in typed_keys:
                raise RecipeError(f"--{option} and {key}= are one setting; give one of them")
        return config, typed_keys

    def _is_of_a_saved_run(self, opened: ConfigContainer) -> bool:
        """Whether the options apply to a real run that keeps its task, and so need not make one."""
        keeps_task = self.task is None or has_task(opened, self.task)
        return bool(opened.dataset.is_users_own and opened.checkpoint.save and keeps_task)

    def _is_stage(
        self, opened: ConfigContainer, config: ConfigContainer, typed_keys: set[str]
    ) -> bool:
        """Whether `--weights` are those of a saved run, and not a model for it to start from."""
        if not (self.weights and self._is_of_a_saved_run(opened)):
            return False
        if are_weights_of(opened, job_folder_of(self.source), self.weights):
            return True
        if started_from(opened, self.weights):
            return False
        has_new_folder = "checkpoint_dir" in self.training or "checkpoint.save" in typed_keys
        is_hugging_face = os.path.exists(os.path.join(self.weights, "config.json"))
        return has_new_folder and config.task == "pretrain" and not is_hugging_face

    def _with_weights(
        self,
        config: ConfigContainer,
        opened: ConfigContainer,
        overrides: dict[str, Any],
        *,
        is_stage: bool,
    ) -> ConfigContainer:
        weights, job_folder = self.weights or "", job_folder_of(self.source)
        if is_stage:
            folder = self.training.get("checkpoint_dir") or config.checkpoint.save or ""
            config.checkpoint.save = in_job_folder(opened.checkpoint.save, job_folder)
            config = for_stage(config, weights, folder, keep=config.keys_of(overrides))
        else:
            config = with_weights(config, weights)
            has_own_tokenizer = (
                opened.tokenizer.tokenizer_model != opened.checkpoint.pretrained_checkpoint
            )
            is_moved = self._is_of_a_saved_run(opened) and started_from(opened, weights)
            if is_moved and weights != (first := opened.checkpoint.pretrained_checkpoint):
                say(
                    f"note: by its name, {weights} is taken for a copy of {first}, which this run "
                    "started from. If they are other weights, give a new --checkpoint-dir."
                )
            if are_weights_of(opened, job_folder, weights) or (is_moved and has_own_tokenizer):
                config.tokenizer = opened.tokenizer
        config.update(overrides)
        return config

    def _for_training(
        self,
        config: ConfigContainer,
        opened: ConfigContainer,
        overrides: dict[str, Any],
        typed_keys: set[str],
    ) -> ConfigContainer:
        """Apply `--data` and the options that go with it."""
        if "mixed_precision" in typed_keys and is_real_run(opened):
            keep_training_numerics(config, opened, overrides)
        if BATCH in typed_keys and "train.fit_batch_to_data" not in typed_keys:
            config.train.fit_batch_to_data = None
        options = (self.task, self.training, overrides, typed_keys)
        if self._is_of_a_saved_run(opened):
            config = with_options_of_a_run(config, self.data, *options)
        elif self.data:
            config = with_data(config, self.data, *options)
        else:
            set_length(config, *options)
        warms_up_in_steps = "scheduler.lr_warmup_iters" in typed_keys
        if warms_up_in_steps and "scheduler.lr_warmup_fraction" not in typed_keys:
            config.scheduler.lr_warmup_fraction = None
        return config


def _mention_tuned_recipe(opened: ConfigContainer, moved: ConfigContainer) -> None:
    """A move only replaces what cannot run. A recipe for that GPU has also been tuned on it."""
    origin, gpu = RecipeName.parse(opened.origin or ""), moved.cluster.gpu
    if origin is None or gpu in (origin.gpu, opened.cluster.gpu):
        return
    tuned = registry.find(model=origin.model, task=origin.task, gpu=gpu)

    def distance(recipe: Recipe) -> tuple[object, ...]:
        parts = recipe.parts
        return (
            parts.precision != moved.mixed_precision.name,
            parts.variant != origin.variant,
            abs(parts.num_gpus - origin.num_gpus),
        )

    if tuned:
        say(f"note: a recipe is tuned for {gpu}, and may be faster: {min(tuned, key=distance)}")
