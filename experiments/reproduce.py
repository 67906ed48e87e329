"""The study behind docs/results.md.

Command:  python experiments/reproduce.py --exhaustive --store=my_study
Hardware: an accelerator. Without --exhaustive, the search is narrowed to suit a CPU.
Duration: hours on two cores, without table1. The benchmarks' trials in the committed store
          (--store=study) are reused on a device with bfloat16.
Expected: the tables of docs/results.md, such as 2.00% for Prop1 and 5.53% for DBN-1 on rectangles.
"""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from absl import app, flags, logging

from adapted_dbn import load_dataset
from adapted_dbn.cli import terminal
from adapted_dbn.cli.main import run_program_and_exit
from adapted_dbn.cli.shared_flags import define_data_dir_flag
from adapted_dbn.errors import InputError
from adapted_dbn.results.summary import add_display_names, tabulate_errors
from reproduction import boosting, checks, few_labels, table, tabular
from reproduction.context import Context

FLAGS = flags.FLAGS

PAPER_DATASETS = ("rectangles", "mnist_neg", "mnist_basic", "mnist_rot")
ALL_DATASETS = (*PAPER_DATASETS, "mnist_full")
PARTS = {
    "quick": (table.run_quick_grid, PAPER_DATASETS),
    "table1": (table.run_table1, PAPER_DATASETS),
    "controls": (table.run_controls, PAPER_DATASETS),
    "svm": (checks.evaluate_svm, PAPER_DATASETS),
    "ablations": (table.run_ablations, PAPER_DATASETS[:2]),
    "readings": (table.run_interpretations, PAPER_DATASETS),
    "batch_sizes": (table.compare_batch_sizes, PAPER_DATASETS[:1]),
    "tuned": (table.run_tuned_grid, ALL_DATASETS),
    "dropout_alone": (table.run_dropout_only, PAPER_DATASETS),
    "extensions": (table.run_extensions, PAPER_DATASETS[:2]),
    "halving": (checks.compare_search_strategies, PAPER_DATASETS[:1]),
    "precision": (checks.compare_precisions, PAPER_DATASETS[:2]),
    "ais": (checks.compare_ais_with_exact, ("rectangles", "mnist_basic")),
    "few_labels": (few_labels.evaluate_mnist, ("mnist_basic", "mnist_full")),
}
TABLE_PARTS: dict[str, Callable[[Path], pd.DataFrame]] = {
    "everyday": lambda store: tabular.compare_with_peers(
        store, [Path(path) for path in FLAGS.tables]
    ),
    "catboost": boosting.compare_with_catboost,
    "pretraining": boosting.compare_pretraining,
    "depths": tabular.compare_depths,
    "few_labels_tables": few_labels.evaluate_tables,
}

flags.DEFINE_list("parts", [*PARTS, *TABLE_PARTS], "The parts of the study to run.")
flags.DEFINE_list("datasets", list(ALL_DATASETS), "The benchmarks to run them on.")
flags.DEFINE_list("original", ["rectangles"], "The benchmarks to take from their 2007 archives.")
flags.DEFINE_list("tables", [], "More CSV files for `everyday`: no header, and the label last.")
flags.DEFINE_string("store", "study", "The results store. Stored results are not recomputed.")
flags.DEFINE_bool("exhaustive", False, "Search most of the paper's grid, as the results did.")
define_data_dir_flag(FLAGS)


def run_study() -> None:
    choices = {
        "parts": (*PARTS, *TABLE_PARTS),
        "datasets": ALL_DATASETS,
        "original": PAPER_DATASETS,
    }
    for flag, valid in choices.items():
        if unknown := [item for item in getattr(FLAGS, flag) if item not in valid]:
            raise InputError(f"--{flag} must be among {', '.join(valid)}; got {unknown[0]!r}")
    store = Path(FLAGS.store).expanduser()
    for name in FLAGS.datasets:
        if parts := [part for part in FLAGS.parts if part in PARTS and name in PARTS[part][1]]:
            source = "original" if name in FLAGS.original else "generated"
            dataset = load_dataset(name, source, FLAGS.data_dir)
            context = Context(dataset, store, FLAGS.data_dir, FLAGS.exhaustive)
        for part in parts:
            print(f"\n{part} on {name}")
            print_table(PARTS[part][0](context))
    for part in (part for part in FLAGS.parts if part in TABLE_PARTS):
        print(f"\n{part}")
        print_table(TABLE_PARTS[part](store))


def print_table(rows: pd.DataFrame) -> None:
    if "contest_id" in rows:
        print(terminal.format_table(tabulate_errors(add_display_names(rows))))
    else:
        print(terminal.format_table([list(rows.columns), *rows.to_numpy().tolist()]))


if __name__ == "__main__":
    logging.set_verbosity(logging.WARNING)  # Suppress JAX's messages about absent backends.
    app.run(lambda _: run_program_and_exit(run_study, resumable=True))
