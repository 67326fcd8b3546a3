"""The errors that a user can cause, and the wording that they share."""

from collections.abc import Iterable


class RecipeError(Exception):
    """The base of every error that a user can cause."""


class UnknownRecipeError(RecipeError, LookupError):
    """No single recipe has this name."""


class UnknownSettingError(RecipeError, AttributeError):
    """A config has no such setting."""


class InvalidValueError(RecipeError, ValueError):
    """A setting cannot take this value."""


class PluginWarning(UserWarning):
    """A plugin is broken. Everything else keeps working."""


def one_of(choices: Iterable[object]) -> str:
    """Join choices as in "1, 2 or 4"."""
    *others, last = [str(choice) for choice in choices] or ["nothing"]
    return f"{', '.join(others)} or {last}" if others else last


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """The choice that `word` most resembles."""
    import difflib

    return next(iter(difflib.get_close_matches(word[:200], list(choices), 1, cutoff)), None)
