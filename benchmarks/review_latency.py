"""Review latency on the real stack: the next round's cards, card rendering and pool matching."""

import socket
import time
from datetime import UTC, datetime
from functools import partial
from statistics import median
from typing import Any

import torch

from benchmarks.commands import INTERP_EXECUTABLE, run_command, run_interp
from benchmarks.timing import measure_seconds, print_header, print_row
from interp_core.concepts.detector import extract_detectors
from interp_core.concepts.matching import MATCHING_IMAGE_COUNT, DetectorActivations
from interp_core.config import LayerShape
from interp_core.config_file import load_config
from interp_core.data.dataset import Dataset
from interp_core.families.layerwise import rounds, surgery
from review.label_studio.project import connect_to_label_studio
from review.verdicts import Card, Verdict, Vote
from tasks.datasets.ingestion import create_run
from tasks.runs.concept_pool import (
    CARD_FILE,
    DETECTOR_FILE,
    Concept,
    Pool,
    load_pinned_concepts,
    pin_pool,
)
from tasks.runs.reviews import advance_review, get_label_studio_credentials
from tasks.runs.run import Run, open_store
from tasks.runs.step_specs import TrainRound
from tasks.settings import Settings, load_settings
from tasks.steps.build_cards import build_review_cards
from tasks.steps.store_concepts import load_detectors

REJECT_ANNOTATION = [
    {"from_name": "verdict", "to_name": "card", "type": "choices", "value": {"choices": ["reject"]}}
]
ROUND_COUNT = 6


def benchmark_review_latency(data: Dataset) -> None:
    """Start the stack, print the latencies with the store in INTERP_STORE, and stop the stack."""
    port_options = []
    for name in ("prefect", "label-studio", "minio"):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port_options.append(f"--{name}-port={listener.getsockname()[1]}")
    run_interp("up", *port_options)
    try:
        settings = load_settings()
        print_header(f"On the stack, with the store `{settings.store}`", "Seconds")
        run_id = benchmark_round_latency(settings)
        status_seconds = measure_seconds(
            partial(run_command, INTERP_EXECUTABLE, "status", run_id), 5
        )
        print_row("`interp status RUN`", f"{status_seconds:.2f}")
        print_row(
            "Drawing and pushing 100 cards",
            f"{median(time_card_publishing(settings, data) for _ in range(3)):.2f}",
        )
        print_row(
            "Matching a layer against 500 pooled concepts",
            f"{time_pool_matching(settings, data):.2f}",
        )
    finally:
        run_interp("down")


def benchmark_round_latency(settings: Settings) -> str:
    """Print the latency from the last verdict to the next cards, and return the run ID.

    Each round trains for one step, so that training time is negligible.
    """
    overrides = [
        "training.epochs=0.001",
        "training.retry_epochs=0.001",
        f"review.rounds={ROUND_COUNT}",
        "review.run_cards=999",
    ]
    options = [
        "--data=mnist-sample",
        "--pool=none",
        "--no-wait",
        *(f"--set={override}" for override in overrides),
    ]
    training_run = Run.from_id(settings, run_interp("train", "mnist-paper", *options)["run_id"])
    latencies = []
    while not ((event := training_run.find_last_event()) and event.waiting):
        time.sleep(0.2)
    project = event.waiting.project_id
    with connect_to_label_studio(*get_label_studio_credentials(settings)) as client:

        def list_unannotated_tasks() -> list[Any]:
            tasks: Any = client.tasks.list(project=project, include="id,total_annotations")
            return [task for task in tasks if not task.total_annotations]

        for _ in range(ROUND_COUNT - 1):
            time.sleep(3)
            for task in list_unannotated_tasks():
                client.annotations.create(id=task.id, result=REJECT_ANNOTATION)
            annotated_at = time.perf_counter()
            while not list_unannotated_tasks():
                time.sleep(0.2)
            latencies.append(time.perf_counter() - annotated_at)
    print_row(
        "From the last verdict to the next cards: median, and worst",
        f"{median(latencies):.1f}, {max(latencies):.1f}",
    )
    return training_run.id


def time_card_publishing(settings: Settings, data: Dataset) -> float:
    """Return the seconds to render 100 cards, store them and upload them to Label Studio."""
    config = load_config(
        "mnist-paper", ["layers.0.neurons=100", "layers.0.spare=0", "pool.name=none"]
    )
    training_run = create_run(settings, config, "mnist-sample")
    step = TrainRound(layer=0, number=0)
    network = rounds.create_initial_network(config, data)
    surgery.initialise_biases_from_data(network, 0, torch.tensor(data.train[:64].to_inputs()))

    def publish_cards() -> None:
        training_run.store.commit_record(
            training_run.build_key(step.record_name),
            *build_review_cards(training_run, step, network, data, dict.fromkeys(range(100)), []),
        )
        advance_review(training_run)

    return measure_seconds(publish_cards)


def time_pool_matching(settings: Settings, data: Dataset) -> float:
    """Return the seconds to pin, load, initialise from and match a pool of 500 concepts.

    The concepts are the second layers of 25 untrained networks.
    """
    config = load_config(
        "mnist-paper", ["review.reviewer=simulated", "pool.name=bench", "layers.1.spare=0"]
    )
    pool = Pool(open_store(settings), "bench")
    sample = data.validation[:MATCHING_IMAGE_COUNT]
    x, labels = torch.tensor(sample.to_inputs()), torch.tensor(sample.labels)
    vote = Vote(choice="accept", name="random", by="the benchmark", at=datetime.now(UTC))
    verdict = Verdict(
        card=Card(layer=1, round=0, neuron=0, fingerprint=""), source="simulated", votes=(vote,)
    )
    for seed in range(25):
        network = rounds.create_initial_network(config.model_copy(update={"seed": seed}), data)
        for index, detector in enumerate(extract_detectors(network, 1, x)):
            shapes: tuple[LayerShape, ...] = detector.layers
            origin = dict.fromkeys(("name", "run_id", "data", "recipe"), "random")
            concept = Concept.model_validate(
                origin
                | {
                    "id": f"{seed}-{index}",
                    "verdict": verdict,
                    "layers": shapes,
                    "ignores_colour": True,
                    "fidelity": 1,
                }
            )
            pool.store.commit_record(
                pool.build_key(concept.id),
                concept,
                {DETECTOR_FILE: detector.to_bytes(), CARD_FILE: b""},
            )
    training_run = create_run(settings, config, "mnist-sample")

    @torch.no_grad()
    def match_pool() -> None:
        pin_pool(training_run)
        activations = DetectorActivations(
            load_detectors(pool, load_pinned_concepts(training_run)),
            x,
            network.architecture.compute_geometry()[1],
        )
        activations.fit_initial_neurons(
            network, 1, labels, config.pool, max_count=20, is_same_config=[False] * 500
        )
        activations.find_best_matches(network.compute_responses(1, x), config.pool)

    return measure_seconds(match_pool)
