"""The `grid` command."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from adapted_dbn.cli.cluster import define_host_flags, join_hosts
from adapted_dbn.cli.references import import_hidden_units, import_reference
from adapted_dbn.cli.shared_flags import define_dataset_flags, get_dataset_arguments
from adapted_dbn.errors import InputError
from adapted_dbn.settings import HYPERPARAMETERS

if TYPE_CHECKING:
    from adapted_dbn.data import Dataset
    from adapted_dbn.sweep.grid import Grid
    from adapted_dbn.training.methods import Method

_AXIS_NAMES = [name for name in HYPERPARAMETERS if name != "seed"]
_SCOPE_TITLES = {
    ("shape",): "the shape and the data",
    ("pretrain", "finetune"): "both phases",
    ("pretrain",): "pretraining",
    ("top",): "the top layer and its class code",
    ("code",): "the top layer and its class code",
    ("coded_chain",): "the top layer and its class code",
    ("head",): "the top layer and its class code",
    ("chain",): "the negative phase",
    ("finetune",): "fine-tuning",
}

HELP_EPILOGUE = (
    "Each hyperparameter takes a list such as 0.1,0.5, which replaces that axis of --grid. With "
    "--trial_count, it also takes uniform:LOW:HIGH or loguniform:LOW:HIGH. Its default applies "
    "where --grid sets no value; --dry_run lists the axes."
)


def _define_search_flags(values: flags.FlagValues) -> None:
    define_string = functools.partial(flags.DEFINE_string, flag_values=values)
    define_list = functools.partial(flags.DEFINE_list, flag_values=values)
    define_bool = functools.partial(flags.DEFINE_bool, flag_values=values)
    define_list(
        "methods",
        None,
        "Any of dbn1, dbn3, prop1, prop2, mlp, constant, dae, dae_prop1, dae_prop2, classrbm, "
        "auto (prop1 or mlp, for tables), rbm (a model without labels), "
        "or MODULE:NAME for a custom Method or Code, whose hyperparameters become flags. "
        "Default: the methods of --grid.",
    )
    define_string(
        "grid", None, "quick, paper or tuned. Default: quick for a whole benchmark, else tuned."
    )
    define_string(
        "search",
        None,
        "exhaustive, or halving, which prunes poor trials early. Default: halving without labels.",
    )
    help_text = "Draw this many random trials from each method's axes. Default: all combinations."
    flags.DEFINE_integer("trial_count", None, help_text, flag_values=values)
    define_list("seeds", "0", "The seeds to run, such as 0,1,2. Each has its own winners.")
    define_bool(
        "refit",
        None,
        "Test each winner retrained on all non-test rows. Default: on for tuned and rbm.",
    )
    define_string(
        "store", "results", "The directory for results and models. A rerun resumes from it."
    )
    define_bool(
        "dry_run", False, "List the trials, what is stored, and the time and memory needed."
    )


def _get_scope_title(name: str) -> str:
    return _SCOPE_TITLES.get(HYPERPARAMETERS[name].scope, "single methods")


def _define_axis_flags(title: str, values: flags.FlagValues) -> None:
    for name in (name for name in _AXIS_NAMES if _get_scope_title(name) == title):
        declaration = HYPERPARAMETERS[name]
        default = "none" if declaration.default in (None, "") else str(declaration.default).lower()
        description = declaration.domain.description.replace(
            "custom HiddenUnits", "custom MODULE:NAME"
        )
        help_text = f"{declaration.help} Each is {description}. Default: {default}."
        flags.DEFINE_list(name, None, help_text, flag_values=values)


FLAG_GROUPS: dict[str, Callable[[flags.FlagValues], None]] = {
    "Data": define_dataset_flags,
    "Search": _define_search_flags,
    "Several hosts": define_host_flags,
    **{
        f"Hyperparameters of {title}": functools.partial(_define_axis_flags, title)
        for title in map(_get_scope_title, _AXIS_NAMES)
    },
}


def define_flags(values: flags.FlagValues) -> None:
    for define_group in FLAG_GROUPS.values():
        define_group(values)


def define_dynamic_flags(values: flags.FlagValues) -> None:
    """Define a flag for each hyperparameter of the custom methods and hidden units."""
    for name, default in _collect_custom_defaults(values).items():
        if name in values:
            raise InputError(
                f"a method cannot declare {name}, because grid already has the flag --{name}; "
                "rename the hyperparameter"
            )
        help_text = f"Each is of type {type(default).__name__}. Default: {default}."
        flags.DEFINE_list(name, None, help_text, flag_values=values)


def _collect_custom_defaults(values: flags.FlagValues) -> dict[str, object]:
    from adapted_dbn.sweep.axes import collect_custom_defaults

    methods = [_import_method(name) for name in values.methods or () if ":" in name]
    return collect_custom_defaults(methods, _list_hidden_units(values))


def _list_hidden_units(values: flags.FlagValues) -> list[object]:
    names = values.hidden_units or ()
    return [import_hidden_units(name) if ":" in name else name for name in names]


def _import_method(reference: str) -> "Method":
    """Import the `Method` or `Code` that `reference` names as `MODULE:NAME`."""
    from adapted_dbn import Code, Method

    imported = import_reference("methods", reference)
    if not isinstance(imported, Code | Method):
        raise InputError(
            f"--methods={reference} is neither a Method nor a Code; got {type(imported).__name__}"
        )
    return imported if isinstance(imported, Method) else Method(imported.name, imported)


def run_command(values: flags.FlagValues) -> None:
    from adapted_dbn.cli import plan_summary
    from adapted_dbn.cli.grid_summary import format_grid_summary
    from adapted_dbn.cli.terminal import ProgressLine
    from adapted_dbn.sweep.distributed import get_host_group
    from adapted_dbn.sweep.run import execute_grid, plan_grid

    grid = _build_grid(values)
    join_hosts(values)
    hosts = get_host_group()
    dataset = hosts.run_synchronized(_load_dataset, values, grid)
    grid_run = plan_grid(dataset, grid, Path(values.store).expanduser())
    if hosts.index > 0:
        if not values.dry_run:
            execute_grid(grid_run)
        return
    print(plan_summary.format_introduction(grid_run, grid))
    if values.dry_run:
        print(plan_summary.format_dry_run(grid_run))
        return
    with ProgressLine() as progress:
        selections = execute_grid(grid_run, progress)
    print(format_grid_summary(grid_run, selections))


def _build_grid(values: flags.FlagValues) -> "Grid":
    from adapted_dbn.sweep.grid import Grid

    axis_names = (*_AXIS_NAMES, *_collect_custom_defaults(values))
    axes = {name: getattr(values, name) for name in axis_names if values[name].present}
    if "hidden_units" in axes:
        axes["hidden_units"] = _list_hidden_units(values)
    return Grid(
        values.grid,
        methods=[_import_method(name) if ":" in name else name for name in values.methods or ()],
        seeds=values.seeds,
        search=values.search,
        refit=values.refit,
        trial_count=values.trial_count,
        **axes,
    )


def _load_dataset(values: flags.FlagValues, grid: "Grid") -> "Dataset":
    from adapted_dbn.data import load_dataset
    from adapted_dbn.data.io.options import NO_LABEL

    arguments = get_dataset_arguments(values)
    if grid.needs_no_labels and not arguments["label_column"]:
        arguments["label_column"] = NO_LABEL
    return load_dataset(**arguments)
