"""Plot what `prefill.py --json` saved. Needs matplotlib: python3 benchmarks/prefill_plot.py FIGURES.json PLOT.png"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

# Baselines are hollow.
STYLES: dict[str, dict[str, Any]] = {
    "Tiled": {"marker": "s", "color": "#555555", "markerfacecolor": "none"},
    "SDPA": {"marker": "o", "color": "#555555", "markerfacecolor": "none", "markersize": 11},
    "Safe": {"marker": "s", "color": "#0072b2"},
    "Fused": {"marker": "o", "color": "#009e73"},
    "Release": {"marker": "^", "color": "#e69f00"},
    "Paged": {"marker": "D", "color": "#d55e00", "markersize": 5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    figures = json.loads(options.figures.read_bytes())
    timed = [row for row in figures["rows"] if "ms" in row]
    geometries = list(dict.fromkeys(row["heads"] for row in timed))
    figure, panels = plt.subplots(1, len(geometries), figsize=(10, 3.8), sharex=True, sharey=True, layout="constrained")
    for panel, heads in zip(panels, geometries, strict=True):
        rows = [row for row in timed if row["heads"] == heads]
        for name in rows[0]["ms"]:
            panel.plot(
                [row["ms"][name] for row in rows], [row["shape"] for row in rows], " ", label=name, **STYLES[name]
            )
        panel.set(xscale="log", title=f"Heads / KV heads / size: {heads}", xlabel=f"ms a call, {figures['card']}")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Sequences x new + cached tokens")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(STYLES), frameon=False)
    figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
