"""Read a dataset that tensorflow-datasets has prepared, without TensorFlow."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.errors import InputError
from adapted_dbn.platform.memory import require_memory

# The published names of each split, in order of preference.
_SPLIT_ALIASES = {
    "train": ("train",),
    "valid": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}
_BATCH_ROWS = 4096


def get_example_layout(builder: Any) -> tuple[str, str, tuple[int, ...]]:
    """Return the input key, the label key and the input shape. This needs no download."""
    keys = builder.info.supervised_keys
    features = builder.info.features
    is_pair = keys and len(keys) == 2 and all(isinstance(key, str) for key in keys)
    if not is_pair or not getattr(features[keys[1]], "num_classes", None):
        raise InputError(
            f"tfds:{builder.name} is not a classification set with one input and one class label; "
            f"its supervised_keys are {keys!r}"
        )
    return keys[0], keys[1], _get_input_shape(builder.name, features[keys[0]])


def _get_input_shape(name: str, feature: Any) -> tuple[int, ...]:
    if isinstance(feature.shape, dict):
        return (sum(math.prod(_get_input_shape(name, feature[key])) for key in feature.shape),)
    if None in feature.shape or np.dtype(feature.np_dtype).kind not in "biuf":
        raise InputError(
            f"tfds:{name} has inputs that are not numbers of one fixed size; "
            f"got shape {feature.shape} and dtype {np.dtype(feature.np_dtype)}"
        )
    return tuple(feature.shape)


def read_prepared_dataset(builder: Any) -> Arrays:
    input_key, label_key, shape = get_example_layout(builder)
    sizes = {split: info.num_examples for split, info in builder.info.splits.items()}
    splits = _select_splits(sizes)
    row_count = sum(sizes[split] for split in splits.values())
    require_memory(f"tfds:{builder.name}", 8 * row_count * math.prod(shape))
    arrays = {"classes": np.array(builder.info.features[label_key].names)}
    for name, split in splits.items():
        pairs = [
            (_concatenate_features(row[input_key]), row[label_key])
            for row in _read_examples(builder, split)
        ]
        if len(pairs) != sizes[split]:
            raise InputError(
                f"{builder.data_dir} is corrupt: its {split} split holds {len(pairs):,} rows "
                f"of {sizes[split]:,}. Prepare it again, or delete it"
            )
        x, y = map(np.array, zip(*pairs, strict=True))
        arrays |= {f"x_{name}": x.reshape(-1, *shape), f"y_{name}": y}
    return arrays


def _select_splits(sizes: dict[str, int]) -> dict[str, str]:
    """Map "train", "valid" and "test" to the first of their aliases that has rows."""
    matches = {name: list(filter(sizes.get, aliases)) for name, aliases in _SPLIT_ALIASES.items()}
    return {name: aliases[0] for name, aliases in matches.items() if aliases}


def _read_examples(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    # Metadata without a file format predates that option, and means TFRecord.
    if getattr(builder.info.file_format, "value", "tfrecord") == "tfrecord":
        for path in builder.info.splits[split].filepaths:
            yield from map(
                builder.info.features.deserialize_example_np, _read_tfrecords(Path(path))
            )
    else:
        source = builder.as_data_source(split)
        for start in range(0, len(source), _BATCH_ROWS):
            yield from source.__getitems__(range(start, min(start + _BATCH_ROWS, len(source))))


def _read_tfrecords(path: Path) -> Iterator[bytes]:
    """Yield the payloads of a TFRecord file.

    Each record is an 8-byte length, then the payload between two 4-byte checksums.
    """
    with path.open("rb") as file:
        while length := int.from_bytes(file.read(8), "little"):
            if len(framed := file.read(length + 8)) == length + 8:
                yield framed[4:-4]


def _concatenate_features(value: Any) -> np.ndarray:
    """Return one example's input as an array. A tabular example is a dictionary of columns."""
    if isinstance(value, dict):
        return np.concatenate(
            [np.ravel(_concatenate_features(value[key])) for key in sorted(value)]
        )
    return value
