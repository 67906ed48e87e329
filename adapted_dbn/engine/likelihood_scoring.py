"""Scoring of an unlabelled model by the likelihood of validation rows."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from adapted_dbn.data.cells import Cells
from adapted_dbn.data.encoding.encoder import Encoder, contains_nan, encode_cells
from adapted_dbn.engine.loop import StageOutput
from adapted_dbn.engine.stages import Trial
from adapted_dbn.inference import likelihood
from adapted_dbn.inference.likelihood import SELECTION_BUDGET, AISBudget, BidirectionalEstimate
from adapted_dbn.inference.sampling import compute_chain_means
from adapted_dbn.models.annealing import compute_base_log_z, independent_units
from adapted_dbn.models.rbm import RBMParams
from adapted_dbn.platform.jit_cache import run_compiled_function
from adapted_dbn.training.updates import compute_checkpoint_epochs

_CURVE_ROWS = 2000
_CURVE_ROWS_WITH_MISSING = 192


class WeightedRows(NamedTuple):
    """Rows to score, with optional weights."""

    cells: Cells
    weight: np.ndarray | None = None

    def subsample_rows(self, max_rows: int | None = None) -> "WeightedRows":
        """Draw `max_rows` rows with a fixed seed, plus the row of the largest weight.

        The default is the sample size for one point of a likelihood curve.
        """
        max_rows = max_rows or (
            _CURVE_ROWS_WITH_MISSING if contains_nan(self.cells.numbers) else _CURVE_ROWS
        )
        rows = np.random.RandomState(0).permutation(self.cells.count)[:max_rows]
        if self.weight is not None:
            rows = np.union1d(rows, self.weight.argmax())
        return WeightedRows(
            self.cells.select_rows(rows), None if self.weight is None else self.weight[rows]
        )


class LikelihoodResult(NamedTuple):
    """Negative log-likelihoods of a trial, in nats per row."""

    valid_nll: BidirectionalEstimate
    kept_epoch: int
    epochs: list[int]  # The epoch of each checkpoint.
    valid_curve: list[BidirectionalEstimate]
    train_curve: list[float]  # With log Z from forward AIS.

    @property
    def score(self) -> tuple[float, float]:
        return self.valid_nll.worse, self.valid_nll.forward


class LikelihoodScorer(NamedTuple):
    """Computes likelihoods from the encoder and the mean of the training rows."""

    encoder: Encoder | None
    mean: np.ndarray  # Shape (visible units,).
    chains: np.ndarray | None = None  # The hidden states of training's persistent chains.

    def compute_log_z(
        self, rbm: RBMParams, valid: WeightedRows, budget: AISBudget
    ) -> BidirectionalEstimate:
        return likelihood.compute_log_z(rbm, self.mean, self._encode_sample(valid), budget)

    def compute_independent_nll(self, rbm: RBMParams, rows: WeightedRows) -> float:
        """Compute the NLL of `rows` under independent units of the same types as `rbm`'s."""
        independent = run_compiled_function(independent_units, rbm, self.mean)
        return self.compute_mean_energy(independent, rows) + float(
            run_compiled_function(compute_base_log_z, independent)
        )

    def score_checkpoints(
        self, output: StageOutput, train: WeightedRows, valid: WeightedRows
    ) -> LikelihoodResult | None:
        """Select a checkpoint and estimate its validation NLL, or return None if not finite."""
        rbms = get_checkpoint_rbms(output)
        last_epoch = max(rbms)
        log_z = self.compute_log_z(rbms[last_epoch], valid, SELECTION_BUDGET)
        nlls = {last_epoch: log_z.add_offset(self.compute_mean_energy(rbms[last_epoch], valid))}
        curve_log_zs = [log_z]
        curve = [nlls[last_epoch]]
        if len(rbms) > 1:
            sample = self._encode_sample(valid)
            curve_log_zs = likelihood.estimate_log_z_curve(list(rbms.values()), self.mean, sample)
            curve = self._compute_curve(rbms.values(), curve_log_zs, valid)
        if not np.isfinite(curve).all():
            return None
        train_curve = [
            point.forward for point in self._compute_curve(rbms.values(), curve_log_zs, train)
        ]
        # The curve is rough, so its best checkpoint must also beat the last one at the full budget.
        if (epoch := list(rbms)[np.argmin([point.worse for point in curve])]) != last_epoch:
            log_z = self.compute_log_z(rbms[epoch], valid, SELECTION_BUDGET)
            nlls[epoch] = log_z.add_offset(self.compute_mean_energy(rbms[epoch], valid))
        if not np.isfinite(list(nlls.values())).all():
            return None
        best_epoch = min(nlls, key=lambda epoch: nlls[epoch].worse)
        return LikelihoodResult(nlls[best_epoch], best_epoch, list(rbms), curve, train_curve)

    def _compute_curve(
        self, rbms: Iterable[RBMParams], log_zs: Iterable[BidirectionalEstimate], rows: WeightedRows
    ) -> list[BidirectionalEstimate]:
        """Compute the NLL of a sample of `rows` under each of `rbms`."""
        sample = rows.subsample_rows()
        return [
            log_z.add_offset(self.compute_mean_energy(rbm, sample))
            for rbm, log_z in zip(rbms, log_zs, strict=True)
        ]

    def compute_mean_energy(self, rbm: RBMParams, rows: WeightedRows) -> float:
        """Compute the weighted mean free energy of `rows`: their NLL minus log Z."""

        def load_guess() -> np.ndarray:
            return self.mean if self.chains is None else compute_chain_means(rbm, self.chains)

        energies = likelihood.compute_free_energies(rbm, load_guess, rows.cells, self.encoder)
        return float(np.average(energies, weights=rows.weight))

    def _encode_sample(self, rows: WeightedRows) -> np.ndarray:
        cells = rows.subsample_rows().cells
        return encode_cells(self.encoder, cells) if self.encoder else cells.numbers


def set_refit_epochs(trial: Trial, kept_epoch: int) -> Trial:
    """Return `trial` with `pretrain_epochs` set for a refit that matches `kept_epoch`.

    At a high learning rate the probabilities of distant modes oscillate, so an interim checkpoint
    is reliable only after validation. With a decaying schedule, the refit therefore has about the
    same cumulative learning rate and ends at a rate of zero.
    """
    settings = trial.settings
    if settings.pretrain_schedule == "constant":
        return trial.replace(pretrain_epochs=kept_epoch)
    return trial.replace(pretrain_epochs=min(2 * kept_epoch, settings.pretrain_epochs))


def get_checkpoint_rbms(output: StageOutput) -> dict[int, RBMParams]:
    """Return the first RBM's parameters at each checkpoint, keyed by epoch."""
    state = output.checkpoints[0].state
    stage = output.stage.chain[0]
    if state.checkpoints is None:
        return {stage.epochs: state.kept}
    epochs, indices = np.unique(compute_checkpoint_epochs(stage.settings), return_index=True)
    return {
        int(epoch): jax.tree.map(lambda stacked, n=index: stacked[n], state.checkpoints)
        for epoch, index in zip(epochs, indices, strict=True)
    }
