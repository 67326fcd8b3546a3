"""What a job needs from Hugging Face."""

from typing import NamedTuple

from perf_recipes import ConfigContainer, RecipeError, registry
from perf_recipes_megatron.in_job.job_inputs import is_on_hub
from perf_recipes_megatron.translate.hugging_face import exported_values

_DATASET_REPOSITORIES = {"squad": "rajpurkar/squad"}


class Download(NamedTuple):
    what: str
    name: str
    revision: str | None = None
    can_be_fetched: bool = True
    """False where only the engine knows the repository, and so downloads it as it starts."""

    def __str__(self) -> str:
        return f"{self.what} {self.name}"


def downloads_of(config: ConfigContainer) -> list[Download]:
    tokenizer, dataset, wanted = config.tokenizer, config.dataset, []
    if tokenizer.tokenizer_type == "HuggingFaceTokenizer" and tokenizer.tokenizer_model:
        revision = tokenizer.hf_tokenizer_kwargs.get("revision")
        wanted.append(Download("tokenizer", tokenizer.tokenizer_model, revision))
    if dataset.hf_processor_path:
        wanted.append(Download("image processor", dataset.hf_processor_path))
    wanted = [download for download in wanted if is_on_hub(download.name)]
    if name := dataset.dataset_name:
        repository = _DATASET_REPOSITORIES.get(name)
        wanted.append(Download("data set", repository or name, can_be_fetched=bool(repository)))
    return wanted


def own_processor(config: ConfigContainer) -> str | None:
    """Return the image processor that a vision model has if its weights bring none."""
    if not config.dataset.hf_processor_path:
        return None
    if (name := config.model.hf_model_id) and is_on_hub(name):
        return name
    try:
        return registry.from_hf(exported_values(config)).dataset.hf_processor_path
    except RecipeError:
        return None
