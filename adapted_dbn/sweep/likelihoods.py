"""Test likelihood and sample statistics of a density model."""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from adapted_dbn.data import Split
from adapted_dbn.data.encoding.encoder import encode_cells
from adapted_dbn.engine.likelihood_scoring import LikelihoodScorer, WeightedRows
from adapted_dbn.inference.likelihood import REPORTING_BUDGET
from adapted_dbn.inference.prediction import get_data_mean, load_rbms
from adapted_dbn.inference.sampling import sample_means, sample_visible_units
from adapted_dbn.inference.scoring import compute_row_energies
from adapted_dbn.results.moments import compare_marginals, compare_moments
from adapted_dbn.results.store import Row
from adapted_dbn.serialization.encoders import load_encoder
from adapted_dbn.serialization.keys import ESTIMATE_KEYS, to_stored_dict
from adapted_dbn.serialization.model_file import SavedModel
from adapted_dbn.sweep.density import DensityTask, make_nll_columns

_MAX_SAMPLE_COUNT = 4096
_GIBBS_STEPS = 1000
_MAX_SAMPLING_COST = 4e8  # Samples times weights. Limits sampling to a few seconds.
_IMAGE_COUNT = 24


def evaluate_density(task: DensityTask, test: Split, model: SavedModel) -> tuple[Row, SavedModel]:
    """Return the test columns, and the model with log Z estimated without the test rows."""
    rbm = load_rbms(model)[0]
    train_rows, valid_rows = task.scored_rows
    test_rows = WeightedRows(test.cells, test.weight)
    scorer = LikelihoodScorer(load_encoder(model), get_data_mean(model))
    log_z = scorer.compute_log_z(rbm, valid_rows, REPORTING_BUDGET)
    model = dataclasses.replace(
        model, details=model.details | {"log_z": to_stored_dict(log_z, ESTIMATE_KEYS)}
    )
    energies = compute_row_energies(model, test.cells, scorer.encoder)
    nll = log_z.add_offset(float(np.average(energies.astype(float), weights=test.weight)))
    details = {"independent_nll": scorer.compute_independent_nll(rbm, test_rows)}
    details |= _compare_samples(train_rows.subsample_rows(20_000), scorer, model)
    row = {"test_score": nll.worse, "test_rows": len(test.y), "test_details": json.dumps(details)}
    return row | make_nll_columns("test", nll), model


def _compare_samples(
    train: WeightedRows, scorer: LikelihoodScorer, model: SavedModel
) -> dict[str, Any]:
    """Compare new samples with the `train` rows, which the report cannot read later."""
    weights = load_rbms(model)[0].weights
    sample_count = int(
        np.clip(_MAX_SAMPLING_COST / weights.size // 1024 * 1024, 256, _MAX_SAMPLE_COUNT)
    )
    samples = sample_visible_units(model, sample_means(model, sample_count, _GIBBS_STEPS, 0), 0)
    assert scorer.encoder is not None
    rows = encode_cells(scorer.encoder, train.cells)
    details = compare_moments(rows, train.weight, samples, scorer.encoder)
    if scorer.encoder.only_scales:
        details["shape"] = model.image_shape or _infer_image_shape(rows.shape[1])
    if model.data_kind != "images" or not scorer.encoder.only_scales:
        # The rows of a table may be personal, so the store keeps only their statistics.
        columns = compare_marginals(
            rows, train.weight, samples, scorer.encoder, model.feature_names
        )
        return details | {"columns": columns}
    images = [np.resize(array, (_IMAGE_COUNT, array.shape[1])) for array in (rows, samples)]
    pixels = 255 * np.nan_to_num(images).clip(0, 1)
    return details | {"pictures": pixels.astype(np.uint8).tobytes().hex()}


def _infer_image_shape(width: int) -> list[int]:
    """Return a square shape if `width` is a square of at least 64, else [1, width]."""
    side = math.isqrt(width)
    return [side, side] if side >= 8 and side**2 == width else [1, width]
