"""Finding plugins and calling their hooks, so that a broken one takes nothing else down."""

import contextlib
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import importlib_metadata
import pluggy

from perf_recipes import hookspecs
from perf_recipes.errors import PluginWarning, RecipeError, nearest

BLOCK_VARIABLE = "PERF_RECIPES_BLOCK_PLUGINS"


@attrs.define
class Plugin:
    """One plugin, and what went wrong with it."""

    name: str
    _installed_as: Any = None
    blocked: bool = False
    problems: list[str] = attrs.Factory(list)

    # Read only when asked for: parsing metadata would take a fifth of a cold lookup's time.
    @property
    def distribution(self) -> str | None:
        return self._metadata("Name")

    @property
    def version(self) -> str | None:
        return self._metadata("Version")

    def _metadata(self, key: str) -> str | None:
        with contextlib.suppress(Exception):  # It can be missing, unreadable or not UTF-8.
            return str(self._installed_as.metadata[key]) if self._installed_as else None
        return None

    def __str__(self) -> str:
        return f"{self.name} ({self.distribution})" if self.distribution else self.name

    def report(self, problem: str) -> None:
        """Record a problem, and warn the first time."""
        if problem not in self.problems:
            self.problems.append(problem)
            warnings.warn(f"plugin {self}: {problem}", PluginWarning, stacklevel=2)


class Plugins:
    """The installed plugins, or the objects that are given by name. They load on first use."""

    def __init__(self, objects: Mapping[str, object] | None = None) -> None:
        self.lock = threading.RLock()
        self._objects = objects
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._pending: deque[tuple[Plugin, Callable[[], object]]] | None = None
        self._by_key: dict[str, Plugin] = {}

    def __iter__(self) -> Iterator[Plugin]:
        self._load()
        return iter(sorted(self._by_key.values(), key=str))

    def implementations(self, spec: Callable[..., Any]) -> list[tuple[Plugin, pluggy.HookImpl]]:
        """Who implements a hook, in pluggy's calling order. A tool's own spec is added here."""
        with self.lock:
            self._load()
            caller = getattr(self._manager.hook, spec.__name__, None)
            if caller is None or not caller.has_spec():
                self._specify(spec)
                caller = getattr(self._manager.hook, spec.__name__)
            return [(self._by_key[impl.plugin_name], impl) for impl in caller.get_hookimpls()[::-1]]

    def call(
        self, spec: Callable[..., Any], /, *, may_refuse: bool = False, **arguments: Any
    ) -> Iterator[tuple[Plugin, Any]]:
        """Yield each plugin's answer to a hook, leaving out None and any plugin that fails.

        With `may_refuse`, a RecipeError is a verdict on the arguments, and reaches the caller.
        """
        for plugin, implementation in self.implementations(spec):
            answer = self.ask(plugin, implementation, arguments, may_refuse=may_refuse)
            if answer is not None:
                yield plugin, answer

    def collect(
        self,
        spec: Callable[..., Any],
        /,
        *,
        on_failure: Callable[[Plugin, str], None] | None = None,
        **arguments: Any,
    ) -> Iterator[tuple[Plugin, Any]]:
        """Yield each item of each plugin's answer. An answer that is no list is one item.

        A plugin that fails keeps what it has yielded, and `on_failure` is told.
        """
        for plugin, implementation in self.implementations(spec):
            items: list[Any] = []
            try:
                answer = _call(implementation, arguments)
                if isinstance(answer, list | tuple | Iterator):
                    items.extend(answer)
                elif answer is not None:
                    items.append(answer)
            except (Exception, SystemExit) as error:
                failure = _failure(implementation, error)
                plugin.report(failure)
                if on_failure:
                    on_failure(plugin, failure)
            for item in items:
                yield plugin, item

    def ask(
        self,
        plugin: Plugin,
        implementation: pluggy.HookImpl,
        arguments: Mapping[str, Any],
        *,
        may_refuse: bool = False,
    ) -> Any:
        """One plugin's answer, or None if it failed."""
        try:
            answer = _call(implementation, arguments)
            return list(answer) if isinstance(answer, Iterator) else answer
        except (Exception, SystemExit) as error:
            if may_refuse and isinstance(error, RecipeError):
                raise
            plugin.report(_failure(implementation, error))
            return None

    def _load(self) -> None:
        # A queue, so that a plugin which uses the registry while it is imported finds the others.
        with self.lock:
            if self._pending is None:
                self._pending = deque(self._discover())
            while self._pending:
                self._register(*self._pending.popleft())

    def _discover(self) -> Iterator[tuple[Plugin, Callable[[], object]]]:
        if self._objects is not None:
            for name, given in self._objects.items():
                yield Plugin(name), lambda given=given: given  # type: ignore[misc]
            return
        # Not pluggy's loader: it stops at the first broken plugin and skips a repeated name.
        seen = set()
        for distribution in importlib_metadata.distributions():
            for point in _entry_points(distribution):
                if (point.name, point.value) not in seen:  # A folder can be on the path twice.
                    seen.add((point.name, point.value))
                    yield Plugin(point.name, distribution), point.load

    def _register(self, plugin: Plugin, load: Callable[[], object]) -> None:
        key = str(len(self._by_key))
        self._by_key[key] = plugin
        blocked = os.environ.get(BLOCK_VARIABLE, "").replace(",", " ").split()
        plugin.blocked = any(name in (plugin.name, plugin.distribution) for name in blocked)
        if plugin.blocked:
            return
        try:
            loaded = load()
            self._manager.register(loaded, key)
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(key):
                self._manager.unregister(name=key)
            plugin.report(f"failed to load: {type(error).__name__}: {error}")
            return
        callers = self._manager.get_hookcallers(loaded) or []
        if not callers:
            plugin.report("implements no hook; is @hookimpl missing?")
        for caller in callers:
            if not caller.has_spec() and caller.name not in hookspecs.TOOL_HOOKS:
                self._report_unknown_hook(plugin, key, caller)

    def _report_unknown_hook(self, plugin: Plugin, key: str, caller: pluggy.HookCaller) -> None:
        if any(i.plugin_name == key and not i.optionalhook for i in caller.get_hookimpls()):
            known = [name for name in vars(hookspecs) if name.startswith(hookspecs.PROJECT)]
            closest = nearest(caller.name, [*known, *hookspecs.TOOL_HOOKS])
            plugin.report(f"{caller.name} is no known hook; the nearest is {closest}")

    def _specify(self, spec: Callable[..., Any]) -> None:
        try:
            self._manager.add_hookspecs(type("Spec", (), {spec.__name__: staticmethod(spec)}))
        except pluggy.PluginValidationError as error:
            key = str(self._manager.get_name(error.plugin))
            self._by_key[key].report(f"has a wrong hook: {error}")


def _call(implementation: pluggy.HookImpl, arguments: Mapping[str, Any]) -> Any:
    return implementation.function(*(arguments[name] for name in implementation.argnames))


def _failure(implementation: pluggy.HookImpl, error: BaseException) -> str:
    return f"{implementation.function.__name__} failed: {type(error).__name__}: {error}"


def _entry_points(distribution: Any) -> list[Any]:
    """Ours in one distribution. An unrelated one that is damaged is none of our business."""
    text = ""
    try:
        text = distribution.read_text("entry_points.txt") or ""
        if f"[{hookspecs.PROJECT}]" in text:
            return list(distribution.entry_points.select(group=hookspecs.PROJECT))
    except Exception as error:
        if hookspecs.PROJECT in text + str(getattr(error, "object", "")):
            Plugin("without a name", distribution).report(f"its entry_points.txt is bad: {error}")
    return []


installed_plugins = Plugins()
