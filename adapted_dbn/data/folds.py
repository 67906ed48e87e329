"""Assign rows to validation folds. The same splitter draws the test rows of a file."""

import numpy as np

from adapted_dbn.errors import InputError

NO_FOLD = -1  # Rows that are never held out.
NO_GROUP = 0  # Rows whose group is unknown.


def merge_groups(
    row_ids: np.ndarray, groups: np.ndarray | None, timestamps: np.ndarray | None
) -> np.ndarray:
    """Return an id for each row, equal for rows that must share a fold.

    `row_ids` are equal for copies of a row. Rows of different groups or times are not copies.
    """
    if groups is not None:
        return np.where(groups == NO_GROUP, row_ids.astype(np.uint64), groups)
    return row_ids if timestamps is None else np.arange(len(row_ids))


def make_split_error(name: str, has_groups: bool, has_timestamps: bool) -> InputError:
    """Return the error for groups or timestamps that leave a split without rows."""
    causes = ["groups"] * has_groups + ["distinct times"] * has_timestamps
    remedies = ["supply the held-out rows"]
    if has_groups:
        remedies.append(
            "choose other groups with --group_column or groups=, or keep an identifier as a "
            "feature with --group_column=none, --categorical_columns or the dtype 'category'"
        )
    if has_timestamps:
        remedies.append("omit --time_column or timestamps=")
    return InputError(
        f"{name} has too few {' or '.join(causes)} to fill the splits and train on each class; "
        f"{', or '.join(remedies)}"
    )


def assign_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    fraction: float,
    fold_count: int,
    seed: int,
    timestamps: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold index. A fold holds `fraction` of the groups of each class.

    Rows with equal `groups` share a fold, including unlabelled ones (a negative label). A class's
    only group, an oversized group and a group without a label get `NO_FOLD`. With `timestamps`
    there is one fold, of the groups that end last.
    """
    distinct_groups, group_index = np.unique(groups, return_inverse=True)
    if timestamps is not None and fraction:
        end_times = np.full(len(distinct_groups), -np.inf)
        np.maximum.at(end_times, group_index, timestamps)
        return _assign_latest_rows(labels, end_times[group_index], fraction)
    is_labelled = labels >= 0
    labelled_groups, group_classes, group_sizes = _describe_groups(
        labels[is_labelled], group_index[is_labelled]
    )
    tie_break = np.random.RandomState(seed).permutation(len(labelled_groups))
    shuffled = np.empty_like(tie_break)
    shuffled[tie_break] = np.arange(len(tie_break))
    # NumPy sorts small integer types by radix.
    class_keys = group_classes.astype(np.min_scalar_type(group_classes.max()))
    order = shuffled[np.argsort(class_keys[shuffled], kind="stable")]
    # One very common row would dominate its fold.
    max_size = max(fraction * group_sizes.sum() / 2, np.median(group_sizes))
    is_eligible = (np.bincount(group_classes)[group_classes] > 1) & (group_sizes <= max_size)
    order = order[is_eligible[order]]
    if not fraction or not len(order):
        return np.full(len(labels), NO_FOLD)
    # Round robin, so that neighbours in `order`, which share a class, get different folds.
    slots = ((np.arange(len(order)) * fraction + 1e-9) % 1 // fraction).astype(int)
    slots[slots >= min(fold_count, int(1 / fraction))] = NO_FOLD
    if fraction > 0.5:  # Neighbours can then share a fold, and each class needs a training row.
        slots[np.unique(group_classes[order], return_index=True)[1]] = NO_FOLD
    group_folds = np.full(len(distinct_groups), NO_FOLD)
    group_folds[labelled_groups[order]] = slots
    return group_folds[group_index]


def _assign_latest_rows(labels: np.ndarray, timestamps: np.ndarray, fraction: float) -> np.ndarray:
    """Give fold 0 to the latest rows, as near to `fraction` of the labelled ones as ties allow."""
    is_labelled = labels >= 0
    times, counts = np.unique(timestamps[is_labelled], return_counts=True)
    if len(times) < 2:
        return np.full(len(labels), NO_FOLD)
    later_fractions = 1 - counts.cumsum()[:-1] / counts.sum()
    is_held_out = timestamps >= times[1 + abs(later_fractions - fraction).argmin()]
    training_class_count = len(np.unique(labels[is_labelled & ~is_held_out]))
    is_trainable = training_class_count >= min(2, len(np.unique(labels[is_labelled])))
    return np.where(is_held_out & is_trainable, 0, NO_FOLD)


def find_leaking_rows(
    groups: np.ndarray | None, timestamps: np.ndarray | None, held_out: np.ndarray, row_count: int
) -> np.ndarray:
    """Return whether each row shares a group with the rows `held_out`, or else is as late."""
    if groups is not None:
        return np.isin(groups, groups[held_out]) & (groups != NO_GROUP)
    if timestamps is not None:
        return timestamps >= timestamps[held_out].min()
    return np.zeros(row_count, bool)


def _describe_groups(
    labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct groups, their classes and their row counts.

    A group with several labels is assigned to the rarest, which has the fewest other groups.
    """
    rarest_first = np.argsort(np.bincount(labels), kind="stable")
    sizes = np.bincount(groups)
    ranks = np.full(len(sizes), len(rarest_first))
    np.minimum.at(ranks, groups, np.argsort(rarest_first)[labels])
    distinct = np.flatnonzero(sizes)
    return distinct, rarest_first[ranks[distinct]], sizes[distinct]
