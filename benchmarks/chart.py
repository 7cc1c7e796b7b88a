"""Draw the cold builds from files that run.py saved: chart.py A.json B.json > chart.svg"""

import json
import sys
from pathlib import Path

CASES = {
    "mixed": "(a) mixed library",
    "header_free": "(b) header-free",
    "templates": "(c) templates",
    "cutlass": "(d) CUTLASS",
}
BUILDERS = {
    "batchjit": "batchjit",
    "nvcc": "nvcc, ninja",
    "pool": "cuda.core",
    "pool+pch": "with PCH",
}
COLUMN, ROW, BAR, LONGEST = 400, 122, 21, 220


def panel(rows, title, left, top):
    """Each builder at nvcc's version, so that the bars compare like with like."""
    version = next(name for name in rows if name.startswith("nvcc")).split()[1]
    times = {label: rows[f"{name} {version}"]["seconds"] for name, label in BUILDERS.items()}
    yield f'<text x="{left}" y="{top}" font-weight="600">{title}</text>'
    for number, (label, seconds) in enumerate(times.items()):
        y, width = top + 10 + number * BAR, LONGEST * seconds / max(times.values())
        colour = "#2a6fdb" if label == "batchjit" else "#b4bac4"
        yield f'<text x="{left + 84}" y="{y + 13}" text-anchor="end">{label}</text>'
        yield f'<rect x="{left + 92}" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>'
        yield f'<text x="{left + 98 + width:.0f}" y="{y + 13}">{seconds:.1f} s</text>'


def main():
    machines = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
    size = f'width="{COLUMN * len(machines)}" height="{ROW * len(CASES) + 14}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    print(f'<rect {size} fill="white"/>')
    for column, results in enumerate(machines):
        for row, (case, title) in enumerate(CASES.items()):
            heading = f"{title}, {results['machine']['cores']} cores"
            print(*panel(results[case], heading, 16 + column * COLUMN, 26 + row * ROW), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
