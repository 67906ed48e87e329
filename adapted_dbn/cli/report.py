"""The `report` command."""

from pathlib import Path

from absl import flags

from adapted_dbn.results.text import escape_control_characters

_FILTERS = {
    "dataset": "The datasets to report on.",
    "grid": "The grids to report on.",
    "methods": "The methods or contests to report on.",
}


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("store", "results", "The store to report on.", flag_values=values)
    flags.DEFINE_string("out", "report", "The output directory.", flag_values=values)
    flags.DEFINE_string(
        "baseline",
        None,
        "The method or contest to compare the others with. Default: the pairs within each grid.",
        flag_values=values,
    )
    for name, help_text in _FILTERS.items():
        flags.DEFINE_multi_string(
            name, [], f"{help_text} A list. Default: all.", flag_values=values
        )


def run_command(values: flags.FlagValues) -> None:
    from adapted_dbn.report.page import write_report

    filters = {f"--{name}": getattr(values, name) for name in _FILTERS}
    page_path = write_report(
        Path(values.store).expanduser(), Path(values.out).expanduser(), filters, values.baseline
    )
    print(f"Wrote {escape_control_characters(page_path)}, with the figures and tables beside it")
