"""Regenerate docs/images: `python docs/make_images.py`. Takes about 30 seconds."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import wilks
from wilks.output.plot_renderer import SECONDARY_COLOR, SERIES_COLORS
from wilks.output.plots import plot_coverage

DOCS_DIRECTORY = Path(__file__).parent
EXAMPLES_DIRECTORY = DOCS_DIRECTORY.parent / "examples"


def create_subplots(count, width=4.4, height=3.3):
    figure = Figure(figsize=(width * count, height), layout="constrained")
    return figure, figure.subplots(1, count)


def save_figure(figure, name, dpi=100):
    figure.savefig(
        DOCS_DIRECTORY / "images" / name, dpi=dpi, metadata={"Software": None}, pil_kwargs={"optimize": True}
    )


def create_readme_image(bearings):
    figure, (left, right) = create_subplots(2, 5.2, 3.7)
    bearings.plot("survival", ax=left)
    left.set_title("23 ball bearings and their Weibull fit", loc="left", fontsize="medium", fontweight="bold")
    left.set_xlabel("life, in millions of revolutions")
    sizes = [5, 7, 10, 15, 23, 35, 60, 100]
    for method, name, color_index in (
        ("wald", "Wald", 1),
        ("profile", "profile likelihood", 2),
        ("rstar", "r*, the default", 0),
    ):
        study = wilks.coverage("weibull", bearings.estimates, sizes, "quantile(0.1)", method, replicates=40_000, rng=1)
        right.plot(
            sizes, 100 * study.above, "o-", color=SERIES_COLORS[color_index], linewidth=2, markersize=4, label=name
        )
        print(name, np.round(100 * study.above, 2))
    right.axhline(2.5, color=SECONDARY_COLOR, linestyle=(0, (2, 2)), linewidth=1, label="promised: 2.5%", zorder=1)
    right.set(xscale="log", xlabel="sample size", ylabel="95% intervals wholly above the truth", ylim=(0, None))
    right.set_xticks([5, 10, 23, 50, 100], [5, 10, 23, 50, 100])
    right.minorticks_off()
    right.yaxis.set_major_formatter("{x:g}%")
    right.set_title("How often the 10% life is overstated", loc="left", fontsize="medium", fontweight="bold")
    right.spines[["top", "right"]].set_visible(False)
    right.spines[["left", "bottom"]].set_color(SECONDARY_COLOR)
    right.tick_params(color=SECONDARY_COLOR, labelsize="small")
    right.grid(color=SECONDARY_COLOR, alpha=0.18, linewidth=0.6)
    right.legend(fontsize="small", edgecolor="none")
    save_figure(figure, "readme.png", 150)


def create_paper_image():
    fit = wilks.fit("hours ~ load + site", "weibull", data=EXAMPLES_DIRECTORY / "pumps.csv", event="failed")
    effects = {"Desert": "site[T.desert]", "Valley": "site[T.valley]", "Load + 0.1": "exp(0.1 * load)"}
    figure, (left, right) = create_subplots(2)
    fit.plot("intervals", target=effects, exponentiate=True, ax=left).set_xlabel("ratio of lifetimes")
    for site, color in {"coast": "C0", "desert": "C1", "valley": "C2"}.items():
        fit.plot("survival", at={"load": 1, "site": site}, label=site, color=color, band=site == "coast", ax=right)
    right.set_title("Survival at the rated load", loc="left", fontsize="medium", fontweight="bold")
    save_figure(figure, "paper.png")


def main():
    bearings = wilks.fit("life", "weibull", data=EXAMPLES_DIRECTORY / "bearings.csv")
    pumps = wilks.fit("hours", "weibull", data=EXAMPLES_DIRECTORY / "pumps.csv", event="failed", by="site")
    create_readme_image(bearings)

    figure, axes = create_subplots(3)
    bearings.plot(ax=axes[0])
    pumps.plot(ax=axes[1])
    pumps.plot("probability", group="coast", ax=axes[2])
    save_figure(figure, "fits.png")

    figure, axes = create_subplots(3)
    bearings.plot("profile", target="quantile(0.01)", ax=axes[0])
    bearings.plot("region", ax=axes[1])
    bearings.plot("intervals", target="quantile(0.01)", ax=axes[2])
    save_figure(figure, "likelihood.png")

    figure, axes = create_subplots(3)
    distribution = wilks.sampling_distribution("exponential", {"rate": 2.0}, 10, "rate")
    distribution.plot(ax=axes[0])
    distribution.plot("likelihoods", ax=axes[1])
    values = {"p": np.linspace(0.02, 0.5, 121)}
    plot_coverage([wilks.coverage("bernoulli", values, 40, "p", method) for method in ("exact", "wald")], axes[2])
    save_figure(figure, "studies.png")
    create_paper_image()


if __name__ == "__main__":
    main()
