"""Reproduce Tables 3 and 4 of Pan and Zhang (2021), and Table 3 of Huai et al. (2022)."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from flows import control
from interp_core.config import LabelAttack
from interp_core.errors import InputError
from interp_core.evaluation.metrics import Robustness
from tasks.runs.records import ModelName
from tasks.runs.run import Run

TITLES: dict[LabelAttack, str] = {"pgd": "Table 3: PGD", "margin": "Table 4: C&W"}
EPS_BY_ATTACK: dict[LabelAttack, tuple[float, ...]] = {
    "pgd": (0, 0.1, 0.2, 0.3),
    "margin": (0, 0.1, 0.2, 0.3, 0.4),
}
PUBLISHED_ACCURACIES: dict[tuple[str, LabelAttack], dict[ModelName, tuple[float, ...]]] = {
    ("cmnist", "pgd"): {
        "baseline": (0.985, 0.088, 0.033, 0.020),
        "sparse": (0.985, 0.190, 0.035, 0.025),
        "ours": (0.986, 0.321, 0.037, 0.022),
    },
    ("mnist", "pgd"): {
        "baseline": (0.984, 0.712, 0.265, 0.037),
        "sparse": (0.984, 0.777, 0.355, 0.051),
        "ours": (0.984, 0.791, 0.392, 0.061),
    },
    ("cmnist", "margin"): {
        "baseline": (0.985, 0.746, 0.534, 0.357, 0.254),
        "sparse": (0.985, 0.867, 0.705, 0.516, 0.384),
        "ours": (0.986, 0.882, 0.740, 0.579, 0.469),
    },
    ("mnist", "margin"): {
        "baseline": (0.984, 0.880, 0.658, 0.396, 0.192),
        "sparse": (0.984, 0.910, 0.765, 0.481, 0.234),
        "ours": (0.984, 0.911, 0.785, 0.503, 0.274),
    },
}
PUBLISHED_INTERSECTIONS: dict[str, dict[ModelName, dict[float, float]]] = {
    "mnist": {"ours": {0.5: 0.89, 1: 0.85}, "baseline": {0.5: 0.79, 1: 0.70}},
    "faces": {"ours": {0.5: 0.73, 1: 0.67}, "baseline": {0.5: 0.69, 1: 0.62}},
}
TOLERANCE = 0.02
"""A published accuracy counts as reproduced if the measured one is at most this far below it."""


class PaperTable(BaseModel):
    run_id: str
    title: str
    eps: tuple[float, ...]
    measured: dict[ModelName, tuple[float, ...]]
    published: Mapping[ModelName, tuple[float | None, ...]]
    findings: list[str]


def measure_paper_tables(run: Run) -> list[PaperTable]:
    """Evaluate a finished run and its baselines, and pair the results with the published values.

    As in Pan and Zhang (2021), a table reports the robust accuracy under one attack, not the worst
    case over all attacks.

    Raises:
        InputError: No table is published for the run's family and dataset.
    """
    family = run.config.family
    dataset = run.config.dataset
    if run.data.columns or run.data.preparation.is_numeric:
        raise InputError(
            f"Run {run.id} uses tabular data or a numeric target, for which no table is published. "
            "Pass a run that classifies images."
        )
    if family == "prototypes" and dataset in PUBLISHED_INTERSECTIONS:
        return [_measure_intersection_table(run)]
    if family == "prototypes" or (dataset, "pgd") not in PUBLISHED_ACCURACIES:
        raise InputError(
            f"No table is published for family={family} and dataset={dataset} (run {run.id}). "
            "Pass a layerwise run on mnist or cmnist, or a prototypes run on mnist or faces."
        )
    tables = []
    for attack, eps in EPS_BY_ATTACK.items():
        measured = {
            name: tuple(result.attacked for result in results)
            for name, results in _measure_robustness(run, eps, attack).items()
        }
        published = PUBLISHED_ACCURACIES[dataset, attack]
        tables.append(
            PaperTable(
                run_id=run.id,
                title=f"{TITLES[attack]}, {dataset.upper()} ({run.config.name})",
                eps=eps,
                measured=measured,
                published=published,
                findings=check_published_claims(eps, measured, published),
            )
        )
    return tables


def _measure_robustness(
    run: Run, eps: tuple[float, ...], attack: LabelAttack
) -> dict[ModelName, list[Robustness]]:
    status = control.evaluate_run(
        run, eps=eps, baselines=True, changes=[f"evaluation.attacks=[{attack}]"]
    )
    results_by_model: dict[ModelName, Sequence[object]] = {
        name: summary.robustness for name, summary in (status.baselines or {}).items()
    }
    results_by_model["ours"] = status.robustness or ()
    return {
        name: [result for result in results if isinstance(result, Robustness)]
        for name, results in results_by_model.items()
    }


def _measure_intersection_table(run: Run) -> PaperTable:
    """Measure at the ε of Huai et al. (2022), at about those ε / 255, and at the run's own ε."""
    published = PUBLISHED_INTERSECTIONS[run.config.dataset]
    eps = tuple(sorted({0.002, 0.004, *run.config.evaluation.eps, *published["ours"]}))
    return PaperTable(
        run_id=run.id,
        title=f"Table 3: top-{run.config.evaluation.k} intersection ({run.config.name})",
        eps=eps,
        measured={
            name: tuple(result.intersection or 0 for result in results)
            for name, results in _measure_robustness(run, eps, "pgd").items()
        },
        published={name: tuple(map(row.get, eps)) for name, row in published.items()},
        findings=[
            "Baseline is the same network, trained without the bound.",
            "At ε ≥ 0.5 every image can be made mid-grey, so no input-dependent explanation is "
            "robust. 0.002 and 0.004 are the ε of Huai et al. (2022) if pixels range from 0 to "
            "255.",
        ],
    )


def check_published_claims(
    eps: tuple[float, ...],
    measured: dict[ModelName, tuple[float, ...]],
    published: dict[ModelName, tuple[float, ...]],
) -> list[str]:
    """Check the three claims of Pan and Zhang (2021) at every ε, and return a sentence per claim.

    `measured` and `published` hold, for every model, one robust accuracy per element of `eps`.
    """

    def format_finding(claim: str, holds_at_eps: list[bool]) -> str:
        failing_eps = ", ".join(
            f"{radius:g}" for radius, holds in zip(eps, holds_at_eps, strict=True) if not holds
        )
        outcome = f"does not reproduce at ε = {failing_eps}" if failing_eps else "reproduces"
        return f"{claim}: {outcome}."

    def compare_models(better: ModelName, worse: ModelName) -> list[bool]:
        """The claim is tested only where ε > 0 and the published values support it."""
        return [
            measured[better][index] > measured[worse][index]
            or not radius
            or published[better][index] <= published[worse][index]
            for index, radius in enumerate(eps)
        ]

    within_tolerance = [
        actual >= expected - TOLERANCE
        for actual, expected in zip(measured["ours"], published["ours"], strict=True)
    ]
    return [
        format_finding("Sparse is more robust than Baseline", compare_models("sparse", "baseline")),
        format_finding(
            "The reviewed network is more robust than Sparse", compare_models("ours", "sparse")
        ),
        format_finding("The reviewed network's published accuracy, to 2 points", within_tolerance),
    ]
