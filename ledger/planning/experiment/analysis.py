"""Aggregates trial results and predictions into one JSON document, which is the report's only input."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean, median
from typing import Any

from ledger.planning.experiment import inference
from ledger.planning.experiment.design import BATCH_SIZE, CELLS, DOMAIN_COUNT, Design, Trial
from ledger.planning.experiment.measures import MEASURES, TrialResult
from ledger.planning.experiment.workload import compute_overlap, make_tasks
from ledger.planning.model import Model, predict_rounds_to_cooperation

Json = dict[str, Any]

CONTRASTS = (("gates", "neither"), ("zones", "neither"), ("both", "neither"), ("both", "gates"))

# The predictions of the theory's authors, who published no run. The simulation does not read them.
PREDICTED: dict[str, Json] = {
    "neither": {"conflict_rate": 0.32, "evidence_rate": 0.15, "completion": 0.44, "rounds": "never"},
    "gates": {"conflict_rate": 0.18, "evidence_rate": 0.89, "completion": 0.72, "rounds": "under 12"},
    "zones": {"conflict_rate": 0.08, "evidence_rate": 0.20, "completion": 0.85, "rounds": "never"},
    "both": {"conflict_rate": 0.03, "evidence_rate": 0.95, "completion": 0.987, "rounds": "under 12"},
}


def analyse_results(design: Design, results: Mapping[Trial, TrialResult]) -> Json:
    test_count = len(design.teams) * len(MEASURES) * (3 + len(CONTRASTS))
    return {
        "version": 1,
        "design": asdict(design) | {"batch": BATCH_SIZE, "zones": DOMAIN_COUNT, "tests": test_count},
        "overlap": _compute_overlaps(design),
        "verified": {"ledgers": len(results), "events": sum(result.events for result in results.values())},
        "predicted": PREDICTED,
        "teams": [_analyse_team(design, agents, results, test_count) for agents in design.teams],
        "by_agents": [
            _summarize_team_size(agents, [results[trial] for trial in trials])
            for agents, trials in design.build_agent_count_sweep().items()
        ],
        "growth": _fit_conflict_growth(design, results),
        "by_strength": [
            {"strength": strength} | _summarize_cell(trials, results)
            for strength, trials in design.build_strength_sweep().items()
        ],
        "trials": [asdict(trial) | asdict(result) for trial, result in results.items()],
    }


def _compute_overlaps(design: Design) -> Json:
    workloads = [make_tasks(seed, design.tasks) for seed in range(design.seeds)]
    kinds = {"any": None, "within_zone": True, "across_zones": False}
    return {
        name: fmean(compute_overlap(tasks, same_domain=same) for tasks in workloads) for name, same in kinds.items()
    }


def _analyse_team(design: Design, agents: int, results: Mapping[Trial, TrialResult], test_count: int) -> Json:
    def add_adjusted_p(test: inference.AnovaTerm | inference.Contrast) -> Json:
        return asdict(test) | {"p_adjusted": inference.apply_bonferroni(test.p, test_count)}

    trials = {name: design.list_cell_trials(agents, name) for name in CELLS}
    anova, contrasts = {}, {}
    for measure in MEASURES:
        samples = {name: [getattr(results[trial], measure) for trial in trials[name]] for name in CELLS}
        terms = inference.run_anova({CELLS[name]: sample for name, sample in samples.items()})
        anova[measure] = {name: add_adjusted_p(term) for name, term in terms.items()}
        contrasts[measure] = {
            f"{a} − {b}": add_adjusted_p(inference.compute_contrast(samples[a], samples[b])) for a, b in CONTRASTS
        }
    cells = {name: _summarize_cell(trials[name], results) for name in CELLS}
    return {"agents": agents, "cells": cells, "anova": anova, "contrasts": contrasts}


def _summarize_cell(trials: Sequence[Trial], results: Mapping[Trial, TrialResult]) -> Json:
    runs = [results[trial] for trial in trials]
    rounds = [run.rounds_to_cooperation for run in runs if run.rounds_to_cooperation is not None]
    model, zones, strength = Model(trials[0].agents), trials[0].zone_count, trials[0].strength or 0.0
    return {measure: _summarize_sample([getattr(run, measure) for run in runs]) for measure in MEASURES} | {
        "rounds": {"reached": len(rounds), "of": len(runs), "median": median(rounds) if rounds else None},
        "cooperation": [fmean(shares) for shares in zip(*(run.cooperation for run in runs), strict=False)],
        "counts": _compute_mean_counts([run.counts for run in runs]),
        "refusals": _compute_mean_counts([run.refusals for run in runs]),
        "model": {
            "conflict_rate": model.compute_exposure(zones),
            "evidence_rate": 1 - model.compute_expected_defection(strength, zones),
            "completion": model.compute_completion(strength, zones),
            "rounds": predict_rounds_to_cooperation(model.compute_gain(strength, zones)),
        },
    }


def _summarize_team_size(agents: int, runs: Sequence[TrialResult]) -> Json:
    model = Model(agents, base=1)
    return {
        "agents": agents,
        "conflicts": _summarize_sample([run.conflict_rate * agents for run in runs]),  # per round of one task per agent
        "throughput": _summarize_sample([run.throughput for run in runs]),
        "model": {"conflicts": model.compute_conflicts(), "throughput": model.compute_defecting_throughput()},
    }


def _fit_conflict_growth(design: Design, results: Mapping[Trial, TrialResult]) -> Json | None:
    """Fit conflicts = αn², and conflicts ∝ n^k, to the mean at each agent count n."""
    means = {
        n: n * fmean(results[trial].conflict_rate for trial in trials)
        for n, trials in design.build_agent_count_sweep().items()
    }
    logs = {math.log(n): math.log(mean) for n, mean in means.items() if mean}
    if len(logs) < 3:
        return None
    return {
        "alpha": sum(mean * n**2 for n, mean in means.items()) / sum(n**4 for n in means),
        "exponent": asdict(inference.estimate_slope(list(logs), list(logs.values()))),
    }


def _summarize_sample(sample: inference.Sample) -> Json:
    return asdict(inference.estimate_mean(sample))


def _compute_mean_counts(counts: Sequence[Mapping[str, int]]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for run_counts in counts:
        totals.update(run_counts)
    return {name: total / len(counts) for name, total in totals.items()}
