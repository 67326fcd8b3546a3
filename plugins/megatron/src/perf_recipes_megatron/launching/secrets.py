"""Keeping secrets out of what we write and print.

`launch` writes what its user has typed, so it refuses only what looks like a secret. `import`
copies from a file that nobody may have read, so it keeps only what is known to be harmless.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any

from perf_recipes import RecipeError

_SECRET_VARIABLE = re.compile(
    r"(^|_)(KEY|PASS|PWD|PAT|AUTH|CREDENTIALS?|WEBHOOK(_URL)?|CONNECTION_STRING)(_?\d+)?$"
    r"|(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)(_?\d+)?$",
    re.IGNORECASE,
)
# These name a file, or one of a tokenizer's special tokens.
_PLAIN_VARIABLE = re.compile(
    r"PWD|GOOGLE_APPLICATION_CREDENTIALS|HF_HUB_DISABLE_IMPLICIT_TOKEN|(.*_)?(PAD|EOS|BOS|UNK)_TOKEN"
)
# Among settings, most that end in "token" or "key" are about text.
_SECRET_SETTING = re.compile(
    r"\.(token|(.*_)?(secret|password|passwd|(auth|access|api|hf|hub)_(token|key)))$", re.IGNORECASE
)
_ASSIGNED_NAME = re.compile(r"(?<![\w-])([A-Za-z_]\w*)=[^,\s]")
_SECRET_VALUE = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|https?://[^/\s@]+@|\bhf_[A-Za-z0-9]{30,}|\bnvapi-[\w-]{30,}"
)

_HARMLESS_WORD = re.compile(
    r"[-+]?\d{1,6}(\.\d{0,12})?(e[-+]?\d{1,3})?|true|false|yes|no|on|off|none|null|auto|random"
    r"|(bf|fp|bfloat|float|int)(4|8|16|32|64)",
    re.IGNORECASE,
)
# Under such a name, even a short number may be a secret.
_GUARDED_NAME = re.compile(
    r"(token|key|pass|pwd|auth)(?![a-z])|secret|passw|passcode|passphrase|credential"
    r"|(?<![a-z])(pin|otp|pat)(?![a-z])",
    re.IGNORECASE,
)
# The variables of the libraries that train, and those that say where code and caches are.
_KNOWN_VARIABLE = re.compile(
    r"(NCCL|NVTE|NVSHMEM|NVLINK|CUDA|CUDNN|CUDNNFE|CUBLAS|CUBLASLT|CUTE|TORCH|PYTORCH|TORCHINDUCTOR"
    r"|TORCHDYNAMO|TRITON|GLOO|UCX|UCC|UB|FI|OFI|SHARP|OMP|OMPI_MCA|PMIX_MCA|MKL|MALLOC|NUM_OF"
    r"|HYBRID_EP|DEEP_EP|DEEPEP)_\w+"
    r"|(LD_LIBRARY_|PYTHON)?PATH|LD_PRELOAD|PYTHONWARNINGS|TMPDIR|XDG_CACHE_HOME|WANDB_(MODE|DIR)"
    r"|HF_(HOME|HUB_CACHE|DATASETS_CACHE)|NEMO_HOME"
)
_PLAIN_VARIABLE_VALUE = re.compile(r"[\w ,.:;=^/+*\[\]~-]*")
# Mappings in the other sections go to libraries that also take credentials.
_SECTIONS_OF_THE_MODEL = ("model.", "mixed_precision.", "comm_overlap.", "optimizer.", "ddp.")
_KNOWN_ENTRY = re.compile(
    r"revision|subfolder|(cache|data)_dir|data_files|(padding|truncation)_side|chat_template"
    r"|(pad|eos|bos|unk)_token|additional_special_tokens"
)
_URL_WITH_QUERY = re.compile(r"://[^\s?]{0,2000}\?")


def refuse_secrets(
    variables: Iterable[str], texts: Iterable[tuple[str, str]], option_keys: Collection[str]
) -> None:
    """`texts` are all the texts that will be written, each with its dotted key.

    The texts of `option_keys` are a scheduler's options, which can assign variables.
    """
    suspects = [name for name in variables if _is_secret_variable(name)]
    for key, text in texts:
        is_variable = key.startswith(("env.", "env_vars."))
        if _SECRET_VALUE.search(text):
            suspects.append(f"the value of {key}")
        elif not is_variable and _SECRET_SETTING.search(key):
            suspects.append(key)
        elif key in option_keys:
            suspects += filter(_is_secret_variable, _ASSIGNED_NAME.findall(text))
    if suspects:
        raise RecipeError(
            f"{suspects[0]} looks like a secret, and would be written to the job's files. "
            "Keep it in your environment, and name it with --pass-env."
        )


def is_plainly_harmless(name: str, value: Any) -> bool:
    """Whether a value is harmless though its name is unknown: a switch or a short number."""
    if value is None or isinstance(value, bool):
        return True
    if _GUARDED_NAME.search(name):
        return False
    items = value if isinstance(value, list) else str(value).replace(",", " ").split()
    return all(_HARMLESS_WORD.fullmatch(str(item)) for item in items)


def is_harmless_variable(name: str, value: Any) -> bool:
    """Whether an import may keep an environment variable's value."""
    if not isinstance(value, str | int | float):
        return False
    if not _KNOWN_VARIABLE.fullmatch(name) or _GUARDED_NAME.search(name):
        return is_plainly_harmless(name, value)
    text = str(value)
    is_plain = _PLAIN_VARIABLE_VALUE.fullmatch(text) and "://" not in text
    return bool(is_plain) and not _SECRET_VALUE.search(text)


def is_harmless_setting(key: str, value: Any) -> bool:
    """Whether an import may keep the value of a setting that the engine has."""
    if isinstance(value, dict):
        return all(is_harmless_entry(key, str(name), entry) for name, entry in value.items())
    if isinstance(value, list):
        return all(is_harmless_setting(key, item) for item in value)
    if not isinstance(value, str):
        return True
    has_credentials = _SECRET_VALUE.search(value) or _URL_WITH_QUERY.search(value)
    return not (has_credentials or _SECRET_SETTING.search(key))


def is_harmless_entry(key: str, name: str, value: Any) -> bool:
    """Whether an import may keep one entry of the mapping that the setting `key` holds."""
    if key.startswith(_SECTIONS_OF_THE_MODEL) or _KNOWN_ENTRY.fullmatch(name):
        return is_harmless_setting(f"{key}.{name}", value)
    return is_plainly_harmless(name, value)


def _is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name)) and not _PLAIN_VARIABLE.fullmatch(name)
