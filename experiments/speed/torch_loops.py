"""Eager PyTorch loops, optimized for one model, or for many at once by batched matmuls.

Batched models share a rate and a batch, unlike our vmapped trials, which saves them work. Each loop
returns its last batch's loss, which also synchronizes the device.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from speed.timing import Workload, get_workload_data

LEARNING_RATE = 0.1
WEIGHT_COST = 0.0002


def iterate_batches(
    workload: Workload, epochs: int, device: str = "cpu"
) -> Iterator[tuple[Any, Any]]:
    import torch

    x, y = (torch.as_tensor(array, device=device) for array in get_workload_data(workload))
    for _ in range(epochs):
        for rows in torch.randperm(workload.rows, device=device).split(workload.batch_size):
            yield x[rows], y[rows].long()


def _select_affine_op(models: int) -> tuple[tuple[int, ...], Any]:
    """Return the leading shape of each tensor and its affine op. One model is faster unbatched."""
    import torch

    return ((models,), torch.baddbmm) if models > 1 else ((), torch.addmm)


def pretrain_rbm(
    workload: Workload, epochs: int, dtype: str = "float32", models: int = 1, device: str = "cpu"
) -> float:
    """Train by CD-1 without autograd, with fused in-place updates."""
    import torch

    (leading_shape, affine) = _select_affine_op(models)
    compute_dtype = getattr(torch, dtype)
    step = LEARNING_RATE / workload.batch_size
    weights = 0.01 * torch.randn(
        *leading_shape, workload.features, workload.widths[0], device=device
    )
    visible_bias = torch.zeros(*leading_shape, 1, workload.features, device=device)
    hidden_bias = torch.zeros(*leading_shape, 1, workload.widths[0], device=device)
    for x, _ in iterate_batches(workload, epochs, device):
        v = x.to(compute_dtype).expand(*leading_shape, -1, -1)
        w, a, b = (tensor.to(compute_dtype) for tensor in (weights, visible_bias, hidden_bias))
        h = affine(b, v, w).sigmoid_()
        # The faster Bernoulli sampler on each device.
        h_sample = (
            (torch.rand(h.shape) < h).to(compute_dtype) if device == "cpu" else torch.bernoulli(h)
        )
        v_model = affine(a, h_sample, w.mT).sigmoid_()
        h_model = affine(b, v_model, w).sigmoid_()
        left = torch.cat([v, v_model], -2).mT
        right = torch.cat([h, -h_model], -2)
        if dtype == "float32":
            affine(
                weights, left, right, beta=1 - LEARNING_RATE * WEIGHT_COST, alpha=step, out=weights
            )
        else:
            weights.mul_(1 - LEARNING_RATE * WEIGHT_COST).add_(left @ right, alpha=step)
        visible_bias.add_((v - v_model).sum(-2, keepdim=True), alpha=step)
        hidden_bias.add_((h - h_model).sum(-2, keepdim=True), alpha=step)
    return (v - v_model).square().mean().item()


def finetune_network(
    workload: Workload, epochs: int, dtype: str = "float32", models: int = 1, device: str = "cpu"
) -> float:
    import torch

    leading_shape, affine = _select_affine_op(models)
    sizes = list(itertools.pairwise((workload.features, *workload.widths, workload.classes)))
    weights = [0.05 * torch.randn(*leading_shape, *size, device=device) for size in sizes]
    biases = [torch.zeros(*leading_shape, 1, outputs, device=device) for _, outputs in sizes]
    parameters = [tensor.requires_grad_() for tensor in weights + biases]
    optimizer = torch.optim.SGD(parameters, LEARNING_RATE, weight_decay=WEIGHT_COST, fused=True)
    for x, y in iterate_batches(workload, epochs, device):
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
            preactivation = affine(biases[0], x.expand(*leading_shape, -1, -1), weights[0])
            for weight, bias in zip(weights[1:], biases[1:], strict=True):
                preactivation = affine(bias, preactivation.sigmoid(), weight)
            loss = torch.nn.functional.cross_entropy(preactivation.flatten(0, -2), y.repeat(models))
        optimizer.zero_grad()
        (models * loss).backward()
        optimizer.step()
    return loss.item()
