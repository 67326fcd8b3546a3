"""Finding plugins and calling their hooks, so that a broken one takes nothing else down."""

import contextlib
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import ModuleType
from typing import Any, TypeVar

import importlib_metadata
import pluggy

from perf_recipes.errors import PluginError, PluginWarning, RecipeError, nearest
from perf_recipes.guarding import guarded

PROJECT = "perf_recipes"
BLOCK_VARIABLE = "PERF_RECIPES_BLOCK_PLUGINS"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a plugin's function as a hook. Add `optionalhook=True` if its tool may be absent."""
Spec = Callable[..., Any]
_Record = TypeVar("_Record")
_ALIKE = 0.8


class Plugin:
    """One plugin, and what went wrong with it."""

    def __init__(self, name: str, installed_as: Any = None, *, is_built_in: bool = False) -> None:
        self.name = name
        self.is_built_in = is_built_in
        self._installed_as = installed_as
        self.blocked = False
        self.problems: list[str] = []

    # Read only when asked for: parsing metadata would take a fifth of a cold lookup's time.
    distribution = property(lambda self: self._metadata("Name"))
    version = property(lambda self: self._metadata("Version"))

    def _metadata(self, key: str) -> str | None:
        with contextlib.suppress(Exception):  # It can be missing, unreadable or not UTF-8.
            return str(self._installed_as.metadata[key])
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
        self.cache: dict[object, Any] = {}
        """Results that depend on the plugins' answers. It is emptied when another plugin loads."""
        self.known_hooks: set[str] = set()
        """Hook names that are not reported as misspelt, even before their specs are first used."""
        self._objects = objects
        self._manager = pluggy.PluginManager(PROJECT)
        self._pending: deque[tuple[Plugin, Callable[[], object]]] | None = None
        self._by_key: dict[str, Plugin] = {}
        self._owners: dict[tuple[type, str], Plugin] = {}
        self._disputes: dict[tuple[type, str], str] = {}
        self._included: set[ModuleType] = set()
        self._being_gathered: dict[type, dict[str, Any]] = {}

    def __iter__(self) -> Iterator[Plugin]:
        self._load()
        return iter(sorted((p for p in self._by_key.values() if not p.is_built_in), key=str))

    def include(self, *modules: ModuleType) -> None:
        """Register a tool's own modules of hooks, once. They answer before any plugin does."""
        if self._included.issuperset(modules):
            return
        with self.lock:
            for module in modules:
                if module not in self._included:
                    self._by_key[module.__name__] = Plugin(module.__name__, is_built_in=True)
                    self._manager.register(module, module.__name__)
                    self.cache.clear()
                    self._included.add(module)

    def implementations(self, spec: Spec) -> list[tuple[Plugin, pluggy.HookImpl]]:
        """Return who implements a hook: the built-ins, then the plugins in pluggy's order."""
        if (found := self.cache.get(spec)) is None:
            with self.lock:
                self._load()
                hooks = self._specified(spec).get_hookimpls()
                pairs = [(self._by_key[hook.plugin_name], hook) for hook in hooks]
                found = [(plugin, hook) for plugin, hook in pairs if plugin.is_built_in]
                found += [(plugin, hook) for plugin, hook in pairs[::-1] if not plugin.is_built_in]
                self.cache[spec] = found
        return found

    def call(
        self, spec: Spec, /, *, may_refuse: bool = False, **arguments: Any
    ) -> Iterator[tuple[Plugin, Any]]:
        """Yield each plugin's answer to a hook, leaving out None and any plugin that fails.

        With `may_refuse`, a RecipeError is a verdict on the arguments, and reaches the caller.
        """
        for plugin, implementation in self.implementations(spec):
            answer, error = self.ask(plugin, implementation, arguments, may_refuse=may_refuse)
            if answer is not None and not error:
                yield plugin, answer

    def collect(self, spec: Spec, /, **arguments: Any) -> Iterator[tuple[Plugin, Any]]:
        """Yield each item of each plugin's answer. An answer that is no list is one item."""
        for plugin, answer in self.call(spec, **arguments):
            yield from ((plugin, item) for item in items_of(answer))

    def records(
        self,
        spec: Spec,
        kind: type[_Record],
        built_in: Iterable[Any] = (),
        *,
        claim: Callable[[Plugin, str], int] = lambda plugin, name: 0,
        replaceable: Container[str] = (),
    ) -> dict[str, _Record]:
        """Return the records that a hook gives, by name. The hook is called only once.

        A plugin cannot replace a built-in record, unless its name is in `replaceable`. Of two
        plugins that give one name, the one with the higher `claim` keeps it, and a tie is an error
        for `require_one_owner`. An exception in a function that is a field of a plugin's record
        becomes a PluginError.
        """
        found: dict[str, _Record] | None = self.cache.get(kind)
        if found is not None:
            return found
        with self.lock:
            # A hook may start from an earlier record, as in `evolve(find_gpu("h100"), ...)`.
            if kind in self._being_gathered:
                return self._being_gathered[kind]
            found = self._being_gathered[kind] = {record.name: record for record in built_in}
            try:
                self._gather(spec, kind, found, claim, replaceable)
            finally:
                del self._being_gathered[kind]
            self.cache[kind] = found
        return found

    def owner_of(self, kind: type, name: str) -> Plugin | None:
        """Return the plugin that gave one of the `records`."""
        return self._owners.get((kind, name))

    def require_one_owner(self, kind: type, name: str) -> None:
        """Refuse one of the `records` that two plugins define differently."""
        if dispute := self._disputes.get((kind, name)):
            raise PluginError(dispute)

    def implements(self, plugin: Plugin, spec: Spec) -> bool:
        """Return whether a plugin has this hook."""
        return any(other is plugin for other, _ in self.implementations(spec))

    def _gather(
        self,
        spec: Spec,
        kind: type,
        found: dict[str, Any],
        claim: Callable[[Plugin, str], int],
        replaceable: Container[str],
    ) -> None:
        given = dict(found)
        for plugin, record in self.collect(spec):
            if not isinstance(record, kind):
                plugin.report(f"{spec.__name__} gave {record!r}, which is no {kind.__name__}")
                continue
            if fault := getattr(record, "fault", None):
                plugin.report(f"{spec.__name__} gave a wrong {kind.__name__}: {fault}")
                continue
            name = record.name  # type: ignore[attr-defined]
            owner = self.owner_of(kind, name)
            gives_way = name in replaceable and owner is not None and owner.is_built_in
            if (
                name in given
                and not gives_way
                and (given[name] == record or not self._takes_over(kind, name, plugin, claim))
            ):
                continue
            given[name], self._owners[kind, name] = record, plugin
            found[name] = record if plugin.is_built_in else guarded(record, plugin.name)

    def _takes_over(
        self, kind: type, name: str, rival: Plugin, claim: Callable[[Plugin, str], int]
    ) -> bool:
        """Settle a second, different record of one name, and warn whoever loses."""
        owner = self.owner_of(kind, name)
        if owner is None or owner.is_built_in:
            rival.report(f"{name} is already defined, and stays as it was")
            return False
        lead = claim(rival, name) - claim(owner, name)
        if lead == 0:
            both = " and ".join(sorted((str(owner), str(rival))))
            dispute = f"the {kind.__name__} {name} is defined by both {both}"
            self._disputes[kind, name] = dispute = f"{dispute}; uninstall or block one"
            owner.report(dispute)
            rival.report(dispute)
            return False
        winner, loser = (rival, owner) if lead > 0 else (owner, rival)
        if winner is rival:
            self._disputes.pop((kind, name), None)
        loser.report(f"its {kind.__name__} {name} is not used: that belongs to plugin {winner}")
        return winner is rival

    def ask(
        self,
        plugin: Plugin,
        implementation: pluggy.HookImpl,
        arguments: Mapping[str, Any],
        *,
        may_refuse: bool = False,
    ) -> tuple[Any, str | None]:
        """Return one plugin's answer, and why it failed if it did. What it yielded is kept."""
        hook, yielded = implementation.function, list[Any]()
        optional = {
            name: arguments[name] for name in implementation.kwargnames if name in arguments
        }
        try:
            answer = hook(*(arguments[name] for name in implementation.argnames), **optional)
            if not isinstance(answer, Iterator):
                return answer, None
            yielded.extend(answer)
            return yielded, None
        except (Exception, SystemExit) as error:
            # No answer is right without a built-in's part in it.
            if plugin.is_built_in or (may_refuse and isinstance(error, RecipeError)):
                raise
            plugin.report(failure := f"{hook.__name__} failed: {type(error).__name__}: {error}")
            return yielded, failure

    def report_unknown_hooks(self, like: str | None = None) -> None:
        """Report hooks that have no spec: all of them, or those that may be `like` misspelt."""
        for name, caller in list(vars(self._manager.hook).items()):
            if caller.has_spec() or name in self.known_hooks:
                continue
            for hook in (hook for hook in caller.get_hookimpls() if not hook.optionalhook):
                plugin = self._by_key[hook.plugin_name]
                if plugin.is_built_in:
                    continue
                if like and nearest(name[len(PROJECT) :], [like[len(PROJECT) :]], _ALIKE):
                    plugin.report(f"{name} is no known hook; the nearest is {like}")
                elif not like and name not in str(plugin.problems):
                    plugin.report(f"{name} is no hook of any installed tool")

    def _load(self) -> None:
        # A queue, so that a plugin which uses the registry while it is imported finds the others.
        with self.lock:
            if self._pending is None:
                self._pending = deque(self._discover())
            while self._pending:
                self._register(*self._pending.popleft())
                self.cache.clear()

    def _discover(self) -> Iterator[tuple[Plugin, Callable[[], object]]]:
        for name, given in (self._objects or {}).items():
            yield Plugin(name), lambda given=given: given  # type: ignore[misc]
        if self._objects is None:
            # Not pluggy's loader: it stops at the first broken plugin and skips a repeated name.
            path = [entry for entry in sys.path if os.path.exists(entry or ".")]
            points = {
                (point.name, point.value): point  # A distribution can be on the path twice.
                for distribution in importlib_metadata.distributions(path=path)
                for point in _entry_points(distribution)
            }
            for point in points.values():
                yield Plugin(point.name, point.dist), point.load

    def _register(self, plugin: Plugin, load: Callable[[], object]) -> None:
        key = str(len(self._by_key))
        self._by_key[key] = plugin
        blocked = os.environ.get(BLOCK_VARIABLE, "").replace(",", " ").split()
        plugin.blocked = any(name in (plugin.name, plugin.distribution) for name in blocked)
        if plugin.blocked:
            return
        try:
            self._manager.register(loaded := load(), key)
            if not self._manager.get_hookcallers(loaded):
                plugin.report("implements no hook; is @hookimpl missing?")
        except (Exception, SystemExit) as error:
            if self._manager.has_plugin(key):
                self._manager.unregister(name=key)
            plugin.report(f"failed to load: {type(error).__name__}: {error}")

    def _specified(self, spec: Spec) -> Any:
        caller = getattr(self._manager.hook, name := spec.__name__, None)
        if caller is None or not caller.has_spec():
            try:
                self._manager.add_hookspecs(type("Spec", (), {name: staticmethod(spec)}))
            except pluggy.PluginValidationError as error:
                key = str(self._manager.get_name(error.plugin))
                self._by_key[key].report(f"has a wrong hook: {error}")
            self.report_unknown_hooks(like=name)
        return getattr(self._manager.hook, name)


def items_of(answer: Any) -> Iterable[Any]:
    """Return a hook's answer as items: none for None, and one for anything but a collection."""
    if answer is None:
        return []
    is_several = isinstance(answer, Iterable) and not isinstance(answer, str | Mapping)
    return answer if is_several else [answer]


def _entry_points(distribution: Any) -> list[Any]:
    """Our entry points in a distribution. An unrelated one that is damaged is not our business."""
    text = ""
    try:
        text = distribution.read_text("entry_points.txt") or ""
        if f"[{PROJECT}]" in text:
            return list(distribution.entry_points.select(group=PROJECT))
    except Exception as error:
        if PROJECT in text + str(getattr(error, "object", "")):
            Plugin("without a name", distribution).report(f"its entry_points.txt is bad: {error}")
    return []


installed_plugins = Plugins()
building_with: ContextVar[Plugins | None] = ContextVar("building_with", default=None)
"""The plugins of the registry that is making a config, whose sections then remember them."""


def current_plugins() -> Plugins:
    return building_with.get() or installed_plugins


@contextlib.contextmanager
def using(plugins: Plugins) -> Iterator[None]:
    token = building_with.set(plugins)
    try:
        yield
    finally:
        building_with.reset(token)
