"""The errors that a user can cause, and the wording that they share."""

from collections.abc import Iterable
from types import TracebackType


class RecipeError(Exception):
    """The base of every error that a user can cause."""


class UnknownRecipeError(RecipeError, LookupError):
    """No single recipe has this name."""


class UnknownSettingError(RecipeError, AttributeError):
    """A config has no such setting."""


class InvalidValueError(RecipeError, ValueError):
    """A setting cannot take this value."""


class PluginError(RecipeError):
    """A plugin's code raised an exception, and there is no right answer without it."""


class blaming:  # Named like a function, as contextlib's context managers are.
    """Wrap a call to a plugin's code: an exception becomes a PluginError that names `what`."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, Exception | SystemExit) and not isinstance(error, RecipeError):
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"{self._what} failed{_place_of(trace)}: {cause}") from error


def _place_of(trace: TracebackType | None) -> str:
    """The module and line at which a traceback first leaves the package that it starts in."""
    caller = None
    while trace is not None:
        module = str(trace.tb_frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        caller = caller or package
        if package not in (caller, __package__):
            return f" in {module}, line {trace.tb_lineno}"
        trace = trace.tb_next
    return ""


class PluginWarning(UserWarning):
    """A plugin is broken. Everything else keeps working."""


def one_of(choices: Iterable[object]) -> str:
    """Join choices as in "1, 2 or 4"."""
    *others, last = [str(choice) for choice in choices] or ["nothing"]
    return f"{', '.join(others)} or {last}" if others else last


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """Return the choice that `word` most resembles, if it is at least `cutoff` alike."""
    import difflib

    return next(iter(difflib.get_close_matches(word[:200], list(choices), 1, cutoff)), None)
