"""Prediction on new inputs with a finished model: the code behind `interp predict`."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from interp_core.concepts.sign_off import derive_reviewer
from interp_core.config import DataConfig, OcclusionConfig, ReviewerName, RunConfig
from interp_core.data.modality import check_occlusion
from interp_core.data.readers.unlabelled import (
    FetchFunction,
    RawInputs,
    UnlabelledSamples,
    fetch_local_path,
    read_raw_inputs,
)
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError
from interp_core.exports.reader import read_export
from interp_core.inference.ablation import ablate_concepts
from interp_core.inference.predictions import Prediction, compute_predictions
from interp_core.model import ConceptModel
from interp_core.runtime.device import choose_batch_size
from interp_core.runtime.text import normalise_name

logger = logging.getLogger("interp")


@dataclass(frozen=True)
class Concept:
    id: str
    """The id of its card."""
    name: str
    layer_index: int
    source: ReviewerName


@dataclass(frozen=True)
class Predictor:
    """A finished model with its config and concepts. Create one with `load_predictor`."""

    model: ConceptModel
    config: RunConfig
    concepts: Sequence[Concept]
    """In the model's order."""
    find_card_image: Callable[[str], bytes | None]
    """Maps a card id to its PNG, or to None if the cards are not available."""
    eps: float
    ablated_concepts: tuple[Concept, ...] = ()
    unablated_model: ConceptModel | None = None
    occlusion: OcclusionConfig | None = None
    target: str = ""
    """The name of the predicted column, if the labels came from one."""

    @property
    def reviewer(self) -> ReviewerName:
        """Who reviewed the concepts, according to their verdicts."""
        return derive_reviewer(concept.source for concept in self.concepts)

    @property
    def concepts_by_layer(self) -> list[list[Concept]]:
        return [
            [concept for concept in self.concepts if concept.layer_index == layer_index]
            for layer_index in range(self.config.reviewed_layer_count)
        ]

    @property
    def names_by_layer(self) -> list[list[str]]:
        """The concept names by layer. An unreviewed concept is named by its one-based index."""
        unit = self.config.unit

        def format_name(concept: Concept, concept_number: int) -> str:
            if concept.source != "none" or concept.name != "unreviewed":
                return concept.name
            layer_prefix = f"{concept.layer_index + 1}." if unit == "neuron" else ""
            return f"{unit} {layer_prefix}{concept_number}"

        return [
            [format_name(concept, number) for number, concept in enumerate(layer, 1)]
            for layer in self.concepts_by_layer
        ]

    def predict(self, inputs: RawInputs, options: DataConfig | None = None) -> list[Prediction]:
        """Return one prediction per image or table row, in order, as `interp predict` does.

        Args:
            inputs: A path, a PIL image or a DataFrame, or an iterable of them. A path is an
                image, a table, an .npz file, or a directory or zip archive.
            options: `decimal`, `sheet` and `skip_broken`, as on the command line.

        Raises:
            InputError: An input is unreadable, or lacks a column that the model needs.
        """
        return list(self.iterate_predictions(self.read_inputs(inputs, options)))

    def read_inputs(
        self,
        inputs: RawInputs,
        options: DataConfig | None = None,
        fetch_fn: FetchFunction = fetch_local_path,
    ) -> Iterator[UnlabelledSamples]:
        """Lazily read `inputs` into the model's schema, and log the readers' notes at the end."""
        options = options or DataConfig()
        context = ReadContext(options, self.model, default_decimal_mark=self.config.data.decimal)
        has_readable_input = False
        for samples in read_raw_inputs(inputs, context, fetch_fn):
            has_readable_input |= samples.is_readable
            yield samples
        if not (options.skip_broken and has_readable_input):
            context.report.raise_if_unreadable()
        for line in context.report.format_lines():
            logger.info("%s", line)

    def iterate_predictions(self, inputs: Iterable[UnlabelledSamples]) -> Iterator[Prediction]:
        """Yield the predictions of `inputs`, holding only one batch of them in memory."""
        batch_size = 8 * choose_batch_size(torch.empty(0, *self.model.input_shape))
        concept_names = self.names_by_layer[-1]
        for samples in inputs:
            for start in range(0, len(samples), batch_size):
                yield from compute_predictions(
                    self.model,
                    samples.slice_rows(start, start + batch_size),
                    concept_names,
                    eps=self.eps,
                    k=self.config.evaluation.k,
                    unablated_model=self.unablated_model,
                    occlusion=self.occlusion,
                )

    def guard_predictions(self, side: int) -> "Predictor":
        """Return a copy whose predictions are certified against any square of `side`, or abstain.

        Raises InputError if the model does not classify images, or the square does not fit them.
        """
        check_occlusion(self.model, side)
        occlusion = self.config.evaluation.occlusion.model_copy(update={"side": side})
        return replace(self, occlusion=occlusion)

    def ablate_concepts(self, names_or_ids: Sequence[str]) -> "Predictor":
        """Return a copy with concepts ablated by card id or name. A name may match several.

        Raises InputError if one of `names_or_ids` matches no concept.
        """
        concept_by_position: dict[tuple[int, int], Concept] = {}
        layers = list(zip(self.concepts_by_layer, self.names_by_layer, strict=True))
        for name_or_id in names_or_ids:
            matches = {
                (concept.layer_index, index): concept
                for concepts, names in layers
                for index, (concept, name) in enumerate(zip(concepts, names, strict=True))
                if normalise_name(name_or_id).casefold()
                in (normalise_name(text).casefold() for text in (name, concept.name, concept.id))
            }
            if not matches:
                known = ", ".join(sorted({repr(name) for _, names in layers for name in names}))
                raise InputError(f"The model has no concept {name_or_id!r}. Use one of {known}.")
            concept_by_position |= matches
        return replace(
            self,
            model=ablate_concepts(self.model, concept_by_position),
            ablated_concepts=tuple(
                dict.fromkeys([*self.ablated_concepts, *concept_by_position.values()])
            ),
            unablated_model=self.unablated_model or self.model,
        )


def resolve_eps(config: RunConfig, eps: float | None) -> float:
    """Return `eps`, or by default the ε of training. Raise InputError if it is not in [0, 1]."""
    if eps is None:
        has_robust_training = config.robustness.method != "none"
        return config.robustness.eps if has_robust_training else config.evaluation.eps[0]
    if not 0 <= eps <= 1:
        raise InputError(f"eps={eps} is out of range. Use a value between 0 and 1.")
    return eps


def load_predictor(directory: str | Path, *, eps: float | None = None) -> Predictor:
    """Load the export in `directory`, after checking its integrity.

    Args:
        directory: A directory that `interp export` wrote.
        eps: The radius of the certificates; by default the ε of training.

    Raises:
        InputError: `directory` is not an export or is damaged, or `eps` is out of range.
    """
    export = read_export(directory)
    config = export.manifest.config
    concepts = [
        Concept(concept.id, concept.name, concept.layer_index, concept.source)
        for concept in export.manifest.concepts
    ]
    return Predictor(
        export.model,
        config,
        concepts,
        export.find_card_image,
        resolve_eps(config, eps),
        target=export.manifest.target,
    )
