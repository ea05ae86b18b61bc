"""`ledger reliability`: how well a verifier tells correct outputs from wrong ones."""

from dataclasses import asdict
from pathlib import Path

import click

import ledger
from ledger.cli.files import EXISTING_FILE
from ledger.cli.output import json_option, print_fields, print_json
from ledger.errors import InvalidInput
from ledger.reliability import (
    RetryLift,
    Trial,
    best_threshold,
    compute_retry_lift,
    compute_roc_curve,
    measure_detection,
)
from ledger.reliability.detection import compute_roc_area
from ledger.reliability.ledger_trials import load_audited_trials
from ledger.reliability.score_file import read_trials

_COST = click.FloatRange(0, min_open=True)
_ERROR_DESCRIPTIONS = {
    "random": "random: a second attempt is as good as a first, so retrying can mend them",
    "systematic": "systematic: items that fail once tend to fail again, and retrying cannot mend those",
    "unknown": "too few wrong attempts were retried to tell whether they are random",
}


@click.command()
@click.argument("file", required=False, type=EXISTING_FILE)
@click.option("--threshold", type=float, help="Accept at score >= this.  [default: the one that costs least]")
@click.option("--cost-false-accept", "false_accept", type=_COST, default=1.0, show_default=True)
@click.option("--cost-false-reject", "false_reject", type=_COST, default=1.0, show_default=True)
@click.option("--budget", type=click.IntRange(1), default=3, show_default=True, help="Attempts, for the retry lift.")
@click.option("--verifier", help="Without FILE: which verifier's audited attempts to measure.")
@click.option("--zone", default="*", metavar="PATTERN", help="Without FILE: where to look.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Write the ROC curve: .png, .svg or .pdf."
)
@json_option
def reliability(
    file: Path | None,
    threshold: float | None,
    false_accept: float,
    false_reject: float,
    budget: int,
    verifier: str | None,
    zone: str,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Measure a verifier, from FILE or from the ledger's audited outcomes.

    FILE is CSV or JSON Lines with `score` and `correct`. Rows that share an `item` are attempts at it, in order,
    and give the lift from retrying.
    """
    trials = read_trials(file) if file else _load_ledger_trials(zone, verifier)
    curve, best = (
        compute_roc_curve(trials),
        best_threshold(trials, false_accept=false_accept, false_reject=false_reject),
    )
    detection = best if threshold is None else measure_detection(trials, threshold)
    items = [trial.item for trial in trials if trial.item is not None]
    lift = compute_retry_lift(trials, detection.threshold, budget) if len(set(items)) < len(items) else None
    if plot:
        from ledger.reliability.plot import plot_roc

        plot_roc(curve, detection, plot)

    best_beta = best.compute_best_beta(false_accept, false_reject)
    if as_json:
        points = [
            {"threshold": each.threshold, "hits": each.hits, "false_accepts": each.false_accepts} for each in curve
        ]
        costs = {
            "best_threshold": best.threshold,
            "best_beta": best_beta,
            "area": compute_roc_area(curve),
            "roc": points,
        }
        return print_json(detection.row() | costs | {"retry": lift and asdict(lift) | {"lift": lift.lift}})
    cost = best.compute_mean_cost(false_accept, false_reject)
    return print_fields(
        {
            "Measured at": f"score >= {detection.threshold:g}",
            "Accepted": (
                f"{detection.hits} of {detection.correct} correct, {detection.false_accepts} of {detection.wrong} wrong"
            ),
            "d′": detection.d_prime,
            "β": detection.beta,
            "ROC area": f"{compute_roc_area(curve):.3f}",
            "Least cost": f"{cost:.3f} an output, at score >= {best.threshold:g} (the best β is {best_beta:.3f})",
            **(_format_lift_fields(lift) if lift else {}),
            "Warning": detection.warning,
        }
    )


def _load_ledger_trials(zone: str, verifier: str | None) -> list[Trial]:
    with ledger.connect() as client:
        trials = load_audited_trials(client, zone)
    if not trials:
        raise InvalidInput("no scored attempt or decision in the ledger has an audit finding; give a FILE instead")
    if verifier is None and len(trials) == 1:
        (verifier,) = trials
    if verifier not in trials:
        raise InvalidInput(f"--verifier: expected one of {list(trials)}, got {verifier!r}")
    return trials[verifier]


def _format_lift_fields(lift: RetryLift) -> dict[str, str]:
    counts = f"{lift.mended} mended, {lift.spoiled} spoiled, {lift.exhausted} exhausted, of {lift.items}"
    return {
        "Retry lift": f"{lift.lift:+.1%}, p = {lift.p_value:.3g} ({counts})",
        "Errors": _ERROR_DESCRIPTIONS[lift.errors],
    }
