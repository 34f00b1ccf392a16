"""Plot what `prefill.py --json` saved. Needs matplotlib: python3 benchmarks/prefill_plot.py FIGURES.json PLOT.png"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

# What a BI-V100 runs only with consent is hollow.
STYLES: dict[str, dict[str, Any]] = {
    "Operators": {"marker": "s", "color": "#555555"},
    "Safe": {"marker": "o", "color": "#56b4e9"},
    "Half": {"marker": "D", "color": "#0072b2"},
    "Fused": {"marker": "o", "color": "#009e73", "markerfacecolor": "none"},
    "Release": {"marker": "^", "color": "#e69f00", "markerfacecolor": "none"},
    "Triton": {"marker": "D", "color": "#d55e00", "markerfacecolor": "none"},
}
TITLES = {"prefill": "Prefill: sequences x new + cached tokens", "decode": "Decode"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    figures = json.loads(options.figures.read_bytes())
    standard = [row for row in figures["rows"] if row["heads"] == figures["rows"][0]["heads"]]
    figure, panels = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained", width_ratios=(3, 2))
    for panel, (work, title) in zip(panels, TITLES.items(), strict=True):
        rows = [row for row in standard if row["work"] == work]
        for name in rows[0]["ms"]:
            times = [row["ms"].get(name, float("nan")) for row in rows]
            panel.plot(times, [row["shape"] for row in rows], " ", label=name, **STYLES[name])
        panel.set(xscale="log", title=title, xlabel=f"ms a call, {figures['card']}")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
        panel.grid(alpha=0.3)
        panel.invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(STYLES), frameon=False)
    figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
