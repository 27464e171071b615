"""Plots of recorded numbers: the distribution of the deltas, and an ablation's validation curves."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hdcn.data.shard_reader import Shards
from hdcn.experiments.ablation_record import Ablation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_REGION_LABEL_STYLE: dict[str, Any] = {
    "ha": "center",
    "va": "center",
    "size": 9,
    "bbox": {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "boxstyle": "round,pad=0.2"},
}


def encode_figure(figure: "Figure", file_format: str = "png", dpi: int = 150) -> bytes:
    """Return `figure` as a PNG, SVG or PDF file. A PDF embeds TrueType fonts, which publishers require."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=file_format, dpi=dpi)
    return buffer.getvalue()


def plot_delta_density(shards: Shards) -> "Figure | None":
    """Plot the patch count over delta_o and delta_r, with Table 1's regions. None if the shards have no histogram."""
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure  # slow to import

    if not shards.delta_histogram:
        return None
    edges, counts = shards.delta_histogram
    figure = Figure(figsize=(6.6, 5), layout="constrained")
    axes = figure.add_subplot()
    norm = LogNorm(1, max(2, counts.max()))
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_equal(counts.T, 0), cmap="Blues", norm=norm)
    figure.colorbar(mesh, label="patches per bin")
    _draw_part_regions(axes, shards, limit=edges[-1])
    axes.set(xlim=(0, edges[-1]), ylim=(0, edges[-1]))
    axes.set(xlabel=r"$\delta_o$ (relative ALGD of the patch)", ylabel=r"$\delta_r$ (relative ALGD of its residual)")
    return figure


def plot_ablation_curves(ablation: Ablation) -> "Figure":
    """Plot each variant's mean validation PSNR, in a band of one standard deviation over the seeds."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot()
    for variant in ablation.variants:
        curves = [np.array(ablation.curves[name]).T for name in ablation.list_run_names(variant)]
        iterations = curves[0][0]
        psnrs = np.array([np.interp(iterations, *curve) for curve in curves])  # time budgets give unequal iterations
        mean = psnrs.mean(axis=0)
        (line,) = axes.plot(iterations, mean, marker=".", label=ablation.get_title(variant))
        if ablation.seed_count > 1:
            deviation = psnrs.std(axis=0, ddof=1)
            axes.fill_between(iterations, mean - deviation, mean + deviation, color=line.get_color(), alpha=0.2, lw=0)
    _mark_stages(axes, ablation.recipe.stage_ends)
    axes.set(xlabel="iteration", ylabel="validation PSNR at x2 (dB)")
    axes.set_xlim(left=0)
    axes.legend(loc="lower right")
    return figure


def _draw_part_regions(axes: "Axes", shards: Shards, limit: float) -> None:
    fields = shards.recipe_fields
    drop_r = fields["drop_delta_r"]
    part1_o = fields["part1_delta_o"]
    part1_r = max(drop_r, fields["part1_delta_r"])
    part2_o = fields["part2_delta_o"]
    part2_top = limit if part2_o < part1_o else part1_r
    style: dict[str, Any] = {"color": "#c0392b", "linewidth": 1.2}
    axes.axhspan(0, drop_r, color="gray", alpha=0.3, linewidth=0)
    axes.axhline(drop_r, **style)
    axes.plot([part1_o, part1_o, limit], [limit, part1_r, part1_r], **style)
    axes.plot([part2_o, part2_o], [drop_r, part2_top], **style)
    right = 0.85 * limit
    labels = [
        ("Part 1", right, 0.85 * limit),
        ("Part 2", right, (drop_r + part1_r) / 2),
        ("remainder", min(part1_o, part2_o) / 2, 0.85 * limit),
        ("dropped", right, drop_r / 2),
    ]
    for (name, x, y), count in zip(labels, [*shards.sizes, shards.counts["dropped"]], strict=True):
        if count and max(x, y) < limit:
            axes.text(x, y, f"{name}\n{count / shards.counts['patches']:.0%}", **_REGION_LABEL_STYLE)


def _mark_stages(axes: "Axes", stage_ends: Sequence[int]) -> None:
    for stage, (start, end) in enumerate(zip([0, *stage_ends], stage_ends, strict=False), 1):
        axes.axvline(end, color="gray", linestyle=":", linewidth=0.8)
        transform = axes.get_xaxis_transform()
        axes.text((start + end) / 2, 1.01, f"stage {stage}", transform=transform, ha="center", va="bottom", size=9)
