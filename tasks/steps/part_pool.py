"""Part concepts in the pool. They are reused bit for bit, over the same backbone."""

from collections.abc import Sequence
from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from interp_core.families.parts.concepts import Parts
from interp_core.families.parts.tokens import TokenSplit
from interp_core.families.parts.training import ScoredParts, select_distinct
from review.verdicts import Card, Inheritance, Verdict
from tasks.runs.concept_pool import (
    CARD_FILE,
    DETECTOR_FILE,
    Concept,
    compute_training_hash,
    get_run_pool,
    load_pinned_concepts,
)
from tasks.runs.review_state import read_card_image
from tasks.runs.run import Run
from tasks.steps.extract_features import read_feature_records


@dataclass(frozen=True)
class PooledParts:
    concepts: list[Concept]
    """Those that the run inherits, in the order of `scored`."""
    scored: ScoredParts
    token_mean: Tensor
    """The mean that they were fitted with, or without any that of the training split."""
    all_directions: Tensor
    """Of the inherited and the retired concepts, which no candidate may duplicate."""
    is_whole_model: bool
    """Whether they are all the concepts of a run with the same data and config."""


def load_pooled_parts(run: Run, train: TokenSplit) -> PooledParts:
    """Select the concepts to inherit. Other data's get at most `pool.share` of the budget."""
    pool, digest = get_run_pool(run), _get_backbone_digest(run)
    concepts = [
        concept for concept in load_pinned_concepts(run) if concept.backbone_digest == digest
    ]
    detectors = [
        safetensors.torch.load(pool.read_file(concept.id, DETECTOR_FILE))
        for concept in concepts
        if pool
    ]
    token_mean = detectors[0]["token_mean"] if detectors else train.compute_patch_mean().cpu()
    parts = Parts(token_mean.new_empty(0, len(token_mean)), token_mean.new_empty(0))
    compatible = []
    for concept, detector in zip(concepts, detectors, strict=True):
        if detector["token_mean"].equal(token_mean):
            parts += Parts(detector["directions"], detector["thresholds"])
            compatible.append(concept)
    parts = Parts(parts.directions.to(train.device), parts.thresholds.to(train.device))
    token_mean = token_mean.to(train.device)
    scored = ScoredParts(parts, train.compute_scores(parts.directions, token_mean))

    retired = [index for index, concept in enumerate(compatible) if concept.retired]
    usable = select_distinct(parts.directions, range(len(parts)), parts.directions[retired])
    own = [index for index in usable if compatible[index].data == run.data.name]
    variances = scored.activations.var(0).tolist() if usable else []
    foreign = sorted(set(usable) - set(own), key=lambda index: -variances[index])
    budget = run.config.layers[0].neurons
    indices = [*own, *foreign[: int(run.config.pool.share * budget)]][:budget]
    recipes = {compatible[index].recipe for index in indices}
    return PooledParts(
        concepts=[compatible[index] for index in indices],
        scored=scored[indices],
        token_mean=token_mean,
        all_directions=parts.directions[[*indices, *retired]],
        is_whole_model=not retired and recipes == {compute_training_hash(run)},
    )


def commit_pooled_parts(
    run: Run, verdicts: Sequence[Verdict], parts: Parts, token_mean: Tensor
) -> None:
    """Add each of `parts` that the pool lacks, with its verdict and its card."""
    pool, digest = get_run_pool(run), _get_backbone_digest(run)
    assert pool is not None
    for index, verdict in enumerate(verdicts):
        concept = Concept.from_verdict(
            run,
            verdict,
            layers=(),
            backbone_digest=digest,
            ignores_colour=False,
            fidelity=1,
        )
        if not run.store.has_record(key := pool.build_key(concept.id)):
            tensors = vars(parts[[index]]) | {"token_mean": token_mean}
            detector = safetensors.torch.save(
                {name: tensor.cpu() for name, tensor in tensors.items()}
            )
            files = {DETECTOR_FILE: detector, CARD_FILE: read_card_image(run, verdict.card)}
            run.store.commit_record(key, concept, files)


def inherit_verdict(run: Run, card: Card, concept: Concept) -> Verdict:
    """Return the verdict on `concept` as that of `card`, which shows the same weights."""
    inheritance = Inheritance(
        pool=run.config.pool.name,
        concept=concept.id,
        name=concept.name,
        run_id=concept.run_id,
        card=concept.verdict.card,
        correlation=1,
        degree=1,
    )
    return concept.verdict.model_copy(update={"card": card, "inherited": inheritance})


def _get_backbone_digest(run: Run) -> str:
    return read_feature_records(run, run.data, ["train"])[0].body.backbone_digest
