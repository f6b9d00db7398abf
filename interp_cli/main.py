"""The top-level commands. They import their dependencies lazily, so that `--help` is fast."""

from typing import Annotated

import typer
from typer import Argument, Option

from interp_cli import (
    acceptance,
    admin,
    cards,
    comparison,
    concepts,
    data,
    exports,
    inference,
    options,
)
from interp_cli.options import Overrides, RunId, open_run
from interp_cli.output import (
    Json,
    format_audit_status,
    format_paper_table,
    open_output,
)
from interp_core.errors import InputError

app = typer.Typer(
    help="Train classifiers whose every concept was reviewed, and certify them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(concepts.app, name="concepts")
app.add_typer(data.app, name="data")
app.add_typer(admin.store_app, name="store")

NoWait = Annotated[
    bool,
    Option(
        "--no-wait",
        help="Return once the run is submitted to Prefect or, "
        "without Prefect or with --reviewer api, once cards await review.",
    ),
]


@app.command("demo")
def run_demo(as_json: Json = False) -> None:
    """Train, review, certify and attack a small network: offline, with the simulated reviewer."""
    with open_output(as_json) as out:
        from flows import control
        from interp_core.config_file import load_config
        from tasks.settings import load_settings

        settings = load_settings().model_copy(update={"prefect_url": ""})
        config = load_config(
            "demo", ["review.reviewer=simulated", "pool.name=demo", "pool.reuse=false"]
        )
        out.print_status(control.train(settings, config, "mnist-sample"), exit_on_failure=True)


@app.command("train")
def train_model(
    config: Annotated[
        str,
        Argument(
            metavar="PRESET|FILE.yaml",
            help="Such as images, table, images-prototypes or mnist, or your own file. "
            "An unknown name lists all presets.",
            show_default=False,
        ),
    ] = "",
    data: Annotated[
        str,
        Option(
            metavar="PATH|NAME",
            help="A directory, zip, table or .npz, local or at s3://; a stored dataset's name; "
            "or mnist-sample. By default the preset's dataset.",
            show_default=False,
        ),
    ] = "",
    eps: Annotated[
        float | None, Option(help="The training ε, as a fraction of a pixel's or column's range.")
    ] = None,
    seed: Annotated[int | None, Option(help="The random seed; by default 0.")] = None,
    overrides: Overrides = None,
    reviewer: Annotated[
        str | None,
        Option(help="label-studio (default), api, simulated, or none (default for prototypes)."),
    ] = None,
    pool: Annotated[str | None, Option(help="The concept pool to use and add to, or none.")] = None,
    parent: Annotated[
        str,
        Option(
            "--from",
            metavar="RUN",
            help="With --data, --revoke or --forbid: the parent run.",
            show_default=False,
        ),
    ] = "",
    revoke: Annotated[
        list[str] | None, Option(metavar="CONCEPT", help="A concept name or card id; repeatable.")
    ] = None,
    forbid: Annotated[
        list[str] | None,
        Option(metavar="CONCEPT", help="As --revoke, and train so that it has no effect."),
    ] = None,
    append: Annotated[
        bool, Option("--append", help="With --from: --data adds to the parent run's samples.")
    ] = False,
    target: options.Target = None,
    task: options.Task = None,
    group: options.Group = None,
    ignore: options.Ignore = None,
    categories: options.Categories = None,
    keep: options.Keep = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    side: options.Side = None,
    exclude: options.Exclude = None,
    label_pattern: options.LabelPattern = None,
    skip_broken: options.SkipBroken = False,
    no_wait: NoWait = False,
    as_json: Json = False,
) -> None:
    """Train a network, have it reviewed, then evaluate it and write a report."""
    with open_output(as_json) as out:
        from flows import control
        from interp_core.config_file import load_config
        from tasks.settings import load_settings

        option_values = {"seed": seed, "review.reviewer": reviewer, "pool.name": pool}
        all_overrides = [
            *(overrides or ()),
            *(f"{key}={value}" for key, value in option_values.items() if value is not None),
        ]
        all_overrides += options.DataOptions(
            target=target,
            task=task,
            group=group,
            ignore=ignore,
            categories=categories,
            keep=keep,
            header=header,
            decimal=decimal,
            sheet=sheet,
            side=side,
            exclude=exclude,
            label_pattern=label_pattern,
            skip_broken=skip_broken,
        ).to_overrides()
        if parent and data and not (config or revoke or forbid) and eps is None:
            from tasks.runs.evaluations import resolve_run_reference

            parent_run = resolve_run_reference(load_settings(), parent)
            status = control.update_run(
                parent_run, data, append=append, overrides=all_overrides, wait=not no_wait
            )
            out.print_status(status, exit_on_failure=True)
            return
        if append:
            raise InputError("--append needs --from and --data, and no config.")
        if parent or revoke or forbid:
            if (
                not (parent and (revoke or forbid))
                or config
                or data
                or all_overrides
                or eps is not None
            ):
                raise InputError(
                    "Pass --from with --data, --revoke or --forbid, and no config or overrides."
                )
            out.print_status(
                control.train_from_parent(
                    open_run(parent), revoke or (), forbid=forbid or (), wait=not no_wait
                ),
                exit_on_failure=True,
            )
            return
        run_config = load_config(config, all_overrides, eps=eps)
        status = control.train(load_settings(), run_config, data, wait=not no_wait)
        out.print_status(status, exit_on_failure=True)


@app.command("resume")
def resume_run(run_id: RunId, no_wait: NoWait = False, as_json: Json = False) -> None:
    """Resume a run from its last completed step. A stopped run gets more rounds."""
    with open_output(as_json) as out:
        from flows import control

        out.print_status(
            control.resume_run(open_run(run_id), wait=not no_wait), exit_on_failure=True
        )


@app.command("cancel")
def cancel_run(run_id: RunId, as_json: Json = False) -> None:
    """Stop a run and withdraw its open cards. Completed steps are kept."""
    with open_output(as_json) as out:
        from flows import control

        out.print_status(control.cancel_run(open_run(run_id)))


@app.command("close")
def close_round(run_id: RunId, as_json: Json = False) -> None:
    """Close the open round early. A card without enough votes is not accepted."""
    with open_output(as_json) as out:
        from flows import control

        out.print_status(control.close_round(open_run(run_id)))


@app.command("status")
def show_status(run_id: RunId, as_json: Json = False) -> None:
    """Show a run's state and, once it has completed, its results."""
    with open_output(as_json) as out:
        from flows import control

        out.print_status(control.get_run_status(open_run(run_id)))


@app.command("runs")
def list_runs(
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="List only the N newest runs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the runs, newest first."""
    with open_output(as_json) as out:
        from flows.run_listing import iterate_run_statuses
        from interp_cli.run_table import print_run_listing
        from tasks.settings import load_settings

        print_run_listing(out, iterate_run_statuses(load_settings(), limit=limit))


@app.command("evaluate")
def evaluate_model(
    run_id: RunId,
    eps: Annotated[
        list[float] | None, Option(help="An ε to evaluate at; repeatable. By default the run's.")
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Also train and evaluate the baseline networks.")
    ] = False,
    data: Annotated[
        str,
        Option(
            metavar="PATH|NAME",
            help="Data to evaluate on instead of the test split.",
            show_default=False,
        ),
    ] = "",
    exclude: options.Exclude = None,
    label_pattern: options.LabelPattern = None,
    without: options.Without = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Certify and attack a finished model, and write a report."""
    with open_output(as_json) as out:
        from flows import control
        from tasks.runs.evaluations import resolve_run_reference
        from tasks.settings import load_settings

        run = resolve_run_reference(load_settings(), run_id)
        out.print_status(
            control.evaluate_run(
                control.refit_without(run, without or ()),
                eps=eps or (),
                baselines=baselines,
                changes=overrides or (),
                data=data,
                data_overrides=options.DataOptions(
                    exclude=exclude, label_pattern=label_pattern
                ).to_overrides(),
            )
        )


@app.command("audit")
def audit_concepts(
    run_id: RunId,
    pairs: Annotated[int, Option(help="The number of pairs per concept.")] = 20,
    budget: Annotated[int, Option(help="The maximum total number of pairs.")] = 400,
    seed: Annotated[int, Option(help="A different seed starts a new audit.")] = 0,
    close: Annotated[
        bool, Option("--close", help="End the audit with the answers submitted so far.")
    ] = False,
    no_wait: Annotated[
        bool, Option("--no-wait", help="Return once the pairs await review.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a blind test in Label Studio of whether the concept names are accurate."""
    with open_output(as_json) as out:
        from flows import audit_control
        from tasks.runs.audits import Audit

        requested_audit = Audit.from_request(
            open_run(run_id), pairs=pairs, budget=budget, seed=seed
        )
        status = audit_control.run_audit(requested_audit, wait=not no_wait, close=close)
        out.print_result(
            status.model_dump(mode="json", exclude_none=True), *format_audit_status(status)
        )


@app.command("tables")
def show_paper_tables(
    run_ids: Annotated[
        list[str], Argument(metavar="RUN...", help="Runs on a dataset with published results.")
    ],
    as_json: Json = False,
) -> None:
    """Reproduce the tables of Pan and Zhang (2021) or Huai et al. (2022) for the given runs."""
    with open_output(as_json) as out:
        from flows.paper_tables import measure_paper_tables

        runs = [open_run(run_id) for run_id in run_ids]
        results = [result for run in runs for result in measure_paper_tables(run)]
        parts = [part for result in results for part in format_paper_table(result)]
        out.print_result({"tables": [result.model_dump() for result in results]}, *parts)


app.command("cards")(cards.list_cards)
app.command("verdict")(cards.give_verdict)
app.command("compare")(comparison.compare_models)
app.command("inspect")(data.inspect_dataset)
app.command("predict")(inference.predict_labels)
app.command("explain")(inference.explain_predictions)
app.command("export")(exports.export_model)
app.command("verify")(exports.verify_model)
app.command("check")(acceptance.check_acceptance)
app.command("up")(admin.start_services)
app.command("down")(admin.stop_services)
app.command("doctor")(admin.check_services)
app.command("reviewers")(admin.manage_reviewers)
