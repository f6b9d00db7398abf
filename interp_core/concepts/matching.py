"""Module 1 of Pan and Zhang (2021): match neurons to pooled concepts, and initialise from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from interp_core.concepts.agreement import Agreement, measure_agreement
from interp_core.concepts.detector import Detector, compute_preactivations, fit_convolution
from interp_core.config import PoolConfig
from interp_core.data.dataset import scale_sample_count
from interp_core.families.layerwise.architecture import Geometry
from interp_core.families.layerwise.candidates import DUPLICATE_CORRELATION
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.families.layerwise.surgery import NeuronWeights
from interp_core.nn.correlation import compute_correlations

MATCHING_IMAGE_COUNT = 256
"""The number of images on which responses are compared, before scaling for the image size."""
MIN_IMAGE_COUNT = 32
RETIRED_DUPLICATE_CORRELATION = 0.95
"""A detector with this correlation to a retired one is excluded too."""
SIMILAR_CORRELATION = 0.8
"""At this correlation, a concept from another config is too similar to one already selected."""


@dataclass(frozen=True)
class Match:
    detector_index: int
    agreement: Agreement


class DetectorActivations:
    """The preactivations of the detectors that are compatible with a layer, on the layer's grid."""

    def __init__(
        self,
        detectors: Sequence[Detector],
        images: Tensor,
        geometry: Geometry,
        *,
        retired: Sequence[int] = (),
    ) -> None:
        """Evaluate the detectors.

        Args:
            detectors: The pool's detectors.
            images: Raw inputs [N, C, H, W]. With fewer than `MIN_IMAGE_COUNT`, nothing matches.
            geometry: The layer's geometry.
            retired: Indices of detectors to exclude, with any duplicates that other runs added.
        """
        self._images = images[: scale_sample_count(MATCHING_IMAGE_COUNT, tuple(images.shape[1:]))]
        has_enough_images = len(images) >= MIN_IMAGE_COUNT
        indices = [
            index
            for index, detector in enumerate(detectors)
            if has_enough_images and detector.is_compatible(images, geometry.field)
        ]
        preactivations = compute_preactivations(
            [detectors[index] for index in indices], self._images, geometry
        )
        retired_channels = [channel for channel, index in enumerate(indices) if index in retired]
        if retired_channels:
            similarity = compute_correlations(
                preactivations.relu(), preactivations[:, retired_channels].relu()
            )
            excluded = (similarity >= RETIRED_DUPLICATE_CORRELATION).any(1)
            excluded[retired_channels] = True
            indices = [
                index
                for index, is_excluded in zip(indices, excluded, strict=True)
                if not is_excluded
            ]
            preactivations = preactivations[:, ~excluded]
        self._detector_indices = indices
        self._preactivations = preactivations

    def find_best_matches(self, responses: Tensor, config: PoolConfig) -> list[Match | None]:
        """Return the best-correlated detector for each neuron of `responses` [N, neurons, h, w].

        All entries are None if no detector is compatible. A match may be below the thresholds.
        """
        if not self._detector_indices:
            return [None] * responses.shape[1]
        detected = self._preactivations.relu()
        responses = responses[: len(self._images)]
        return [
            Match(
                self._detector_indices[channel],
                measure_agreement(detected[:, channel], responses[:, neuron], delta=config.delta),
            )
            for neuron, channel in enumerate(
                compute_correlations(responses, detected).argmax(1).tolist()
            )
        ]

    @torch.no_grad()
    def fit_initial_neurons(
        self,
        network: LayerwiseNetwork,
        layer: int,
        labels: Tensor,
        config: PoolConfig,
        *,
        max_count: int,
        is_same_config: Sequence[bool],
    ) -> NeuronWeights | None:
        """Fit mutually distinct neurons for `layer` that each match a detector.

        Args:
            network: Supplies the input and the shape of `layer`.
            layer: The layer index.
            labels: The labels [N] of the images.
            config: The match thresholds.
            max_count: The maximum number of neurons.
            is_same_config: Per detector, whether it was trained with the same config and data.
                Such detectors may fill the layer. The others were learned for other tasks, so they
                get the fraction `config.share` of `max_count`, by descending class separability.

        Returns:
            The neurons' weights, or None if no detector could be matched.
        """
        if not self._detector_indices:
            return None
        conv = network.get_conv(layer)
        inputs = network.get_prefix(layer)(self._images)
        neurons = NeuronWeights(*fit_convolution(conv, inputs, self._preactivations))
        responses = neurons.compute_preactivations(conv, inputs).relu()
        separability = _compute_class_separability(responses, labels[: len(self._images)]).tolist()
        is_foreign = [not is_same_config[index] for index in self._detector_indices]
        order = sorted(
            range(len(is_foreign)),
            key=lambda channel: (
                (1, -separability[channel]) if is_foreign[channel] else (0, channel)
            ),
        )
        selected: list[int] = []
        foreign_count = 0
        for channel in order:
            if len(selected) == max_count or (
                is_foreign[channel] and foreign_count >= int(config.share * max_count)
            ):
                break
            fidelity = measure_agreement(
                self._preactivations[:, channel].relu(), responses[:, channel], delta=config.delta
            )
            similarity = compute_correlations(responses[:, [channel]], responses[:, selected])
            max_similarity = SIMILAR_CORRELATION if is_foreign[channel] else DUPLICATE_CORRELATION
            if fidelity.meets_thresholds(config) and (similarity < max_similarity).all():
                selected.append(channel)
                if is_foreign[channel]:
                    foreign_count += 1
        return NeuronWeights(neurons.weight[selected], neurons.bias[selected]) if selected else None


def _compute_class_separability(responses: Tensor, labels: Tensor) -> Tensor:
    """Return between-class over total variance [neurons], each summed over the positions."""
    one_hot = functional.one_hot(labels).to(responses)
    centred = (responses - responses.mean(0)).flatten(2)
    between = torch.einsum("nc,nkp->ckp", one_hot / one_hot.sum(0).clamp(min=1).sqrt(), centred)
    return between.square().sum((0, 2)) / centred.square().sum((0, 2)).clamp(min=1e-20)
