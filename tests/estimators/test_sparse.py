import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from adapted_dbn import RBM, DBNClassifier
from adapted_dbn.data.sparse import compute_range_rows
from adapted_dbn.training.sparse import take_rows, to_sparse_rows

FAST_SETTINGS = {"hidden": 8, "pretrain_epochs": 1, "finetune_epochs": 3, "random_state": 0}


def make_word_counts(row_count, column_count, density, seed=0):
    """Return a sparse matrix of word counts and labels. The first column equals the label."""
    rng = np.random.default_rng(seed)
    x = scipy.sparse.random_array(
        (row_count, column_count - 1), density=density, rng=rng, dtype="f"
    )
    x.data = np.ceil(3 * x.data)
    y = np.arange(row_count) % 2
    return scipy.sparse.hstack([scipy.sparse.csr_array(np.float32(y[:, None])), x], "csr"), y


@pytest.mark.parametrize("seed", range(3))
def test_sparse_batches_and_column_ranges_match_dense(seed):
    x, _ = make_word_counts(30, 12, 0.1, seed)
    dense = x.toarray()
    indices = np.random.default_rng(seed).integers(30, size=40, dtype=np.int32)
    np.testing.assert_array_equal(take_rows(to_sparse_rows(x), indices), dense[indices])
    low, middle, high = compute_range_rows(x)
    np.testing.assert_array_equal([low, high], [dense.min(0), dense.max(0)])
    assert ((low < middle) & (middle < high)).tolist() == [
        len(set(column)) > 2 for column in dense.T
    ]


@pytest.mark.slow
def test_sparse_and_dense_input_give_equivalent_models():
    x, y = make_word_counts(60, 300, 0.05)
    settings = FAST_SETTINGS | {"batch_size": 8, "finetune_lr": 0.05}
    sparse_model = DBNClassifier(**settings).fit(x, y)
    dense_model = DBNClassifier(**settings, bins=0, linear_inputs=False).fit(x.toarray(), y)
    np.testing.assert_allclose(sparse_model.loss_curve_, dense_model.loss_curve_, rtol=1e-4)
    np.testing.assert_allclose(
        sparse_model.transform(x), dense_model.transform(x.toarray()), atol=1e-4
    )
    sparse_model = RBM(8, 2, random_state=0).fit(x)
    dense_model = RBM(8, 2, random_state=0, bins=0).fit(x.toarray())
    np.testing.assert_allclose(
        sparse_model.free_energy(x), dense_model.free_energy(x.toarray()), rtol=1e-4
    )


@pytest.mark.slow
def test_fit_and_predict_do_not_densify_the_whole_matrix():
    x, y = make_word_counts(4000, 10_000, 0.001)
    tracemalloc.start()
    model = DBNClassifier(**FAST_SETTINGS | {"finetune_epochs": 1}, validation_fraction=0).fit(x, y)
    model.predict(x)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * x.shape[0] * x.shape[1] / 2
