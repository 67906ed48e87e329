"""Converts raw labels to classes and class indices."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from adapted_dbn.data.cells import format_list
from adapted_dbn.data.io.options import Names, to_strings
from adapted_dbn.data.records import NO_CLASS
from adapted_dbn.data.value_parsing import is_numeric_missing_marker, parse_number, to_text
from adapted_dbn.errors import InputError

_MAX_FRACTIONAL_CLASSES = 20  # accepts half-star ratings, rejects measurements
_DEFAULT_MARKER = Decimal(-1)  # means no label among text labels, as in scikit-learn
_LABEL_HINT = "check --label_column"
# A leading zero marks a code, such as 001. After a comma, three digits could be thousands.
_NUMERAL = re.compile(
    r"[-+]?(0|[1-9]\d*)((\.\d*)?(e[-+]?\d\d?)?|,\d\d?)?", re.IGNORECASE | re.ASCII
)


class Labels(NamedTuple):
    codes: np.ndarray  # each row's index in `texts`
    texts: tuple[str, ...]  # the raw labels; "" for an empty cell


def to_labels(column: np.ndarray | pd.Series) -> Labels:
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError("each label must be one number or string, not a container") from error
    return Labels(codes % (len(values) + 1), (*map(_format_label, values.tolist()), ""))


def decode_one_hot(y: ArrayLike) -> ArrayLike:
    """Return the column name or index of each row's 1 if `y` is one-hot, and otherwise `y`."""
    array = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if array.ndim != 2 or array.shape[1] < 2 or pd.isna(array).any():
        return y
    is_one = array == 1
    if not (is_one | (array == 0)).all() or (is_one.sum(1) != 1).any():
        return y
    indices = is_one.argmax(1)
    return y.columns.to_numpy()[indices] if isinstance(y, pd.DataFrame) else indices


def _format_label(label: object) -> str:
    return str(int(label)) if isinstance(label, float) and label.is_integer() else to_text(label)


def _canonicalize_label(label: str) -> Decimal | str:
    """Return a key that is equal for equivalent labels, such as 1 and 1.0, or True and TRUE."""
    if _NUMERAL.fullmatch(label):
        return Decimal(label.replace(",", "."))
    if label.lower() in ("true", "false"):
        return label.lower()
    return unicodedata.normalize("NFC", label)


def _resolve_markers(labels: Iterable[str], unlabelled: Names) -> set[Decimal | str]:
    """Return the canonical labels that mean no label. The default is -1, if `labels` are text."""
    if unlabelled is not None:
        return {"", *map(_canonicalize_label, to_strings(unlabelled))}
    others = {label for label in labels if _canonicalize_label(label) not in ("", _DEFAULT_MARKER)}
    has_numbers = any(isinstance(parse_number(s.replace(",", ".")), float) for s in others)
    return {""} if has_numbers or len(others) < 2 else {"", _DEFAULT_MARKER}


def find_unlabelled_rows(
    y: np.ndarray, marker: object, classes: np.ndarray | None = None
) -> np.ndarray:
    """Return whether each label of `y` is `marker`, as a number or as text.

    Without a `marker`, it is -1 among text `classes`, which default to the labels of `y`.
    """
    if marker is None and y.dtype.kind not in "OSUT" and classes is None:
        return np.zeros(len(y), bool)
    labels = to_labels(y)
    texts = labels.texts if classes is None else to_labels(classes).texts
    markers = _resolve_markers(texts, None if marker is None else [_format_label(marker)]) - {""}
    if marker is None and classes is not None:
        markers -= set(map(_canonicalize_label, texts))
    is_marker = np.array([_canonicalize_label(label) in markers for label in labels.texts])
    is_unlabelled = is_marker[labels.codes]
    return is_unlabelled if marker is None else is_unlabelled | (y == marker)


def find_classes(labels: Labels, unlabelled: Names, source: str) -> tuple[str, ...]:
    """Return the distinct labels, in numeric order if all are numbers, else in code-point order."""
    skipped = _resolve_markers(labels.texts, unlabelled)
    raw_labels = {label for label in labels.texts if _canonicalize_label(label) not in skipped}
    classes = sorted(_merge_equivalent_labels(raw_labels))
    if unlabelled is None:
        _require_no_missing_marker(classes, source)
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no value in any row"
        raise InputError(f"{source} has {found}; {_LABEL_HINT}")
    numbers = {label: parse_number(label.replace(",", ".")) for label in classes}
    if None in numbers.values():
        return tuple(classes)
    row_count = np.count_nonzero(np.isin(labels.texts, list(raw_labels))[labels.codes])
    has_fractions = any((number or 0) % 1 for number in numbers.values())
    if len(classes) > max(2, row_count / 2) or (
        has_fractions and len(classes) > _MAX_FRACTIONAL_CLASSES
    ):
        raise InputError(
            f"{source} looks continuous, with {len(classes):,} distinct numbers in "
            f"{row_count:,} rows, but a label must be a class; {_LABEL_HINT}"
        )
    return tuple(sorted(classes, key=lambda label: numbers[label] or 0))


def _merge_equivalent_labels(raw_labels: set[str]) -> list[str]:
    """Return one label per class. If any labels are merged, integers lose their decimal point."""
    longest_first = sorted(raw_labels, key=lambda label: (len(label), label), reverse=True)
    shortest = {_canonicalize_label(label): label for label in longest_first}
    if len(shortest) == len(raw_labels):
        return longest_first
    return [
        str(int(key)) if isinstance(key, Decimal) and key == int(key) else label
        for key, label in shortest.items()
    ]


def find_class_values(y: ArrayLike, classes: Sequence[str]) -> np.ndarray | None:
    """Return `classes` as the values that `y` holds, or None if those have several types."""
    distinct = pd.unique(pd.Series(np.ravel(np.asarray(y, object))).dropna())
    values = [value.item() if isinstance(value, np.generic) else value for value in distinct]
    values_by_key = {_canonicalize_label(_format_label(value)): value for value in values}
    class_values = [values_by_key[_canonicalize_label(label)] for label in classes]
    types = set(map(type, class_values))
    return np.array(class_values) if types in ({bool}, {int}, {float}, {str}) else None


def find_missing_markers(classes: Sequence[str]) -> list[str]:
    """Return the `classes` that could mark a missing label.

    Among text labels, "none" is a class, and so is "-" if "+" is one.
    """
    markers = [label for label in classes if is_numeric_missing_marker(label)]
    others = [label for label in classes if label not in markers]
    if all(parse_number(label.replace(",", ".")) is not None for label in others):
        return markers
    valid_classes = ("none", "-") if "+" in others else ("none",)
    return [label for label in markers if label not in valid_classes]


def _require_no_missing_marker(classes: Sequence[str], source: str) -> None:
    if markers := find_missing_markers(classes):
        raise InputError(
            f"{source} has {format_list(markers)}, which could be a class or a missing label; pass "
            f"--unlabelled='{','.join(markers)}' for a missing label, or --unlabelled='' for a "
            "class"
        )


def to_class_indices(
    labels: Labels, classes: Sequence[str], unlabelled: Names, source: str
) -> np.ndarray:
    """Return each row's index in `classes`, or `NO_CLASS` for an unlabelled row."""
    class_indices = {_canonicalize_label(label): index for index, label in enumerate(classes)}
    class_indices |= dict.fromkeys(_resolve_markers(classes, unlabelled), NO_CLASS)
    if unknown := sorted(
        {label for label in labels.texts if _canonicalize_label(label) not in class_indices}
    ):
        raise InputError(
            f"{source} has {format_list(unknown)}, which no training row has; the training "
            f"classes are {format_list(classes)}, and --unlabelled lists the values that mark a "
            "missing label"
        )
    return np.array(
        [class_indices[_canonicalize_label(label)] for label in labels.texts], np.int32
    )[labels.codes]
