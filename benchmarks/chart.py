"""Draw the cold builds from a file that run.py saved: chart.py FILE.json > chart.svg"""

import json
import sys
from pathlib import Path

CASES = {
    "deepgemm": "DeepGEMM, BF16",
    "cutlass": "CUTLASS",
    "flashinfer": "FlashInfer",
    "convolution": "Kernel Tuner",
    "large": "large library",
    "header_free": "header-free variants",
}
PEERS = {"nvcc": "nvcc, ninja", "pool": "cuda.core", "pool+pch": "cuda.core"}
COLUMN, ROW, BAR, LONGEST = 400, 100, 21, 220


def bars(rows):
    """The label, seconds and colour of batchjit's two builds and of the fastest peer."""
    # A name with a comma is that of a sample.
    times = {name.split()[0]: row["seconds"] for name, row in rows.items() if "," not in name}
    peer = min(PEERS.keys() & times.keys(), key=times.get)
    return [
        ("merged", times["merged"], "#2a6fdb"),
        ("unmerged", times["batchjit"], "#8fb4ee"),
        (PEERS[peer], times[peer], "#b4bac4"),
    ]


def panel(rows, title, left, top):
    yield f'<text x="{left}" y="{top}" font-weight="600">{title}</text>'
    longest = max(seconds for _, seconds, _ in bars(rows))
    for number, (label, seconds, colour) in enumerate(bars(rows)):
        y, width = top + 10 + number * BAR, LONGEST * seconds / longest
        yield f'<text x="{left + 84}" y="{y + 13}" text-anchor="end">{label}</text>'
        yield f'<rect x="{left + 92}" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>'
        yield f'<text x="{left + 98 + width:.0f}" y="{y + 13}">{seconds:.1f} s</text>'


def main():
    results = json.loads(Path(sys.argv[1]).read_text())
    size = f'width="{COLUMN * 2}" height="{ROW * len(CASES) // 2 + 14}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    print(f'<rect {size} fill="white"/>')
    for number, (case, title) in enumerate(CASES.items()):
        row, column = divmod(number, 2)
        heading = f"{title}, {results['machine']['cores']} cores"
        print(*panel(results[case], heading, 16 + column * COLUMN, 26 + row * ROW), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
