"""A CSR matrix as a pytree. Its rows are densified one batch at a time."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from scipy.sparse import csr_array, csr_matrix


@struct.dataclass
class SparseRows:
    starts: Array | np.ndarray  # (n_rows + 1,): offsets into `columns` and `values`.
    columns: Array | np.ndarray
    values: Array | np.ndarray
    shape: tuple[int, int] = struct.field(pytree_node=False)
    # Maximum number of stored values in a row.
    max_row_length: int = struct.field(pytree_node=False)


def to_sparse_rows(matrix: csr_array | csr_matrix) -> SparseRows:
    max_row_length = int(np.diff(matrix.indptr).max())
    return SparseRows(matrix.indptr, matrix.indices, matrix.data, matrix.shape, max_row_length)


def take_rows(x: SparseRows, indices: Array) -> Array:
    first, end = (jnp.take(x.starts, row, mode="clip")[:, None] for row in (indices, indices + 1))
    offsets = first + jnp.arange(x.max_row_length, dtype=first.dtype)[None]
    columns = jnp.where(offsets < end, jnp.take(x.columns, offsets, mode="clip"), x.shape[1])
    rows = jnp.arange(len(indices))[:, None]
    values = jnp.take(x.values, offsets, mode="clip")
    dense = jnp.zeros((len(indices), x.shape[1]), jnp.float32)
    return dense.at[rows, columns].set(values, mode="drop")
