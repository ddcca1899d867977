"""The Muon optimiser (Jordan et al. 2024), scaled to the update size of AdamW (Liu et al. 2025).

`torch.optim.Muon` orthogonalises one matrix at a time and always uses bfloat16, which most CPUs emulate very slowly.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5


def _orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of batch × rows × columns `matrices` close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = linear * matrices + (cubic * gram + quintic * gram @ gram) @ matrices
    return matrices


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum with decoupled weight decay. Matrices of one shape are updated as a batch."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        updates_by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum_buffer"].lerp_(matrix.grad, 1 - _MOMENTUM)
            updates_by_shape[matrix.shape].append((matrix, matrix.grad.lerp(momentum, _MOMENTUM)))
        for shape, pairs in updates_by_shape.items():
            matrices, updates = zip(*pairs, strict=True)
            for matrix, update in zip(matrices, _orthogonalise_matrices(torch.stack(updates)), strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=0.2 * max(shape) ** 0.5 * group["lr"])
