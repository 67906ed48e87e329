import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.density_encoder import fit_density_encoder
from adapted_dbn.data.encoding.distribution_shift import detect_distribution_shift
from adapted_dbn.data.encoding.encoder import fit_encoder

DIGITS = load_digits().data


def get_warning(encoder, x, **keywords):
    return detect_distribution_shift(encoder, Cells(x), None, **keywords).get(None, "")


@pytest.mark.parametrize("maximum", [16, 255, 65535])
@pytest.mark.parametrize("row_count", [1, 5, 30, 500])
def test_normalized_images_are_reported(maximum, row_count):
    pixels = (DIGITS * maximum / 16).round()
    encoder = fit_encoder(Cells(pixels[:1000]))
    assert "tiny part" in get_warning(encoder, pixels[1000:][:row_count] / maximum)


def test_one_column_in_larger_units_is_named():
    train, x = np.random.default_rng(0).exponential(100, (2, 200, 3))
    assert "column(s) '2' occupy" in get_warning(fit_encoder(Cells(train)), x / [1, 1000, 1])


@pytest.mark.parametrize("value", [0, 1, 0.5, np.nan])
def test_a_blank_image_is_not_reported(value):
    assert not get_warning(fit_encoder(Cells(DIGITS)), np.full((1, 64), value))


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_rows_are_not_reported(seed):
    rng = np.random.default_rng(seed)
    is_active = rng.random((600, 1)) < 0.4
    tables = [
        DIGITS,
        load_wine().data,
        load_breast_cancer().data,
        rng.lognormal(sigma=3, size=(600, 2)),
        rng.standard_cauchy((600, 1)),
        rng.poisson(rng.lognormal(-2, 2, 50), (600, 50)),
        rng.random((600, 20)) * np.where(is_active, 100, 1),
        np.vstack([rng.random((599, 3)), np.full(3, 1e9)]),
        1.7e9 + np.arange(20_000.0)[:, None],
    ]
    for table in tables:
        encoder = fit_encoder(Cells(table))
        for row_count in (1, 2, 5, 29, 30, 100):
            for start in rng.integers(len(table) - row_count, size=10):
                assert "tiny part" not in get_warning(encoder, table[start : start + row_count])


def test_a_density_model_accepts_its_own_dark_images():
    dark = DIGITS / 1000
    encoder = fit_density_encoder(Cells(dark), 0, "images")
    assert not get_warning(encoder, dark, is_classifier=False)
