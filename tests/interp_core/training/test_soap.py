import numpy as np
import pytest
import torch
from torch import nn

from interp_core.training.soap import Soap

LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1


def run_naive_soap(weight, gradients, *, preconditions_columns):
    """Adam on vec(W), in the Kronecker product of the row and column eigenbases."""
    row_count, column_count = weight.shape
    row_covariance, column_covariance = np.zeros((row_count,) * 2), np.zeros((column_count,) * 2)
    first_moment, second_moment = np.zeros(weight.size), np.zeros(weight.size)
    for step, loss_gradient in enumerate(gradients, 1):
        gradient = loss_gradient + WEIGHT_DECAY * weight
        row_covariance = 0.99 * row_covariance + gradient @ gradient.T
        column_covariance = 0.99 * column_covariance + gradient.T @ gradient
        if step in (1, 5, 15, 41):
            column_basis = (
                np.linalg.eigh(column_covariance)[1]
                if preconditions_columns
                else np.eye(column_count)
            )
            basis = np.kron(np.linalg.eigh(row_covariance)[1], column_basis)
        first_moment = 0.9 * first_moment + 0.1 * gradient.ravel()
        second_moment = 0.99 * second_moment + 0.01 * (basis.T @ gradient.ravel()) ** 2
        rotated_mean = basis.T @ first_moment / (1 - 0.9**step)
        direction = basis @ (rotated_mean / (np.sqrt(second_moment / (1 - 0.99**step)) + 1e-8))
        weight = weight - LEARNING_RATE * min(1, step / 40) * direction.reshape(weight.shape)
    return weight


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "preconditions_columns"), [((4, 4), True), ((3, 7), False)])
def test_soap_matches_a_naive_implementation(seed, shape, preconditions_columns):
    rng = np.random.default_rng(seed)
    weight, gradients = rng.normal(size=shape), rng.normal(size=(50, *shape))
    parameter = nn.Parameter(torch.tensor(weight))
    optimiser = Soap([parameter], weight_decay=WEIGHT_DECAY, max_preconditioner_size=4)
    for step, gradient in enumerate(torch.tensor(gradients), 1):
        scalars = optimiser.compute_step_scalars(LEARNING_RATE, step)
        optimiser.step([gradient], scalars, refresh=optimiser.needs_refresh(step))

    expected = run_naive_soap(weight, gradients, preconditions_columns=preconditions_columns)
    np.testing.assert_allclose(parameter.detach(), expected, atol=1e-7)


def test_sparse_parameter_is_updated_element_wise():
    gradient = torch.eye(4) + torch.eye(4).roll(1, 0)
    dense, sparse = (nn.Parameter(torch.zeros(4, 4)) for _ in range(2))
    optimiser = Soap(
        [dense, sparse], weight_decay=0, max_preconditioner_size=4, sparse_parameters=[sparse]
    )
    optimiser.step([gradient] * 2, optimiser.compute_step_scalars(1, 1), refresh=True)
    assert torch.equal(sparse != 0, gradient != 0)
    assert dense[gradient == 0].any()
