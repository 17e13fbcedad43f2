"""The comparison's ratios, as bars."""

import matplotlib as mpl
from matplotlib.figure import Figure


def plot(rows, path):
    models = list(dict.fromkeys(row.model for row in rows))
    works = list(dict.fromkeys(row.work for row in rows))
    figure = Figure(figsize=(8, 1 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(models)
    for i, model in enumerate(models):
        own = [row for row in rows if row.model == model]
        places = [works.index(row.work) - 0.4 + (i + 0.5) * height for row in own]
        bars = axes.barh(places, [row.ours / row.theirs for row in own], height, label=model)
        axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(works)), works)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("quarot's tokens a second, over llama.cpp's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(models), frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "quarot"}):
        figure.savefig(path, metadata={"Date": None})
