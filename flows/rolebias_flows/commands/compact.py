"""Makes an output folder's store smaller."""

import click


@click.command()
@click.argument("folder", metavar="DIR")
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="Keep the responses of the latest N runs. The default is all runs in the history.",
)
@click.option("--seal", is_flag=True, help="Also remove all stored prompts, and encrypt the stored replies.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Print the counts and an estimate of the size. It changes nothing, and needs no lease.",
)
def compact(folder: str, keep: int | None, seal: bool, dry_run: bool) -> None:
    """Merges small shards, and drops the responses that no kept run uses.

    Published tables and the history stay. So does what an interrupted run has stored since the latest
    run, and all of a model that the latest run did not finish.

    \b
    Example:
      rolebias compact runs/nightly --keep 7
    """
    from rolebias.ops.compaction import compact
    from rolebias.store.folder import OutputFolder

    counts = compact(OutputFolder(folder), keep, dry_run=dry_run, seal=seal)
    kept, dropped, about = ("Would keep", "drop", "about ") if dry_run else ("Kept", "dropped", "")
    click.echo(
        f"{kept} {counts['kept']:,} responses and {dropped} {counts['dropped']:,}. "
        f"Shards: {counts['files_before']:,} to {counts['files_after']:,}. "
        f"Size: {counts['bytes_before'] / 1e6:,.2f} MB to {about}{counts['bytes_after'] / 1e6:,.2f} MB."
    )
