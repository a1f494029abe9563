"""Draws with gnuplot."""

import subprocess
from pathlib import Path

from .report import Plot
from .site import BenchError
from .subjects import SUBJECTS

COLOURS = dict(zip(SUBJECTS, ("#999999", "#0072b2", "#56b4e9", "#e69f00", "#d55e00"), strict=True))


def curves(plot: Plot) -> list[str]:
    parts = (f"'-' with linespoints linewidth 2 title '{name}'" for name in plot.series)
    return [
        "set logscale x 2; set logscale y; set grid; set key top left Left reverse",
        "set xtics 4 format '%.0b%B'; set ytics format '%.0s%c'; set xlabel 'bytes'",
        "set xtics 2" if len(plot.labels) < 6 else "",
        f"plot {', '.join(parts)}",
    ]


def bars(plot: Plot) -> list[str]:
    parts = (f"'-' using 2:xtic(1) title '{it}' linecolor '{COLOURS[it]}'" for it in plot.series)
    return [
        "set style data histograms; set style fill solid; set yrange [0:*]; set grid y",
        "set key outside top center horizontal; set xtics rotate by 45 right scale 0",
        f"plot {', '.join(parts)}",
    ]


def draw(path: Path, plot: Plot) -> None:
    script = [
        "set terminal svg size 860,440 font 'sans-serif,13' background 'white' noenhanced",
        f"set ylabel '{plot.unit}'",
        *(curves if plot.against_size else bars)(plot),
    ]
    labels = [label if plot.against_size else f'"{label}"' for label in plot.labels]
    for values in plot.series.values():
        pairs = zip(labels, values, strict=True)
        script += [*(f"{label} {value or 'NaN'}" for label, value in pairs), "e"]
    with open(path, "w") as picture:
        if subprocess.run("gnuplot", input="\n".join(script), stdout=picture, text=True).returncode:
            raise BenchError(f"cannot draw {path}; use `make bench`")
