"""The low-cost attack of adversarial training. It is never used for evaluation."""

import tempfile

import numpy as np
import torch
from torch import Tensor

from interp_core.attacks.base import AttackBatch, LossAndGradient
from interp_core.attacks.signed_gradient import ascend_signed_gradient
from interp_core.model import ConceptModel
from interp_core.training.gradients import StepScalar
from interp_core.training.loader import BatchLoader, fits_on_device
from interp_core.training.loop import compute_per_sample_loss


class WarmStartPgd:
    """PGD that starts from a sample's perturbation of the previous epoch, so few steps suffice."""

    def __init__(self, model: ConceptModel, loader: BatchLoader, step_count: int) -> None:
        self._model = model
        self._loader = loader
        self._step_count = step_count
        with tempfile.TemporaryFile() as file:
            shape = (len(loader), *model.input_shape)
            self.perturbations = torch.from_numpy(np.memmap(file, np.float16, "w+", shape=shape))
        if fits_on_device(loader.device, self.perturbations.nbytes):
            self.perturbations = torch.zeros_like(self.perturbations, device=loader.device)

    def generate_examples(self, indices: Tensor, eps: StepScalar) -> Tensor:
        """Return adversarial examples for the samples at `indices`, and store the perturbations."""
        clean = self._loader[indices]
        labels = self._loader.labels[indices]
        indices = indices.to(self.perturbations.device)
        domain = self._model.domain
        batch = AttackBatch(
            indices,
            clean,
            labels,
            domain.get_perturbation_box(clean, eps),
            domain.get_perturbation_radius(clean, eps),
        )
        x, _ = ascend_signed_gradient(
            self._evaluate_loss,
            batch,
            batch.box.clip_point(clean + self.perturbations[indices].to(clean)),
            iterations=self._step_count,
            step_size=batch.radius * min(1, 1.25 / self._step_count),
        )
        self.perturbations[indices] = (x - clean).nan_to_num().to(self.perturbations)
        return x

    def _evaluate_loss(self, x: Tensor, batch: AttackBatch) -> LossAndGradient:
        """Evaluate the whole batch in one pass. No sample stops early, so none counts as broken."""
        x = x.detach().requires_grad_()
        losses = compute_per_sample_loss(self._model(x), batch.labels)
        (gradient,) = torch.autograd.grad(losses.mean(), x)
        return LossAndGradient(
            losses.detach(), gradient, torch.zeros_like(losses, dtype=torch.bool)
        )
