"""The `table` preset beside an Explainable Boosting Machine (EBM) and gradient boosting.

All models get the same splits. The peers hold out their own validation rows, so they are given the
training and validation splits together. Times are CPU seconds, without imports and reading.

    python -m benchmarks.tables --adult DIR --heloc CSV --retinopathy ARFF --wine CSV
"""

import argparse
import hashlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from interp_core.config import DataConfig, SplitConfig
from interp_core.data.dataset import Dataset
from interp_core.data.readers.dispatch import read_data
from interp_core.data.samples import ReadContext
from interp_core.evaluation.scores import compute_scores

SPLIT_COUNT = 5
EBM_BAG_COUNT = 2


@dataclass(frozen=True)
class Result:
    outputs: NDArray[Any]  # [N, classes] on the test split, or [N, 1] for regression
    seconds: float
    details: dict[str, float] = field(default_factory=dict)


def run_ebm(data: Dataset) -> Result:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    is_regression = data.preparation.is_numeric
    model_type = ExplainableBoostingRegressor if is_regression else ExplainableBoostingClassifier
    categories = data.preparation.categories
    types = ["nominal" if name in categories else "continuous" for name in data.columns]
    model = model_type(feature_types=types, outer_bags=EBM_BAG_COUNT, n_jobs=1)
    if len(data.classes) > 2:  # as its warning advises: it cannot show pairs of several classes
        model.set_params(interactions=0)
    return _run_estimator(model, data)


def run_boosting(data: Dataset) -> Result:
    from interp_core.families.curves.boosting import create_boosting_model

    return _run_estimator(create_boosting_model(data, seed=0), data)


def run_curves(data: Dataset) -> Result:
    """Time the first round with its cards, then certify and attack every test row."""
    import torch

    from interp_core.attacks.api import attack
    from interp_core.config_file import load_config
    from interp_core.families.curves.proposal import build_network, propose_terms
    from interp_core.verification.certificates import certify
    from review.curve_drawing import draw_curve_card
    from review.text_drawing import encode_card

    config = load_config("table", ["training.balance=false"])  # as for the peers
    start = time.process_time()
    proposal = propose_terms(data, config)
    network = build_network([fitted.term for fitted in proposal], data, config)
    for fitted in proposal:
        encode_card("", draw_curve_card(fitted, data))
    seconds = time.process_time() - start
    x = torch.from_numpy(data.test.to_inputs())
    with torch.no_grad():
        outputs = network(x)
    pair_count = sum(len(fitted.term.axes) == 2 for fitted in proposal)
    details: dict[str, float] = {"cards": len(proposal), "pairs": pair_count}
    if data.preparation.is_numeric:
        return Result(outputs.numpy(), seconds, details)
    eps = config.robustness.eps
    is_broken = attack(network, x, outputs.argmax(1), method="exact", eps=eps).broken
    is_certified = certify(network, x, eps=eps).prediction
    details["undecided"] = int((is_certified == is_broken).sum())
    if len(data.classes) > 2:  # for two classes, balancing does not change the AUROC
        balanced = build_network([fitted.term for fitted in proposal], data, load_config("table"))
        for suffix, logits in {"": outputs, "_with_balance": balanced(x)}.items():
            scores = compute_scores(data.test.labels, logits.argmax(1).numpy(), data.classes)
            details[f"accuracy{suffix}"] = scores.accuracy or 0
            details[f"balanced_accuracy{suffix}"] = scores.balanced_accuracy or 0
    return Result(outputs.softmax(1).numpy(), seconds, details)


MODELS: dict[str, Callable[[Dataset], Result]] = {
    "curves": run_curves,
    "ebm": run_ebm,
    "boosting": run_boosting,
}


def compute_score(outputs: NDArray[Any], data: Dataset) -> float:
    """Return the RMSE for a number, the AUROC for two classes, and else the accuracy."""
    labels = data.test.labels
    if data.preparation.is_numeric:
        return float(np.sqrt(np.mean((outputs[:, 0] - labels) ** 2)))
    if len(data.classes) == 2:
        return float(roc_auc_score(labels, outputs[:, 1]))
    return float(np.mean(outputs.argmax(1) == labels))


def _run_estimator(estimator: Any, data: Dataset) -> Result:
    rows = data.take_validation_then_train(len(data.validation) + len(data.train))
    start = time.process_time()
    estimator.fit(rows.to_inputs(), rows.labels)
    seconds = time.process_time() - start
    x = data.test.to_inputs()
    is_regression = data.preparation.is_numeric
    outputs = estimator.predict(x)[:, None] if is_regression else estimator.predict_proba(x)
    return Result(outputs, seconds)


def run_cached(model: str, data: Dataset, cache_directory: Path) -> Result:
    """Return a peer's stored result for these rows, or fit the peer and store its result."""
    digest = hashlib.sha256()
    for split in (data.train, data.validation, data.test):
        digest.update(split.values.tobytes() + split.labels.tobytes())
    path = cache_directory / f"{model}-{digest.hexdigest()[:16]}.npz"
    if not path.exists():
        result = MODELS[model](data)
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.savez(path, outputs=result.outputs, seconds=result.seconds)
    with np.load(path) as stored:
        return Result(stored["outputs"], float(stored["seconds"]))


def _iterate_cases(arguments: argparse.Namespace) -> Iterator[tuple[str, list[Dataset]]]:
    wine, count = arguments.wine, arguments.splits
    cases = {
        "adult": (arguments.adult, DataConfig(), 1),
        "heloc": (arguments.heloc, DataConfig(target="RiskPerformance"), count),
        "retinopathy": (arguments.retinopathy, DataConfig(), count),
        "wine": (wine, DataConfig(target="quality", task="classification"), count),
        "alcohol": (wine, DataConfig(target="alcohol", task="regression"), count),
    }
    for name, (path, options, split_count) in cases.items():
        if path:
            splits = [SplitConfig(seed=seed) for seed in range(split_count)]
            yield name, [read_data(path, split, ReadContext(options)) for split in splits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("adult", "heloc", "retinopathy", "wine"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--splits", type=int, default=SPLIT_COUNT)
    parser.add_argument("--cache", type=Path, help="a directory for the peers' results")
    arguments = parser.parse_args()
    for case, datasets in _iterate_cases(arguments):
        for model in arguments.models:
            rows = []
            for data in datasets:
                if arguments.cache and model != "curves":
                    result = run_cached(model, data, arguments.cache)
                else:
                    result = MODELS[model](data)
                score = compute_score(result.outputs, data)
                rows.append({"score": score, "seconds": result.seconds} | result.details)
            means = {key: round(float(np.mean([row[key] for row in rows])), 4) for key in rows[0]}
            print(json.dumps({"data": case, "model": model} | means), flush=True)


if __name__ == "__main__":
    main()
