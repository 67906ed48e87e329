"""Generate the rectangles benchmark of Larochelle et al. (2007): wide against tall outlines."""

import numpy as np

from adapted_dbn.data.records import Split

SIDE = 28
_LENGTHS = range(4, SIDE + 1)
_SIZES = np.array([(h, w) for h in _LENGTHS for w in _LENGTHS if abs(h - w) >= 3])


def generate_rectangles(seed: int, row_count: int) -> Split:
    """Generate one-pixel outlines, uniform in size and then in position. Label 1 is tall."""
    # NumPy freezes RandomState's streams, so these rows are the same on every machine.
    rng = np.random.RandomState(seed)
    sizes = _SIZES[rng.randint(len(_SIZES), size=row_count, dtype=np.int32)]
    corners = rng.randint(SIDE - sizes + 1, dtype=np.int32)
    outlines = _make_rectangle_masks(corners, sizes) ^ _make_rectangle_masks(corners + 1, sizes - 2)
    is_tall = sizes[:, 0] > sizes[:, 1]
    return Split(outlines.reshape(row_count, -1).astype(np.float32), is_tall.astype(np.int32))


def _make_rectangle_masks(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    pixel = np.arange(SIDE)
    inside = (pixel >= corners[..., None]) & (pixel < (corners + sizes)[..., None])
    return inside[:, 0, :, None] & inside[:, 1, None, :]
