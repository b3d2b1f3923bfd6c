"""`wilks predict`: a target of a saved fit at new rows."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import Any

import wilks
from wilks.cli.common import format_json, get_user_options, print_notes, write_output
from wilks.cli.inputs import open_input_table, parse_covariates
from wilks.errors import DataError
from wilks.output.file_writer import validate_output_path
from wilks.output.formatting import format_number, format_percent
from wilks.output.tables import format_csv


def run_predict(arguments: Namespace) -> None:
    """Print the target with its confidence interval at each row of a file, at --at, or at the fitted rows."""
    if arguments.file is not None and arguments.at:
        raise DataError("Give the covariates either in FILE or with --at, not both.")
    table = None if arguments.file is None else open_input_table(arguments)
    inputs = [arguments.model, *(table.files if table is not None else ())]
    if arguments.output is not None:
        validate_output_path(arguments.output, inputs)
    fit = wilks.load(arguments.model)
    data: Any = {name: [value] for name, value in parse_covariates(arguments.at, fit).items()} or table
    prediction = fit.predict(data, arguments.target)
    if arguments.new_observation and not isinstance(prediction, wilks.Prediction):
        raise DataError("--new-observation does not apply to the probabilities of levels.")
    options = get_user_options(arguments, "level", "method", "new_observation")
    frame = prediction.to_frame(**options).reset_index(names="row")
    header, rows = list(frame.columns), list(frame.itertuples(index=False, name=None))
    summary = prediction._build_summary()
    if arguments.json:
        text = format_json([dict(zip(header, row, strict=True)) for row in rows])
    elif arguments.csv:
        text = format_csv(header, rows)
    else:
        level = format_percent(options.get("level", 0.95))
        labels = {"value": getattr(prediction, "target", "probability"), "lower": f"{level} lower"}
        cells = [[format_number(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
        header = [labels.get(name, name) for name in header]
        text = replace(summary, header=header, rows=cells, left_aligned=(), footer=()).render_text()
    print_notes(summary.notes if arguments.json or arguments.csv else ())
    write_output(text, arguments, inputs)
