"""Operator commands: the service stack, its health, the store and the reviewers."""

from typing import Annotated

import typer
from typer import Argument, Option

from interp_cli.output import Json, open_output

store_app = typer.Typer(help="Clean, check and copy the store.", no_args_is_help=True)

Port = Annotated[int | None, Option(min=1, max=65535, show_default=False)]


def start_services(
    prefect_port: Port = None,
    label_studio_port: Port = None,
    minio_port: Port = None,
    report_port: Port = None,
    as_json: Json = False,
) -> None:
    """Start Prefect, its workers, Label Studio and the report server; MinIO if it is the store."""
    with open_output(as_json) as out:
        from infra import stack
        from tasks.settings import load_settings

        ports = {"prefect": prefect_port, "label_studio": label_studio_port, "minio": minio_port}
        ports["report"] = report_port
        port_overrides = {f"{name}_port": port for name, port in ports.items() if port}
        stack_info = stack.start_stack(load_settings().model_copy(update=port_overrides))
        out.print_result(
            stack_info.model_dump(mode="json"),
            f"Prefect           {stack_info.prefect_url}  (password: INTERP_PREFECT_AUTH)",
            f"Label Studio      {stack_info.label_studio_url}  "
            f"({stack_info.label_studio_user}, INTERP_LABEL_STUDIO_PASSWORD)",
            f"Reports           {stack_info.report_url}  (USER:PASSWORD in INTERP_REPORT_AUTH)",
            f"Invite reviewers  {stack_info.invitation_url}",
            *([f"MinIO             {stack_info.minio_url}"] if stack_info.minio_url else []),
            f"Secrets           {stack_info.env_file}",
            f"Logs              {stack_info.logs}",
        )


def stop_services(as_json: Json = False) -> None:
    """Stop what `interp up` started. Runs, cards and verdicts are kept."""
    with open_output(as_json) as out:
        from infra import stack
        from tasks.settings import load_settings

        was_running = stack.stop_stack(load_settings())
        out.print_result(
            {"stopped": was_running},
            "The stack is down." if was_running else "No stack was running.",
        )


def check_services(as_json: Json = False) -> None:
    """Check every service, credential, work pool and device, and suggest a fix for failures."""
    with open_output(as_json) as out:
        from infra.doctor import run_diagnostics
        from tasks.settings import load_settings

        out.print_checks("healthy", run_diagnostics(load_settings()))


def manage_reviewers(
    remove: Annotated[
        str, Option(metavar="EMAIL", help="Revoke this reviewer's access.", show_default=False)
    ] = "",
    as_json: Json = False,
) -> None:
    """List the reviewers, and print the invitation URL for new ones."""
    with open_output(as_json) as out:
        from review.label_studio import members
        from review.label_studio.project import connect_to_label_studio
        from tasks.runs.reviews import get_label_studio_credentials
        from tasks.settings import load_settings

        settings = load_settings()
        with connect_to_label_studio(*get_label_studio_credentials(settings)) as client:
            if remove:
                members.remove_member(client, remove)
            members.delete_soft_deleted_accounts(client)
            emails = sorted(members.list_members(client))
            url = members.get_invitation_url(client, settings.label_studio_browser_url)
        out.print_result(
            {"reviewers": emails, "invitation_url": url}, *emails, f"Invite others: {url}"
        )


@store_app.command("clean")
def clean_store(
    days: Annotated[
        float | None,
        Option(
            "--older-than",
            metavar="DAYS",
            min=0,
            max=100_000,
            help="Also remove runs that ended without a model, unused data and finished review "
            "projects older than this.",
        ),
    ] = None,
    run: Annotated[
        list[str] | None,
        Option(help="Also remove this run, its model, and its data if unused; repeatable."),
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also remove every version of this dataset; repeatable."),
    ] = None,
    with_concepts: Annotated[
        bool, Option("--with-concepts", help="With --run: also remove its concepts from the pool.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be removed.")] = False,
    as_json: Json = False,
) -> None:
    """Remove orphaned files of failed attempts. Files that a model or pool needs are kept."""
    with open_output(as_json) as out:
        from flows import control
        from tasks.operations import garbage_collection
        from tasks.settings import load_settings

        settings = load_settings()
        result = garbage_collection.collect_garbage(
            settings,
            active_run_ids=control.list_active_run_ids(settings),
            max_age_days=days,
            requested_run_ids=run or (),
            requested_data_names=data or (),
            with_concepts=with_concepts,
            dry_run=dry_run,
        )
        verb = "Would remove" if dry_run else "Removed"
        out.print_result(
            result.model_dump() | {"dry_run": dry_run},
            *(f"{verb} {name}" for name in (*result.runs, *result.data, *result.projects)),
            *(f"Keeping {name}, since {reason}." for name, reason in result.kept.items()),
            f"{verb} {result.files} files, {result.bytes / 2**20:.1f} MiB.",
        )


@store_app.command("check")
def check_store(as_json: Json = False) -> None:
    """Read every record and file, and list those that fail their checksum."""
    with open_output(as_json) as out:
        from tasks.runs.run import open_store
        from tasks.settings import load_settings

        record_count, errors = open_store(load_settings()).verify_records("")
        out.print_result(
            {"records": record_count, "damaged": errors},
            *errors,
            f"{record_count} records, {len(errors)} errors.",
        )
        if errors:
            raise typer.Exit(1)


@store_app.command("copy")
def copy_records(
    target: Annotated[
        str, Argument(metavar="TO", help="s3://BUCKET/PREFIX, minio, folder, or a path.")
    ],
    source: Annotated[
        str,
        Option(
            "--from",
            help="The source, in the same forms as TO; by default the configured store.",
            show_default=False,
        ),
    ] = "",
    as_json: Json = False,
) -> None:
    """Copy what the target lacks, and verify the rest: to migrate to S3, back up or restore."""
    with open_output(as_json) as out:
        from interp_core.errors import InputError
        from tasks.runs.run import open_store
        from tasks.settings import load_settings
        from tasks.store.copy import copy_store

        settings = load_settings()
        if (source := source or settings.store) == target:
            raise InputError(
                f"The source and the target are both {target}. Set the source with --from."
            )
        result = copy_store(open_store(settings, source), open_store(settings, target))
        if not any(result.model_dump().values()):
            raise InputError(f"There are no records in {source}. Check --from.")
        out.print_result(
            result.model_dump(),
            *result.damaged,
            *(
                f"{key} differs between the stores. The target was not changed."
                for key in result.conflicts
            ),
            *(f"Replaced damaged files of {key} in the target." for key in result.repaired),
            f"Copied {result.copied} records; {result.present} were already present.",
            *(["The copy is incomplete."] if result.damaged or result.conflicts else []),
        )
        if result.damaged or result.conflicts:
            raise typer.Exit(1)
