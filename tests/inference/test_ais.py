import jax
import pytest

from adapted_dbn import RBM, load_dataset
from adapted_dbn.models.likelihood import annealed_log_partition, log_partition


@pytest.mark.slow
def test_ais_is_within_a_tenth_of_a_nat_for_a_trained_784_by_20_rbm():
    x = load_dataset("rectangles").train.x
    cd_settings = {"negative_phase": "cd", "pretrain_schedule": "constant", "averaging": 0}
    (rbm,) = RBM(20, 20, 20, 0.05, 0, weight_cost=0.0002, **cd_settings).fit(x).rbms_
    # Unlike most tests, this one runs long enough to amortize XLA's optimisation passes.
    options = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
    anneal = jax.jit(annealed_log_partition, static_argnums=(3, 4), compiler_options=options)
    estimate = anneal(jax.random.key(0), rbm, x.mean(0), 1000, 1500)
    assert abs(rbm.weights).max() > 1
    assert abs(estimate.value - log_partition(rbm)) < 0.1
