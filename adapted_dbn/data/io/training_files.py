"""Reads user-supplied training, validation and test files into memory."""

from pathlib import Path

from adapted_dbn.data.cells import format_list
from adapted_dbn.data.image_shapes import require_same_row_shape
from adapted_dbn.data.io.alignment_sites import make_training_sites
from adapted_dbn.data.io.alignments import is_alignment, read_alignment
from adapted_dbn.data.io.column_matching import ExpectedColumns, match_names, match_positions
from adapted_dbn.data.io.column_roles import (
    LABEL_NAMES,
    ColumnRoles,
)
from adapted_dbn.data.io.delimited_header import TableReader, get_missing_values
from adapted_dbn.data.io.fasta import to_frame
from adapted_dbn.data.io.feature_selection import TrainingSchema, build_table, read_training_table
from adapted_dbn.data.io.formats import annotate_read_errors, is_npz, open_table, read_npz
from adapted_dbn.data.io.options import NO_LABEL, FileOptions
from adapted_dbn.data.io.whole_table import read_all_rows
from adapted_dbn.data.raw_table import (
    RawTable,
    build_raw_table,
)
from adapted_dbn.data.records import SPLIT_NAMES, Dataset
from adapted_dbn.data.splitting import from_tables
from adapted_dbn.errors import InputError


def load_files(paths: dict[str, Path], options: FileOptions, data_kind: str | None) -> Dataset:
    """Load a dataset from `paths`, which has the key "train" and optionally "valid" and "test"."""
    tables: dict[str, RawTable] = {}
    schema = None
    for split, path in paths.items():
        if split in tables:
            raise InputError(
                f"{paths['train']} already contains a {split} split; remove --{split}_file"
            )
        train_table = tables.get("train")
        if is_npz(path):
            tables |= _read_npz_tables(path, split, options, train_table)
            continue
        if is_alignment(path):
            tables[split] = _read_alignment_table(path, options, train_table)
            continue
        with (
            annotate_read_errors(path),
            open_table(path, options, train_table and train_table.feature_names) as reader,
        ):
            if train_table is None:
                tables[split], schema = read_training_table(str(path), reader, options)
            else:
                require_same_row_shape(train_table.row_shape, reader.row_shape)
                roles = _match_held_out_roles(reader, options, train_table, schema)
                categorical = [roles.features[n] for n in train_table.cells.values]
                frame = read_all_rows(reader, roles, categorical)
                cells = reader.parse_cells(
                    frame, roles.features, train_table.cells.values, infer=False
                )
                tables[split] = build_table(str(path), reader, frame, roles, cells)
    return from_tables(paths["train"].name, tables, options, data_kind)


def _read_alignment_table(
    path: Path, options: FileOptions, train_table: RawTable | None
) -> RawTable:
    training = None
    if train_table is not None:
        cells = train_table.cells
        training = make_training_sites(cells.numbers.shape[1], cells.values.values())
    alignment = read_alignment(path, options.encoding, training)
    frame = to_frame(alignment.names, alignment.sites, training)
    table = build_raw_table(str(path), frame, None, like=train_table)
    site_count = frame.shape[1]
    if max(map(len, alignment.sequences)) == site_count:
        return table
    note = f"The alignment has {site_count:,} sites. Insertions and final stops are left out."
    return table._replace(notes=(note,))


def _match_held_out_roles(
    reader: TableReader, options: FileOptions, train_table: RawTable, schema: TrainingSchema | None
) -> ColumnRoles:
    column_names = reader.column_names
    if schema and train_table.feature_names and reader.names:
        names = [
            *train_table.feature_names,
            *([train_table.label_column or ""] if train_table.labels else []),
        ]
        features = match_names(names, column_names)
        label = features.pop() if train_table.labels else None
        indices = {name: n for n, name in enumerate(column_names)}
        optional = (
            None if n is None else indices.get(schema.column_names[n])
            for n in (schema.roles.weight, schema.roles.group, schema.roles.time)
        )
        return ColumnRoles(features, label, *optional)
    if schema and len(column_names) == len(schema.column_names):
        return schema.roles
    # The only extra column allowed is the label, located as in a training file.
    has_label_name = any(name.lower() in LABEL_NAMES for name in column_names)
    label_column = options.label_column or (None if has_label_name else len(column_names))
    options = FileOptions(label_column=label_column if train_table.labels else NO_LABEL)
    return match_positions(reader, ExpectedColumns(train_table.cells.numbers.shape[1]), options)


def _read_npz_tables(
    path: Path, split: str, options: FileOptions, train_table: RawTable | None
) -> dict[str, RawTable]:
    """Read the arrays `x` and `y` as `split`, or `x_train`, `y_train` and so on by their suffix."""
    with annotate_read_errors(path):
        for flag in (
            "label_column",
            "weight_column",
            "ignore_columns",
            "group_column",
            "time_column",
        ):
            if getattr(options, flag) not in (None, "", NO_LABEL) and train_table is None:
                raise InputError(
                    f"--{flag} does not apply to an .npz, where x is the features and y the "
                    "labels; remove the flag"
                )
        arrays = read_npz(path)
        allowed_splits = SPLIT_NAMES if split == "train" else (split,)
        suffixes = {split: ""} | {
            name: f"_{name}" for name in allowed_splits if f"x_{name}" in arrays
        }
        # Arrays under other names could be labels, so only a file of x arrays is unlabelled.
        has_labels = (
            bool(train_table.labels)
            if train_table
            else any(name.partition("_")[0] != "x" for name in arrays)
        )
        keys = "xy" if has_labels and options.label_column != NO_LABEL else "x"
        if not all(key + suffix in arrays for suffix in suffixes.values() for key in keys):
            raise InputError(
                "expected the arrays x and y, or x_train and y_train and so on, or no y at all; "
                f"found {format_list(list(arrays))}"
            )
    tables: dict[str, RawTable] = {}
    for name, suffix in suffixes.items():
        tables[name] = build_raw_table(
            f"{path} (x{suffix})",
            arrays[f"x{suffix}"],
            arrays[f"y{suffix}"] if "y" in keys else None,
            categorical=options.categorical_columns,
            like=train_table or tables.get("train"),
            missing_values=get_missing_values(options),
        )
    return tables
