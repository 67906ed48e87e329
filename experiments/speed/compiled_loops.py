"""PyTorch at its fastest on a GPU: a compiled step for many models, and an epoch as a CUDA graph.

The matmuls are bfloat16, and the gradients are written by hand. As in the eager loops, the models
share a rate and a batch. A step changes its parameters in place, and returns its loss.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from speed.timing import Workload, get_workload_data
from speed.torch_loops import LEARNING_RATE, WEIGHT_COST

_WARM_UP_EPOCHS = 2


def _update_weights(weights: Any, gradient: Any, rows: int) -> None:
    weights.mul_(1 - LEARNING_RATE * WEIGHT_COST).add_(gradient, alpha=LEARNING_RATE / rows)


def run_pretrain_step(weights: list[Any], biases: list[Any], x: Any, y: Any) -> Any:
    import torch

    w = weights[0].bfloat16()
    (a, b) = biases
    v = x.expand(len(w), -1, -1)
    h = (v @ w + b).sigmoid()
    v_model = ((torch.rand_like(h) < h).bfloat16() @ w.mT + a).sigmoid().bfloat16()
    h_model = (v_model @ w + b).sigmoid()
    left = torch.cat([v, v_model], 1).mT
    right = torch.cat([h, -h_model], 1).bfloat16()
    _update_weights(weights[0], left @ right, len(x))
    a.add_((v - v_model).float().mean(1, keepdim=True), alpha=LEARNING_RATE)
    b.add_((h - h_model).mean(1, keepdim=True), alpha=LEARNING_RATE)
    return (v - v_model).float().square().mean()


def run_finetune_step(weights: list[Any], biases: list[Any], x: Any, y: Any) -> Any:
    bfloat16_weights = [w.bfloat16() for w in weights]
    activations = [x.expand(len(weights[0]), -1, -1)]
    for w, bias in zip(bfloat16_weights[:-1], biases[1:], strict=False):
        activations.append((activations[-1] @ w + bias).sigmoid().bfloat16())
    log_p = (activations[-1] @ bfloat16_weights[-1] + biases[-1]).log_softmax(-1)
    error = (y - log_p.exp()).bfloat16()
    for depth in reversed(range(len(weights))):
        _update_weights(weights[depth], activations[depth].mT @ error, len(x))
        biases[depth + 1].add_(error.float().mean(1, keepdim=True), alpha=LEARNING_RATE)
        if depth:
            error = (
                error @ bfloat16_weights[depth].mT * activations[depth] * (1 - activations[depth])
            )
    return -(y * log_p).sum(-1).mean()


def make_epoch_fn(
    step: Callable[..., Any], workload: Workload, model_count: int, device: str, is_finetuning: bool
) -> Callable[[], Any]:
    """Return a function that trains one more epoch. Each layer, the input too, has a bias."""
    import torch

    widths = workload.features, *workload.widths, *[workload.classes] * is_finetuning
    shapes = itertools.pairwise(widths)
    weights = [0.05 * torch.randn(model_count, *shape, device=device) for shape in shapes]
    biases = [torch.zeros(model_count, 1, width, device=device) for width in widths]
    x, y = (torch.as_tensor(array, device=device) for array in get_workload_data(workload))
    x = x.bfloat16()
    y = torch.nn.functional.one_hot(y.long(), workload.classes).float()

    def run_epoch() -> Any:
        order = torch.rand(workload.rows, device=device).argsort()
        for rows, labels in zip(
            *(a[order].split(workload.batch_size) for a in (x, y)), strict=True
        ):
            loss = step(weights, biases, rows, labels)
        return loss

    return run_epoch


def make_graph_runner(
    workload: Workload, model_count: int, is_finetuning: bool
) -> Callable[[int], None]:
    """Return a function that runs epochs. Its first call compiles and records the CUDA graph."""
    import torch

    @functools.cache
    def record_graph() -> tuple[Any, Any]:
        torch.compiler.reset()  # Otherwise PyTorch stops recompiling after eight shapes.
        step = torch.compile(
            run_finetune_step if is_finetuning else run_pretrain_step, dynamic=False
        )
        run_epoch = make_epoch_fn(step, workload, model_count, "cuda", is_finetuning)
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_EPOCHS):
                run_epoch()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run_epoch()
        return graph, run_epoch  # The closure keeps the graph's tensors alive.

    def run_epochs(epochs: int) -> None:
        for _ in range(epochs):
            record_graph()[0].replay()
        torch.cuda.synchronize()

    return run_epochs
