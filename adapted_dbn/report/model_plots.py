"""Figures of saved models, keyed by title. They need the store's model files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adapted_dbn.data.bins import Bins, decode_bins
from adapted_dbn.errors import InputError
from adapted_dbn.report.plots import create_panels
from adapted_dbn.serialization.model_file import SavedModel

_MAX_CLASSES = 12
_IMAGES_PER_CLASS = 8


def tile_images(images: np.ndarray, shape: list[int]) -> np.ndarray:
    """Tile `images` (rows, columns, pixels) into one image, with a NaN border around each."""
    tiles = images.reshape(*images.shape[:2], *shape)
    tiles = np.pad(tiles, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    return np.hstack(list(np.hstack(list(tiles))))


def _plot_image_grids(
    images_by_title: Mapping[str, tuple[SavedModel, np.ndarray]], label: str, **style: Any
) -> Figure | None:
    if not images_by_title:
        return None
    row_count = max(len(images) for _, images in images_by_title.values())
    figure, all_axes = create_panels(list(images_by_title), (4.2, 0.5 + 0.45 * row_count))
    for axes, (model, images) in zip(all_axes, images_by_title.values(), strict=True):
        tiled = tile_images(images, model.image_shape or [])
        axes.imshow(tiled, **style)
        centres = (np.arange(len(images)) + 0.5) * len(tiled) / len(images)
        axes.set_yticks(centres, map(str, model.classes[: len(images)]))
        axes.set(xticks=[], ylabel=label, frame_on=False)
    return figure


def _convert_to_pixels(model: SavedModel, levels: np.ndarray) -> np.ndarray:
    return decode_bins(Bins(**model.bins), levels) if model.bins else levels


def plot_filters(models: Mapping[str, SavedModel]) -> Figure | None:
    def select_largest_filters(model: SavedModel) -> np.ndarray:
        # A binned pixel's weight is the sum of its bins' weights.
        weights = _convert_to_pixels(model, model.rbms[0]["weights"] / model.bins.get("width", 1))
        blocks = np.array_split(weights, len(model.classes))[:_MAX_CLASSES]
        count = min(_IMAGES_PER_CLASS, len(blocks[-1]))
        selected = np.stack([b[np.argsort(-np.linalg.norm(b, axis=1))[:count]] for b in blocks])
        return selected / abs(selected).max(-1, keepdims=True)

    images_by_title = {
        title: (model, select_largest_filters(model))
        for title, model in models.items()
        if model.image_shape and len(model.rbms[0]["weights"]) >= len(model.classes)
    }
    return _plot_image_grids(images_by_title, "block of class", cmap="RdBu_r", vmin=-1, vmax=1)


def plot_activations(models: Mapping[str, SavedModel]) -> Figure | None:
    if not models:
        return None
    figure, all_axes = create_panels(list(models), (4.6, 2.6))
    for axes, model in zip(all_axes, models.values(), strict=True):
        means = model.extras["class_activations"]
        image = axes.imshow(means, aspect="auto", interpolation="nearest", vmin=0, vmax=1)
        if len(means) <= _MAX_CLASSES:
            axes.set_yticks(range(len(means)), map(str, model.classes))
        axes.set(xlabel="hidden unit", ylabel="class")
    figure.colorbar(image, ax=all_axes, label="mean activation")
    return figure


def plot_class_samples(models: Mapping[str, SavedModel]) -> Figure | None:
    samples = {title: (m, _sample_class_images(m)) for title, m in models.items() if m.image_shape}
    images_by_title = {
        title: (m, images) for title, (m, images) in samples.items() if images is not None
    }
    return _plot_image_grids(images_by_title, "class asked for", cmap="gray", vmin=0, vmax=1)


def _sample_class_images(model: SavedModel) -> np.ndarray | None:
    import jax  # Lazy: a report without models does not need JAX.

    from adapted_dbn.inference.prediction import get_class_codes, load_rbms
    from adapted_dbn.models.sampling import sample_means

    if (by_class := get_class_codes(model)) is None or (by_class == by_class[0]).all():
        return None
    try:
        rbms = load_rbms(model)
    except InputError:  # The model needs a user-defined function, which the store does not hold.
        return None
    labels = np.arange(min(len(model.classes), _MAX_CLASSES)).repeat(_IMAGES_PER_CLASS)
    codes = by_class[labels]
    means = sample_means(jax.random.key(0), rbms, len(labels), 200, codes, model.settings["p"])
    return _convert_to_pixels(model, np.asarray(means)).reshape(
        len(labels) // _IMAGES_PER_CLASS, _IMAGES_PER_CLASS, -1
    )
