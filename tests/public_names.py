"""Record the public names of the installed product: python tests/public_names.py RELEASE

It writes tests/data/released/RELEASE.txt, without the lines that another release already has.
Each line is a kind, a name and that name's words:

    name perf_recipes.MAX_COUNT
    call perf_recipes.save config path * overwrite=       (`=` marks a default)
    attributes perf_recipes.Gpu memory_gib name
    settings train global_batch_size
    hook perf_recipes_check config
    command check --gpus --json
    recipe llama3_8b_pretrain_8gpu_h100_bf16
"""

import dis
import importlib
import inspect
import pkgutil
import sys
from pathlib import Path

import attrs
import click

from perf_recipes import ConfigContainer, registry
from perf_recipes_cli.app import main

RELEASED = Path(__file__).parent / "data/released"
TOOLS = (
    "perf_recipes",
    "perf_recipes_preflight",
    "perf_recipes_cli",
    "perf_recipes_megatron",
    "perf_recipes_planner",
)
PUBLIC_MODULES = ("perf_recipes.testing", "perf_recipes.tuning")


def is_ours(value):
    return getattr(value, "__module__", "").startswith("perf_recipes")


def names_in(module):
    """Its `__all__`, or else the public functions and classes that it defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]


def parameters_of(function):
    """The words of a signature, without its types and the values of its defaults."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            words.append(f"*{parameter.name}")
        elif parameter.kind is parameter.VAR_KEYWORD:
            words.append(f"**{parameter.name}")
        elif parameter.name != "self":
            has_star = any(word.startswith("*") for word in words)
            if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
                words.append("*")
            has_default = parameter.default is not parameter.empty
            words.append(f"{parameter.name}=" if has_default else parameter.name)
    return words


def attributes_of(cls):
    """Public methods, properties and fields, and what `__init__` sets."""
    names = {field.name for field in attrs.fields(cls)} if attrs.has(cls) else set()
    for base in filter(is_ours, cls.__mro__):
        names.update(vars(base))
        if inspect.isfunction(base.__init__):
            steps = dis.get_instructions(base.__init__)
            names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    return sorted(name for name in names if not name.startswith("_"))


def describe(name, value):
    """Yield (kind, name, words) for an exported value and for all that it holds."""
    if inspect.ismodule(value):
        for member in names_in(value):
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value) and is_ours(value):
        if inspect.isfunction(value.__init__) or inspect.isfunction(value.__new__):
            yield "call", name, parameters_of(value)
        yield "attributes", name, attributes_of(value)
        for attribute in attributes_of(value):
            member = getattr(value, attribute, None)
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield "call", f"{name}.{attribute}", parameters_of(member)
    elif inspect.isroutine(value):
        yield "call", name, parameters_of(value)
    else:
        yield "name", name, []


def hook_specs():
    """Every hook spec by its name, in whichever module it lies."""
    specs = {}
    for tool in TOOLS:
        for found in pkgutil.walk_packages(importlib.import_module(tool).__path__, f"{tool}."):
            source = Path(found.module_finder.find_spec(found.name).origin)
            if "@hookspec" in source.read_text(encoding="utf-8"):
                for value in vars(importlib.import_module(found.name)).values():
                    if inspect.isfunction(value) and hasattr(value, "perf_recipes_spec"):
                        specs[value.__name__] = value
    return specs


def flags_of(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    return sorted(flag for option in options for flag in (*option.opts, *option.secondary_opts))


def public_names():
    """Yield (kind, name, words) for everything that a program can rely on."""
    for module in (*TOOLS, *PUBLIC_MODULES):
        yield from describe(module, importlib.import_module(module))
    config = ConfigContainer()
    for field in attrs.fields(ConfigContainer):
        section = type(getattr(config, field.name))
        if attrs.has(section) and not field.name.startswith("_"):
            settings = [setting.alias for setting in attrs.fields(section)]
            yield "settings", field.name, sorted(s for s in settings if not s.startswith("_"))
    for name, spec in sorted(hook_specs().items()):
        yield "hook", name, parameters_of(spec)
    context = click.Context(main)
    for name in main.list_commands(context):
        yield "command", name, flags_of(main.get_command(context, name))
    for recipe in registry.find():
        for name in (recipe.name, *recipe.aliases):
            yield "recipe", name, []


def record(release):
    path = RELEASED / f"{release}.txt"
    others = [other for other in RELEASED.glob("*.txt") if other != path]
    recorded = {line for other in others for line in other.read_text().splitlines()}
    lines = [" ".join((kind, name, *words)) for kind, name, words in public_names()]
    path.write_text("".join(f"{line}\n" for line in lines if line not in recorded))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python tests/public_names.py RELEASE")
    record(sys.argv[1])
