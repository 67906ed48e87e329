"""The statistics of a table that the classification recipes use."""

from typing import NamedTuple

from adapted_dbn.data.encoding.encoder import find_non_binary_columns
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.sparse import compute_range_rows
from adapted_dbn.data.training_table import Table


class DataSummary(NamedTuple):
    """Counts exclude a predefined validation fold."""

    recipe_kinds: tuple[DataKind, ...]  # The kinds whose recipes compete.
    labelled_count: int
    unlabelled_count: int
    class_count: int
    feature_count: int  # Encoded units.
    binnable_count: int  # The features with more than two values, unless the input is sparse.

    @property
    def row_count(self) -> int:
        return self.labelled_count + self.unlabelled_count

    @property
    def has_few_labels(self) -> bool:
        return self.unlabelled_count >= self.labelled_count


def summarize_data(table: Table) -> DataSummary:
    labelled_count = int(table.is_labelled.sum())
    # Bins would make a sparse matrix dense.
    takes_bins = table.data_kind != "images" and not table.is_sparse_input
    return DataSummary(
        recipe_kinds=list_recipe_kinds(table),
        labelled_count=labelled_count,
        unlabelled_count=len(table.rows.y) - labelled_count,
        class_count=len(table.classes),
        feature_count=table.rows.x.shape[1],
        binnable_count=int(find_non_binary_columns(compute_range_rows(table.rows.x)).sum())
        if takes_bins
        else 0,
    )


def list_recipe_kinds(table: Table) -> tuple[DataKind, ...]:
    return ("images", "table") if table.may_be_images else (table.data_kind,)
