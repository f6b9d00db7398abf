"""Predictions as CSV or JSON, written one at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import IO, TextIO

from interp_core.inference.predictions import Prediction
from interp_core.inference.predictor import Predictor
from tasks.runs.file_output import format_csv

CSV_BATCH_SIZE = 1024


class SpooledPredictions:
    """Predictions in a temporary file, which can be iterated over repeatedly."""

    def __init__(self, file: IO[str], predictions: Iterable[Prediction]) -> None:
        """Consume `predictions`, and write them to the empty `file`."""
        self._file = file
        self.count = 0
        self.abstention_count = 0
        for prediction in predictions:
            # The standard encoder escapes the surrogates of a file name that is not UTF-8.
            file.write(f"{json.dumps(vars(prediction))}\n")
            self.count += 1
            self.abstention_count += prediction.abstained

    def __iter__(self) -> Iterator[Prediction]:
        self._file.seek(0)
        return (Prediction.model_construct(**json.loads(line)) for line in self._file)


def write_csv(file: TextIO, predictor: Predictor, predictions: Iterable[Prediction]) -> None:
    """Write a header, and one row per prediction."""
    is_regression = predictor.model.preparation.is_numeric
    value_headers = ["lower", "upper"] if is_regression else ["probability"]
    flag_headers = ["certified", "explanation_certified", "abstained"]
    if predictor.occlusion:
        flag_headers.append("occlusion_certified")

    def build_row(prediction: Prediction) -> list[object]:
        values = (prediction.bounds or (None, None)) if is_regression else [prediction.probability]
        return [
            prediction.input,
            prediction.label,
            *values,
            prediction.formatted_concepts,
            *(getattr(prediction, header) for header in flag_headers),
            " ".join(prediction.warnings),
        ]

    headers = ["input", "label", *value_headers, "concepts", *flag_headers, "warnings"]
    file.write(format_csv([headers]))
    for batch in batched(predictions, CSV_BATCH_SIZE, strict=False):
        file.write(format_csv(map(build_row, batch)))


def write_json(
    file: TextIO, predictor: Predictor, predictions: Iterable[Prediction], *, ensure_ascii: bool
) -> None:
    """Write one object with the keys `predictions`, `eps` and `reviewer`."""
    file.write('{"predictions": [')
    for index, prediction in enumerate(predictions):
        file.write(", " if index else "")
        file.write(json.dumps(vars(prediction), ensure_ascii=ensure_ascii))
    file.write(f'], "eps": {json.dumps(predictor.eps)}, ')
    file.write(f'"reviewer": {json.dumps(predictor.reviewer)}}}')
