"""The paper's Table 1, and the comparisons that are built on its chosen settings."""

from typing import Any

import pandas as pd

from adapted_dbn.recipes.paper import PAPER_DROPOUT
from adapted_dbn.results.paper import TITLES, WITH_DROPOUT
from adapted_dbn.sweep.grid import Contest, Grid
from reproduction.context import FIRST_WIDTH, SEEDS, Context, derive_contest

_MAX_ERROR_RATIO = 1.2  # Above this ratio to the paper's error, other interpretations are tried.


def _get_paper_contests(context: Context) -> dict[str, Contest]:
    return {contest.name: contest for contest in context.list_contests(Grid("paper"))}


def _select_learning_rates(context: Context) -> dict[str, Contest]:
    without_dropout = (
        c for name, c in _get_paper_contests(context).items() if WITH_DROPOUT not in name
    )
    search = "exhaustive" if context.exhaustive else "halving"
    return context.select_settings(
        "search: rates", (derive_contest(c, hidden=FIRST_WIDTH) for c in without_dropout), search
    )


def _run_staged_search(context: Context, paper: dict[str, Contest]) -> dict[str, Contest]:
    """Select the learning rates at one width by halving, then the width, then the dropout."""
    selected = _select_learning_rates(context)
    shallow = (
        derive_contest(c, hidden=paper[n].axes["hidden"])
        for n, c in selected.items()
        if n != "DBN-3"
    )
    selected |= context.select_settings("search: widths", shallow, "exhaustive")
    with_dropout = (_add_dropout(selected[name]) for name in ("DBN-1", "DBN-3"))
    return selected | context.select_settings("search: dropout", with_dropout, "exhaustive")


def _run_exhaustive_search(context: Context, paper: dict[str, Contest]) -> dict[str, Contest]:
    """Search the paper's grid. DBN-3 with dropout, the costliest row, reuses DBN-3's width."""
    deepest = paper["DBN-3" + WITH_DROPOUT]
    other_contests = (contest for contest in paper.values() if contest is not deepest)
    selected = context.select_settings("search: whole grid", other_contests, "exhaustive")
    one_width = derive_contest(deepest, hidden=selected["DBN-3"].axes["hidden"])
    return selected | context.select_settings("search: one width", [one_width], "exhaustive")


def _select_table1_settings(context: Context) -> dict[str, Contest]:
    """Return each contest of Table 1, reduced to its best setting on seed 0."""
    paper = _get_paper_contests(context)
    selected = (_run_exhaustive_search if context.exhaustive else _run_staged_search)(
        context, paper
    )
    return {name: selected[name] for name in paper}


def _add_dropout(contest: Contest) -> Contest:
    return derive_contest(contest, contest.name + WITH_DROPOUT, dropout=PAPER_DROPOUT)


def run_table1(context: Context) -> pd.DataFrame:
    name = "Table 1" if context.exhaustive else "Table 1, narrowed"
    return context.compare_contests(name, _select_table1_settings(context).values())


def run_controls(context: Context) -> pd.DataFrame:
    """Run the controls that the paper omits: no pretraining, and the codes with dropout."""
    selected = _select_table1_settings(context)
    rates = _get_paper_contests(context)["DBN-1"].axes["finetune_lr"]
    searched = [
        derive_contest(selected["DBN-1"], "no pretraining", "mlp", finetune_lr=rates),
        *(_add_dropout(selected[name]) for name in ("Prop1", "Prop2")),
    ]
    narrowed = context.select_settings("search: controls", searched, "exhaustive")
    return context.compare_contests("controls", [selected["DBN-1"], *narrowed.values()])


def run_ablations(context: Context) -> pd.DataFrame:
    """Change one setting at a time, at `FIRST_WIDTH` and the base method's selected rates."""
    selected = _select_learning_rates(context)
    prop1 = selected["Prop1"]
    prop2 = selected["Prop2"]
    contests = [
        prop1,
        *(derive_contest(prop1, f"Prop1, p = {p}", p=p) for p in (0.25, 0.75, 0.9, 1)),
        derive_contest(prop1, "Prop1, both phases mixed", mix_negative=1),
        derive_contest(prop1, "Prop1, shuffled labels", shuffle_labels=True),
        derive_contest(prop1, "constant code", "constant"),
        prop2,
        derive_contest(prop2, "Prop2, both phases mixed", mix_negative=1),
    ]
    return context.compare_contests("ablations", contests)


def run_interpretations(context: Context) -> pd.DataFrame:
    """Test other interpretations of the paper on the development split.

    Only contests whose error exceeds `_MAX_ERROR_RATIO` times the paper's are run.
    """
    cells = run_table1(context).groupby("contest", sort=False)[["test_error", "paper_error"]].mean()
    missed = cells.index[cells.test_error > _MAX_ERROR_RATIO * cells.paper_error]
    selected = _select_table1_settings(context)
    contests = []
    for base in (derive_contest(selected[name], hidden=FIRST_WIDTH) for name in missed):
        changes: dict[str, dict[str, Any]] = {
            "as read": {},
            "momentum 0.5": {"momentum": 0.5},
            "batch 20": {"batch_size": 20},
            "squared error": {"loss": "squared"},
            "pretraining dropout 0.2": {"pretrain_dropout": 0.2},
            "input dropout 0.2": {"input_dropout": 0.2},
            "head kept": {"keep_head": True},
            "both phases mixed": {"mix_negative": 1},
        }
        varied = [
            derive_contest(base, f"{base.name}, {name}", **axes) for name, axes in changes.items()
        ]
        contests += varied[:1] + [contest for contest in varied if contest.axes != base.axes]
    return (
        context.use_development_split().compare_contests("readings", contests)
        if contests
        else cells[:0]
    )


def compare_batch_sizes(context: Context) -> pd.DataFrame:
    """Search batch sizes 20 and 100 separately, and test on the development split."""
    contests = [
        derive_contest(contest, f"{name}, batch {size}", hidden=FIRST_WIDTH, batch_size=size)
        for name, contest in _get_paper_contests(context).items()
        for size in (20, 100)
        if name != "DBN-3" + WITH_DROPOUT  # It would cost more than the others together.
    ]
    return context.use_development_split().compare_contests("batch sizes", contests)


def run_quick_grid(context: Context) -> pd.DataFrame:
    """Run the default grid, with five seeds on rectangles, where it is cheap."""
    seeds = range(5) if context.dataset.name == "rectangles" else 0
    return context.run_contests(Grid("quick", seeds=seeds))


def run_tuned_grid(context: Context) -> pd.DataFrame:
    """Run the tuned recipe's candidates under the paper's protocol, so without calibration.

    On the MNIST sets, all seeds reuse the setting selected on seed 0. On rectangles every seed
    searches, with binary units alone.
    """
    (recipe,) = context.list_contests(Grid("tuned", methods="dbn1", precision="float32"))
    axes: dict[str, Any] = {
        name: sorted(recipe.list_values(name)) for name in recipe.list_points()[0]
    }
    if context.dataset.name == "rectangles":
        del axes["hidden_units"]
    contests = [Contest(recipe.name, recipe.method, **axes)]
    if context.dataset.name != "rectangles":
        contests = list(context.select_settings("tuned, search", contests, "exhaustive").values())
    return context.run_contests(Grid("tuned", contests=contests, seeds=SEEDS, refit=True))


def run_dropout_only(context: Context) -> pd.DataFrame:
    """Compare five methods with high input dropout and no adversarial step."""
    is_small = len(context.dataset.train.y) < 5000
    size_axes = ("batch_size", "pretrain_epochs", "finetune_epochs")
    axes: dict[str, Any] = dict(
        zip(size_axes, (20, 300, 300) if is_small else (100, 40, 120), strict=True)
    )
    axes |= {"hidden": 1000, "centring": "inputs", "pretrain_lr": 0.2, "finetune_lr": 0.003}
    axes |= {"optimizer": "adam", "schedule": "cosine", "keep": "last"}
    axes |= {"dropout": 0.0, "input_dropout": (0.25, 0.5), "label_smoothing": 0.2}
    methods = ("mlp", "dbn1", "prop1", "prop2", "dbn3")
    contests = [Contest(TITLES.get(name, name), name, **axes) for name in methods]
    return context.run_contests(Grid("dropout alone", contests=contests, seeds=SEEDS, refit=True))


def run_extensions(context: Context) -> pd.DataFrame:
    """Compare the methods that are not in the paper, on the quick grid's budget."""
    (quick,) = context.list_contests(Grid("quick", methods="prop1"))
    base = derive_contest(quick, pretrain_lr=(0.1, 0.5), finetune_lr=0.5)
    persistent = {"pretrain_lr": (0.01, 0.1)}
    contests = [
        derive_contest(base, "Prop1"),
        derive_contest(base, "Prop2", "prop2"),
        derive_contest(base, "DBN-1", "dbn1"),
        derive_contest(base, "persistent CD", "dbn1", negative_phase="pcd", **persistent),
        derive_contest(
            base, "parallel tempering", "dbn1", negative_phase="tempering", **persistent
        ),
        derive_contest(base, "centred gradient", "dbn1", centring="both"),
        derive_contest(base, "enhanced gradient", "dbn1", centring="enhanced"),
        derive_contest(base, "Gaussian units", "dbn1", visible="gaussian", pretrain_lr=0.002),
        derive_contest(base, "autoencoder", "dae", **persistent),
        derive_contest(base, "autoencoder + Prop1", "dae_prop1", **persistent),
        derive_contest(
            base, "classification RBM", "classrbm", pretrain_lr=0.1, finetune_lr=(0.01, 0.1)
        ),
        derive_contest(base, "Prop1 on two layers", upper="500"),
    ]
    return context.compare_contests(
        "extensions", contests, SEEDS if len(context.dataset.train.y) < 5000 else 0
    )
