"""Load benchmarks, tensorflow-datasets and user files as three splits in [0, 1]."""

import importlib
from typing import TYPE_CHECKING, Any

from adapted_dbn.data.datasets.benchmarks import BENCHMARKS
from adapted_dbn.data.encoding.encoder import Encoder
from adapted_dbn.data.encoding.scaler import Scaler, fit_scaler, scale, unscale
from adapted_dbn.data.loading import development_split, load_dataset
from adapted_dbn.data.records import Dataset, Split
from adapted_dbn.data.sequences import sequence_weights

if TYPE_CHECKING:
    from adapted_dbn.data.io.fasta import read_fasta, write_fasta
    from adapted_dbn.data.io.inference_files import read_features
    from adapted_dbn.data.splitting import from_arrays

__all__ = [
    "BENCHMARKS",
    "Dataset",
    "Encoder",
    "Scaler",
    "Split",
    "development_split",
    "fit_scaler",
    "from_arrays",
    "load_dataset",
    "read_fasta",
    "read_features",
    "scale",
    "sequence_weights",
    "unscale",
    "write_fasta",
]


def __getattr__(name: str) -> Any:
    """Import the names that need pandas lazily, so that loading a benchmark skips that import."""
    modules = {"from_arrays": "splitting", "read_features": "io.inference_files"}
    modules |= {"read_fasta": "io.fasta", "write_fasta": "io.fasta"}
    if name not in modules:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{modules[name]}"), name)
