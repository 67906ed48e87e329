import jax
import jax.numpy as jnp
import numpy as np
import pytest

from adapted_dbn.models.matmul import apply_linear


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
@pytest.mark.parametrize("row_count", [1, 7])
def test_linear_and_its_gradients_match_numpy(precision, tolerance, row_count):
    x, w, y = (
        np.random.default_rng(0).normal(size=s) for s in ((row_count, 5), (3, 5), (row_count, 3))
    )
    value, vjp_fn = jax.vjp(lambda *a: apply_linear(*a, precision), *map(jnp.float32, (x, w)))
    assert value.dtype == np.float32
    for actual, expected in zip(
        (value, *vjp_fn(jnp.float32(y))), (x @ w.T, y @ w, y.T @ x), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_bfloat16_operands_round_to_nearest_and_preserve_nan_and_infinity():
    # The NaNs that arithmetic gives on CPUs and GPUs, with either sign.
    nans = np.uint32([0x7FC00000, 0xFFC00000, 0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    x = np.r_[np.float32([*np.random.default_rng(0).normal(size=500), np.inf]), nans]
    rounded = apply_linear(x[:, None], jnp.ones((1, 1)), "bfloat16")[:, 0]
    np.testing.assert_array_equal(rounded, np.r_[x[:-4].astype(jnp.bfloat16).astype("f"), nans])
