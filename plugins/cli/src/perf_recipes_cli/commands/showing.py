"""`show`: one config."""

from typing import Any

import attrs
import click

from perf_recipes import ConfigContainer, Model, RecipeError, dumps, one_of, registry, save
from perf_recipes_cli import output
from perf_recipes_cli.arguments import config_arguments, save_option
from perf_recipes_cli.hookspecs import Exporter, perf_recipes_exporters
from perf_recipes_cli.request import ConfigRequest, Resolved
from perf_recipes_cli.terminal import printable, shell_word
from perf_recipes_preflight import Layout, check, check_memory, overlaps_tp, published_for, spell

_FORMATS = ("summary", "yaml", "json", "env")


@click.command("show")
@config_arguments()
@click.option(
    "--format",
    "form",
    type=str.lower,
    metavar="FORMAT",
    default="summary",
    help="summary; yaml or json, a whole config file; env, the job's variables; or megatron-lm.",
)
@click.option("--explain", is_flag=True, help="List what differs from the recipe, and why.")
@save_option
def show_command(
    request: ConfigRequest, as_json: bool, form: str, explain: bool, save_to: str | None
) -> None:
    """Show a recipe or a config file."""
    resolved = request.resolve()
    exporter = None if form in _FORMATS else _exporter(form)
    config, form = resolved.config, "json" if as_json else form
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
    output.show(f"{config.origin or config.model.name}{' (edited)' * is_edited}", bold=True)
    if recipe and not is_edited:
        output.show(recipe.summary)
    click.echo()
    facts = _facts(config)
    if published := published_for(config):
        tflops = published.model_tflops_per_gpu
        facts["Published"] = f"{published.tokens_per_second_per_gpu:,.0f} tokens/s a GPU" + (
            f", {tflops:,.0f} TFLOP/s" if tflops else ""
        )
        facts["Source"] = output.describe_source(published)
    facts["Memory"] = " ".join(p.message for p in check_memory(config) if p.code == "does-not-fit")
    facts["Note"] = recipe and recipe.note
    output.print_facts(facts)


def _facts(config: ConfigContainer) -> dict[str, Any]:
    model, cluster, layout = config.model, config.cluster, Layout.of(config)
    dataset, overlap = config.dataset, config.comm_overlap
    recompute = ", ".join(model.recomputed_modules)
    if model.recompute_granularity == "full":
        recompute = f"{model.recompute_num_layers} whole layers ({model.recompute_method})"
    overlaps = {
        "TP": overlaps_tp(config, layout),
        "DP": overlap.overlap_grad_reduce is not False and layout.dp > 1,
        "EP": overlap.overlap_moe_expert_parallel_comm,
    }
    ends = f"first stage {layout.first_layers}, last stage {layout.last_layers} layers"
    return {
        "Model": _architecture(model),
        "Task": f"{config.task}, {_length(config)} on "
        + (
            ", ".join(dataset.data_path or ())
            or dataset.dataset_root
            or dataset.dataset_name
            or "mock data"
        ),
        "Weights": config.checkpoint.pretrained_checkpoint,
        "Adapters": config.peft
        and f"rank {config.peft.dim} on {', '.join(config.peft.target_modules)}",
        "Cluster": f"{cluster.num_gpus} x {cluster.gpu}, {cluster.gpus_per_node} a node",
        "Engine": f"Megatron Bridge {cluster.engine}",
        "Precision": config.mixed_precision.name,
        "Layout": f"{layout}{', FSDP' * config.ddp.use_megatron_fsdp}",
        "Split": layout.chunks or ((layout.first_layers or layout.last_layers) and ends),
        "Batch": f"{layout.global_batch} sequences of {layout.seq_length:,} tokens, "
        f"micro-batch {layout.micro_batch}",
        "Dispatcher": model.dispatcher,
        "Recompute": recompute,
        "Offload": ", ".join(model.offloaded_modules)
        or (model.cpu_offloading and f"{model.cpu_offloading_num_layers} layers"),
        "CUDA graphs": "whole step"
        if model.graphs_whole_iteration
        else ", ".join(model.graphed_modules),
        "Overlap": ", ".join(name for name, is_on in overlaps.items() if is_on),
    }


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
    traits = {
        f"{model.num_layers} layers": True,
        f"hidden size {model.hidden_size}": True,
        **dict.fromkeys(described, True),
        **{f"{kind} (not installed)": True for kind in model.unknown_kinds},
        "multi-token prediction": model.mtp_num_layers,
    }
    return f"{model.name}: {', '.join(trait for trait, has_it in traits.items() if has_it)}"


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
