"""The ROC curve as a picture."""

from collections.abc import Sequence
from pathlib import Path

from ledger.errors import InvalidInput
from ledger.extras import require_extra
from ledger.reliability.detection import Detection, compute_roc_area

with require_extra("reliability"):
    from matplotlib.figure import Figure


def plot_roc(curve: Sequence[Detection], selected: Detection, path: Path) -> None:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    false_rates = [0, *(point.false_accepts / point.wrong for point in curve)]
    hit_rates = [0, *(point.hits / point.correct for point in curve)]
    axes.plot([0, 1], [0, 1], color="0.7", linestyle=":", label="Chance")
    axes.plot(false_rates, hit_rates, label=f"Measured, area {compute_roc_area(curve):.3f}")
    label = f"At {selected.threshold:g}: d′ {selected.d_prime}"
    axes.plot(
        selected.false_accepts / selected.wrong, selected.hits / selected.correct, "o", label=label, clip_on=False
    )
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Wrong outputs accepted", ylabel="Correct outputs accepted")
    axes.legend(loc="lower right", frameon=False)
    try:
        figure.savefig(path, dpi=150)
    except ValueError as error:
        raise InvalidInput(f"cannot write {path}: {error}") from None
