"""Notes that tell the user how a dataset's columns and labels were read."""

from collections import Counter
from collections.abc import Iterator, Sequence

from adapted_dbn.data.cells import format_list, get_column_name
from adapted_dbn.data.encoding.distribution_shift import detect_distribution_shift
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.kinds import DataKind
from adapted_dbn.data.labels import (
    find_missing_markers,
)
from adapted_dbn.data.raw_table import RawTable
from adapted_dbn.data.value_parsing import MISSING_MARKERS, fold_case


def describe_encoding(
    encoder: Encoder, tables: dict[str, RawTable], classes: Sequence[str], data_kind: DataKind
) -> Iterator[str]:
    names = tables["train"].feature_names
    is_sequences = data_kind == "sequences"
    for prefix, applies in (
        ("Read as categories", lambda column: column.values and not is_sequences),
        ("Rare values share a unit in", lambda column: column.rare and classes),
        ("Missing values get a unit of their own in", lambda column: column.gaps and classes),
        ("Nothing can be learned from", lambda column: not column.width),
    ):
        if column_names := [
            get_column_name(names, n) for n, c in enumerate(encoder.columns) if applies(c)
        ]:
            yield f"{prefix}: {format_list(column_names)}."
    categories = tables["train"].cells.values
    found = {n: MISSING_MARKERS.intersection(values) for n, values in categories.items()}
    if column_names := [get_column_name(names, n) for n in found if found[n]]:
        markers = format_list(sorted(set().union(*found.values())))
        yield (
            f"Taken as categories in {format_list(column_names)}, since they are not null or in "
            f"--missing_values: {markers}."
        )
    folded_classes = [str(fold_case(label)).rstrip(".") for label in classes]
    counts = Counter(folded_classes)
    if similar := [
        label for label, key in zip(classes, folded_classes, strict=True) if counts[key] > 1
    ]:
        yield f"Taken as distinct classes, though spelled almost alike: {format_list(similar)}."
    if missing_markers := find_missing_markers(classes):
        markers = format_list(missing_markers)
        yield f"Taken as classes, since --unlabelled does not name them: {markers}."
    for table in (t for split, t in tables.items() if split != "train" and not is_sequences):
        for message in detect_distribution_shift(encoder, table.cells, names).values():
            yield f"{table.name}: {message}"
