"""The columns of the store's three tables. The first column of each is its key."""

import pyarrow as pa

from adapted_dbn.settings import HYPERPARAMETERS

STORE_FORMAT = 1
FORMAT_KEY = b"adapted_dbn_format"
EXTERNAL_SEARCH = "external"
"""The `search` of a contest of `run_trials`. Its non-final selections are batches, not rungs."""

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_STRING = pa.string()
_INT64 = pa.int64()
_FLOAT64 = pa.float64()
_DATASET_COLUMNS = {"dataset": _STRING, "source": _STRING, "fingerprint": _STRING}

CURVES = (
    *("reconstruction_curve", "train_loss_curve", "valid_error_curve"),
    *("checkpoint_epochs", "train_nll_curve", "valid_nll_curve", "valid_nll_reverse_curve"),
)


def make_nll_columns(split: str) -> dict[str, pa.DataType]:
    """Return the NLL columns of `split`: the worse AIS estimate, then both with their errors."""
    suffixes = ("", "_forward", "_reverse", "_forward_error", "_reverse_error")
    return {f"{split}_nll{suffix}": _FLOAT64 for suffix in suffixes} | {
        f"{split}_nll_steps": _INT64
    }


_COLUMNS = {
    "trials": {
        "trial": _STRING,
        **_DATASET_COLUMNS,
        "method": _STRING,
        **{name: _TYPES[declared.value_type] for name, declared in HYPERPARAMETERS.items()},
        "status": _STRING,
        "valid_error": _FLOAT64,
        "valid_loss": _FLOAT64,
        "valid_score": _FLOAT64,
        "valid_tie_break": _FLOAT64,
        **make_nll_columns("valid"),
        "kept_epoch": _INT64,
        **dict.fromkeys(CURVES, pa.list_(pa.float32())),
        "parameters": _INT64,
        "pretrain_seconds": _FLOAT64,
        "finetune_seconds": _FLOAT64,
        "code": _STRING,
        "code_settings": _STRING,
        "plugins": _STRING,
        "scopes": _STRING,
        "device": _STRING,
        "versions": _STRING,
    },
    "selections": {
        "selection": _STRING,
        **_DATASET_COLUMNS,
        "grid": _STRING,
        "contest": _STRING,
        "contest_id": _STRING,
        "position": _INT64,
        "axes": _STRING,
        "search": _STRING,
        "refit": pa.bool_(),
        "seed": _INT64,
        "rung": _INT64,
        "final": pa.bool_(),
        "rule": _STRING,
        "candidates": pa.list_(_STRING),
        "winners": pa.list_(_STRING),
    },
    "evaluations": {
        "evaluation": _STRING,
        "trial": _STRING,
        "refit": pa.bool_(),
        "average_of": _STRING,
        "average_valid_score": _FLOAT64,
        "test_error": _FLOAT64,
        "test_log_loss": _FLOAT64,
        "test_score": _FLOAT64,
        **make_nll_columns("test"),
        "at_chance": pa.list_(_STRING),
        "test_details": _STRING,
        "test_rows": _INT64,
        "mistakes": pa.binary(),
        "model": _STRING,
    },
}

SCHEMAS = {
    table: pa.schema({**columns, "created": _FLOAT64}, metadata={FORMAT_KEY: str(STORE_FORMAT)})
    for table, columns in _COLUMNS.items()
}
