"""Keeping secrets out of a job's files."""

import re
from collections.abc import Collection, Iterable

from perf_recipes import RecipeError

_SECRET_VARIABLE = re.compile(
    r"(^|_)(KEY|PASS|PWD|PAT|AUTH|CREDENTIALS?)$|(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)$",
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
_SECRET_VALUE = re.compile(r"://[^/\s:@]+:[^/\s@]+@|\bhf_[A-Za-z0-9]{30,}|\bnvapi-[\w-]{30,}")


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


def is_secret(key: str, text: str) -> bool:
    """Return whether a setting looks like a secret, by its dotted key or by its value."""
    is_variable = key.startswith("env_vars.")
    by_name = (
        _is_secret_variable(key.partition(".")[2]) if is_variable else _SECRET_SETTING.search(key)
    )
    return bool(by_name or _SECRET_VALUE.search(text))


def _is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name)) and not _PLAIN_VARIABLE.fullmatch(name)
