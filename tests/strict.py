import jax
import pytest


@pytest.fixture(autouse=True)
def strict_promotion():
    """Make implicit dtype or rank promotion in the pure functions an error."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield
