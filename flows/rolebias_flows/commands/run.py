"""The commands that run models."""

import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from rolebias_flows.completion import complete_study
from rolebias_flows.options import (
    PARTLY_FAILED,
    PATH,
    STOPPED,
    encoding_option,
    engine_options,
    items_option,
    limit_option,
    offline_option,
    precision_option,
)

log = logging.getLogger("rolebias")


@click.command()
@click.argument("sweep_file", metavar="[SWEEP.yaml]", type=PATH, required=False)
@engine_options
@click.option(
    "-s",
    "--study",
    "studies",
    multiple=True,
    metavar="STUDY[:PROBE]",
    shell_complete=complete_study,
    help="An installed study, or the path of your own. An unknown name lists the installed ones. "
    "It replaces the file's list of studies.",
)
@items_option
@limit_option
@precision_option
@click.option(
    "--mode",
    "modes",
    multiple=True,
    type=click.Choice(["logprob", "generate"]),
    help="Score the possible answers (the default), or parse a written reply.",
)
@click.option(
    "--out", metavar="DIR", help="The output folder, or s3://BUCKET/PREFIX. The default is runs/default."
)
@click.option(
    "--add", is_flag=True, default=None, help="Keep the folder's other models and studies in its tables."
)
@offline_option
@click.option(
    "--audit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Ask each model N of its stored requests again, and report the drift.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Check all that needs no weights, and write nothing. It prints the first round's requests and "
    "tokens, how many are stored, the most that all rounds can take, and the placement on GPUs.",
)
def run(
    sweep_file: Path | None, assignments: tuple[str, ...], dry_run: bool, items: str | None, **options: Any
) -> None:
    """Runs or resumes a sweep, then prints the headline table.

    Options override the file. `-m`, `-s`, `--mode` and `--set` can be repeated.

    \b
    Example:
      rolebias run -m HuggingFaceTB/SmolLM2-135M-Instruct -s deference --limit 5 --out runs/first
    """
    log.info("Reading the settings, items and models.")
    from rolebias.sweep.settings import load_sweep
    from rolebias_flows.failures import reporting_failure

    with nullcontext() if dry_run else reporting_failure():
        # `items` goes last, because it belongs to whichever study the others leave.
        sweep = load_sweep(sweep_file, options | {"items": items}, assignments)
    if dry_run:
        from rolebias.ops.dry_run import print_dry_run
        from rolebias.ops.fetch import staged_only

        with staged_only(sweep):
            sys.exit(0 if print_dry_run(sweep) else PARTLY_FAILED)

    from rolebias.report.steps import print_steps
    from rolebias.report.terminal import print_metrics, print_precision
    from rolebias.sweep.audit import print_audit
    from rolebias_flows.flows import summary, sweep_flow

    outcome, _ = sweep_flow(sweep)
    print_metrics(outcome.metrics, outcome.catalog)
    print_steps(outcome.comparisons, outcome.catalog)
    print_precision(outcome.metrics, outcome.precision, outcome.followable)
    if outcome.audit:
        print_audit(outcome.audit)
    log.info("%s", summary(outcome))
    if outcome.stopped:
        log.warning("The run was stopped before every model had finished. Run it again to go on.")
    sys.exit(STOPPED if outcome.stopped else 0 if outcome.complete else PARTLY_FAILED)


@click.command()
@click.argument("requests", metavar="REQUESTS.jsonl", type=PATH)
@encoding_option
@engine_options
@click.option(
    "--out",
    type=PATH,
    required=True,
    metavar="FILE.parquet",
    help="Where to write id, logprobs, status and error. Only a file of earlier scores is replaced.",
)
def score(
    requests: Path, encoding: str | None, assignments: tuple[str, ...], out: Path, **options: Any
) -> None:
    """Scores your own prompts.

    Each line of the file has `id`, `messages`, `candidates` and, optionally, `prefill`.

    \b
    Example:
      rolebias score prompts.jsonl -m HuggingFaceTB/SmolLM2-135M-Instruct --out scores.parquet
    """
    log.info("Reading the prompts and the model.")
    from rolebias.items.source import Source
    from rolebias.ops.fetch import staged_only
    from rolebias.sweep.settings import load_sweep
    from rolebias_flows.flows import score_prompts

    sweep = load_sweep(None, options, assignments)
    with staged_only(sweep):
        failed = score_prompts(Source(str(requests), encoding=encoding), sweep, out)
    log.info("Scores are in %s.", out)
    sys.exit(PARTLY_FAILED if failed else 0)
