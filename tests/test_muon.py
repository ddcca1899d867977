import torch

from msaf_camhsa.training.muon import Muon


def test_muon_matches_torch_optim_muon():
    generator = torch.Generator().manual_seed(0)
    initial = [torch.randn(shape, generator=generator) for shape in [(32, 96), (32, 96), (64, 40), (48, 48)]]
    actual = [matrix.clone().requires_grad_() for matrix in initial]
    expected = [matrix.clone().requires_grad_() for matrix in initial]
    oracle = torch.optim.Muon(expected, weight_decay=0.3, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimisers = [Muon(actual, 0.3), oracle]
    for step in range(6):
        for index, matrix in enumerate(initial):
            gradient = None if index == step else torch.randn(matrix.shape, generator=generator)
            actual[index].grad = expected[index].grad = gradient
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = 0.05
            optimiser.step()
    for initial_matrix, actual_matrix, expected_matrix in zip(initial, actual, expected, strict=True):
        assert (actual_matrix - expected_matrix).norm() < 0.02 * (expected_matrix - initial_matrix).norm()
