"""The image, text and examples of one neuron's card, computed from a trained network."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from interp_core.data.dataset import Dataset, Split
from interp_core.data.schema import format_number
from interp_core.families.layerwise.network import LayerwiseNetwork
from interp_core.inference.effects import (
    AblationEffect,
    compute_pixel_causes,
    compute_position_contributions,
)
from review.card_example import CardExample
from review.drawing import TILES_PER_ROW, Box, compute_field_box
from review.evidence import Evidence, RowEvidence
from review.image_card import MarkedImage, draw_image_card
from review.row_drawing import DECISIVE_ROW_COUNT, draw_row_card
from review.sample_selection import select_rows


@dataclass(frozen=True)
class CardRenderer:
    """Draws the cards of one layer. `samples` come from `data.take_validation_then_train`."""

    network: LayerwiseNetwork
    layer: int
    data: Dataset
    samples: Split
    evidence: Evidence | RowEvidence

    def render_card(
        self, index: int, neuron: int, effect: AblationEffect
    ) -> tuple[Image.Image, tuple[CardExample, ...]]:
        """Draw the card of `neuron`, at `index` in the evidence, and list its examples."""
        response = self.evidence.responses[:, index]
        answers = [
            format_number(value) if isinstance(value, float) else self.data.classes[value]
            for value in effect.predictions.tolist()
        ]
        if isinstance(self.evidence, RowEvidence):
            ranked = select_rows(response, effect, len(response)).decisive
            values = np.nan_to_num(self.evidence.rows[ranked])
            _, first_indices = np.unique(values, return_index=True, axis=0)
            rows = ranked[np.sort(first_indices)[:DECISIVE_ROW_COUNT]].tolist()
            examples = tuple(locate_example(self.data, row) for row in rows)
            return draw_row_card(self.evidence, index, rows, answers), examples

        peaks = response.max(axis=(1, 2))
        selected = select_rows(peaks, effect, TILES_PER_ROW)
        images = self.evidence.images
        field = self.evidence.field

        def mark_images(
            rows: NDArray[np.intp], weights: NDArray[np.float32], opacities: NDArray[np.float32]
        ) -> list[MarkedImage]:
            if not len(rows):
                return []
            causes = compute_pixel_causes(
                self.network, self.layer, neuron, *map(torch.from_numpy, (images[rows], weights))
            )
            marked = []
            for row, weight, cause, opacity in zip(rows, weights, causes, opacities, strict=True):
                y, x = divmod(int(weight.argmax()), weight.shape[1])
                frame = compute_field_box(field, images.shape[2:], y, x) if weight.any() else None
                marked.append(MarkedImage(images[row], cause * opacity, frame, answers[row]))
            return marked

        strengths = peaks / max(float(peaks.max()), 1e-30)
        opaque = np.ones_like(peaks)
        clearest, decisive, weaker = (
            mark_images(rows, weights, opacities[rows])
            for rows, weights, opacities in (
                (selected.clearest, response[selected.clearest], opaque),
                (selected.decisive, self._compute_contributions(selected.decisive, neuron), opaque),
                (selected.weaker, response[selected.weaker], strengths),
            )
        )
        shown = zip([*selected.clearest, *selected.decisive], clearest + decisive, strict=True)
        examples = tuple(
            locate_example(self.data, int(row), marked.frame)
            for row, marked in shown
            if marked.frame
        )
        return draw_image_card(clearest, decisive, weaker), tuple(dict.fromkeys(examples))

    def _compute_contributions(self, rows: NDArray[np.intp], neuron: int) -> NDArray[np.float32]:
        """Return the magnitude [rows, h, w] of each position's contribution to the prediction."""
        if not len(rows):
            return np.empty(0, np.float32)
        x = torch.from_numpy(self.samples[rows].to_inputs())
        return compute_position_contributions(self.network, self.layer, x)[:, neuron].abs().numpy()


def locate_example(data: Dataset, row: int, box: Box | None = None) -> CardExample:
    """Return the example at `row` of the validation split followed by the training split.

    `box` is clipped to the image.
    """
    is_validation = row < len(data.validation)
    index = row if is_validation else row - len(data.validation)
    return CardExample(
        split="validation" if is_validation else "train",
        index=index,
        source=(data.validation if is_validation else data.train).get_source(index),
        box=box and np.clip(box, 0, 1).round(4).tolist(),
    )
