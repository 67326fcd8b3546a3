"""`show`: one config, or a model's recipes."""

from typing import Any

import attrs
import click

from perf_recipes import ConfigContainer, Model, RecipeError, dumps, one_of, registry, save
from perf_recipes_cli import output
from perf_recipes_cli.arguments import config_arguments, save_option
from perf_recipes_cli.commands.model_table import names_a_model, show_model
from perf_recipes_cli.commands.switch_effects import explain_switches
from perf_recipes_cli.help_groups import OUTPUT, command, option
from perf_recipes_cli.hookspecs import Exporter, perf_recipes_exporters
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_cli.resolved import Resolved
from perf_recipes_cli.terminal import printable, shell_word
from perf_recipes_preflight import Layout, check, check_memory, overlaps_tp, published_for, spell

_FORMATS = ("summary", "yaml", "json", "env")


@command("show")
@config_arguments()
@option(
    "--format",
    "form",
    group=OUTPUT,
    type=str.lower,
    metavar="FORMAT",
    default="summary",
    help="Print a summary (the default), a whole config file (yaml or json), the job's "
    "environment variables (env), or a Megatron-LM command (megatron-lm).",
)
@option(
    "--explain",
    group=OUTPUT,
    is_flag=True,
    help="List every setting that differs from the recipe, and where its value came from. "
    "With the summary, also say what each speed switch does, and its estimated effect.",
)
@save_option
def show_command(
    request: ConfigRequest, as_json: bool, form: str, explain: bool, save_to: str | None
) -> None:
    """Show a config, as a summary or in full.

    CONFIG is a recipe, a config file or a job folder. A model's name, as `list` has it, gives
    one table of its recipes, by GPU and precision.
    """
    if names_a_model(request.source):
        needs_one_config = explain or save_to is not None or form not in ("summary", "json")
        show_model(request, as_json=as_json or form == "json", needs_one_config=needs_one_config)
        return
    resolved = request.resolve()
    exporter = None if form in _FORMATS else _exporter(form)
    config = resolved.config
    if as_json:
        form = "json"
    if not explain:
        resolved.announce()
    if exporter and not (explain and as_json):
        _export(exporter, config, as_json=as_json)
    elif explain and form == "json":
        output.print_json([attrs.asdict(change) for change in resolved.changes()])
    elif form == "env":
        for name, value in config.environment().items():
            click.echo(f"{name}={shell_word(value)}")
    elif form == "summary":
        _print_summary(config)
    else:
        output.print_document(dumps(config, as_json=form == "json"))
    if explain and form != "json":
        _explain(resolved, as_comments=form != "summary")
    if explain and form == "summary":
        explain_switches(config)
    if save_to:
        save(config, save_to)
        output.say(f"Saved {save_to}")


def _exporter(name: str) -> Exporter:
    known = registry.plugins.records(perf_recipes_exporters, Exporter)
    if name not in known:
        raise RecipeError(f"--format must be {one_of([*_FORMATS, *known])}, not {name!r}")
    return known[name]


def _export(exporter: Exporter, config: ConfigContainer, *, as_json: bool) -> None:
    exported = exporter.export(config)
    output.print_problems([problem for problem in check(config) if problem.is_error], stderr=True)
    if exported.lacking:
        title = "warning: no flag here sets these, so the run goes without them:"
        output.say("\n  ".join([title, *exported.lacking]))
    if as_json:
        output.print_json(exported.data | {"lacking": list(exported.lacking)})
    else:
        click.echo(exported.text)


def _print_summary(config: ConfigContainer) -> None:
    recipe = registry.recipe(config.origin or "") if config.origin in registry.names() else None
    is_edited = recipe is not None and recipe.build() != config
    name = config.origin or config.model.name
    output.show(f"{name} (edited)" if is_edited else name, bold=True)
    if recipe and not is_edited:
        output.show(recipe.summary)
    click.echo()
    facts = _facts(config)
    if published := published_for(config):
        facts["Published"] = f"{published.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
        if tflops := published.model_tflops_per_gpu:
            facts["Published"] += f", {tflops:,.0f} TFLOP/s"
        facts["Source"] = output.describe_source(published)
    facts["Memory"] = " ".join(p.message for p in check_memory(config) if p.code == "does-not-fit")
    facts["Note"] = recipe and recipe.note
    output.print_facts(facts)


def _facts(config: ConfigContainer) -> dict[str, Any]:
    """Return the lines of the summary, by label. An empty one is not printed."""
    model, cluster, layout, peft = config.model, config.cluster, Layout.of(config), config.peft
    graphs = "whole step" if model.graphs_whole_iteration else ", ".join(model.graphed_modules)
    return {
        "Model": _architecture(model),
        "Task": f"{config.task}, {_length(config)} on {_data(config)}",
        "Weights": config.checkpoint.pretrained_checkpoint,
        "Adapters": f"rank {peft.dim} on {', '.join(peft.target_modules)}" if peft else "",
        "Cluster": f"{cluster.num_gpus} x {cluster.gpu}, {cluster.gpus_per_node} a node",
        "Engine": f"Megatron Bridge {cluster.engine}",
        "Precision": config.mixed_precision.name,
        "Layout": f"{layout}, FSDP" if config.ddp.use_megatron_fsdp else str(layout),
        "Split": _split(layout),
        "Batch": f"{layout.global_batch} sequences of {layout.seq_length:,} tokens, "
        f"micro-batch {layout.micro_batch}",
        "Dispatcher": model.dispatcher,
        "Recompute": _recompute(model),
        "Offload": _offload(model),
        "CUDA graphs": graphs,
        "Overlap": _overlaps(config, layout),
    }


def _data(config: ConfigContainer) -> str:
    dataset = config.dataset
    paths = ", ".join(dataset.data_path or ())
    return paths or dataset.dataset_root or dataset.dataset_name or "mock data"


def _split(layout: Layout) -> str:
    if layout.chunks:
        return layout.chunks
    ends = {"first": layout.first_layers, "last": layout.last_layers}
    stages = ", ".join(f"{end} stage {layers}" for end, layers in ends.items() if layers)
    return f"{stages} layers" if stages else ""


def _recompute(model: Model) -> str:
    if model.recompute_granularity == "full":
        return f"{model.recompute_num_layers} whole layers ({model.recompute_method})"
    return ", ".join(model.recomputed_modules)


def _offload(model: Model) -> str:
    if model.offloaded_modules:
        return ", ".join(model.offloaded_modules)
    return f"{model.cpu_offloading_num_layers} layers" if model.cpu_offloading else ""


def _overlaps(config: ConfigContainer, layout: Layout) -> str:
    overlaps = {
        "TP": overlaps_tp(config, layout),
        "DP": config.comm_overlap.overlap_grad_reduce is not False and layout.dp > 1,
        "EP": config.comm_overlap.overlap_moe_expert_parallel_comm,
    }
    return ", ".join(name for name, is_on in overlaps.items() if is_on)


def _length(config: ConfigContainer) -> str:
    epochs = config.train.num_epochs
    if not epochs:
        return f"{config.train.train_iters or 0:,} steps"
    return "1 epoch" if epochs == 1 else f"{epochs:g} epochs"


def _architecture(model: Model) -> str:
    described = [
        kind.describe(model)
        for kind in model.kind_records.values()
        if kind.describe and kind.name in model.kinds
    ]
    traits = [f"{model.num_layers} layers", f"hidden size {model.hidden_size}", *described]
    traits += [f"{kind} (not installed)" for kind in model.unknown_kinds]
    if model.mtp_num_layers:
        traits.append("multi-token prediction")
    return f"{model.name}: {', '.join(dict.fromkeys(traits))}"


def _explain(resolved: Resolved, *, as_comments: bool) -> None:
    changes = resolved.changes()
    if as_comments:
        for change in changes:
            click.echo("# " + " ".join(printable(change).splitlines()))
    elif changes:
        click.echo()
        rows = [(c.key, spell(c.old), spell(c.new), c.source) for c in changes]
        output.print_table(("setting", "recipe", "now", "from"), rows)
    else:
        click.echo("\nNothing differs from the recipe.")
