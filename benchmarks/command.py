"""Runs the CPU's benchmarks, prints their tables, and keeps them in a file."""

import argparse
import multiprocessing
import os
import sys
import traceback
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import chart
import dense
import results
from parts import CHARTED, CONTESTS, PARTS, measure, prepare


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).with_name("results.md"),
        metavar="FILE",
        help="Each part replaces its own section of it. Default: results.md beside this script.",
    )
    parser.add_argument("--chart", metavar="FILE", help=f"An image of {', '.join(CHARTED)}.")
    fewer = parser.add_argument_group(
        "fewer contenders", f"These narrow {', '.join(CONTESTS)}. Such a run keeps no results."
    )
    fewer.add_argument("--rules", nargs="+", choices=dense.PEERS, default=(), metavar="RULE")
    fewer.add_argument("--no-peers", action="store_true")
    return parser


def measure_apart(part: str, arguments: argparse.Namespace) -> str:
    """In a process of its own, as TensorFlow's allocator can keep all that a part has used."""
    # A fork spares each part the imports. It is safe because this process runs no op.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        peers = not arguments.no_peers
        return process.submit(measure, part, arguments.rounds, arguments.rules, peers).result()


def draw_chart(sections: Mapping[str, str], path: str) -> None:
    panels = {
        f"{title}\n{results.processor(sections[part])}": results.times(sections[part])
        for part, title in CHARTED.items()
        if part in sections
    }
    chart.draw(panels, path)


def main() -> None:
    parser = new_parser()
    arguments = parser.parse_args()
    chosen, narrowed = arguments.only or PARTS, arguments.rules or arguments.no_peers
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        sections = {} if narrowed else results.read(arguments.results)
    except ValueError as error:
        parser.error(str(error))
    if arguments.chart and not CHARTED.keys() & {*chosen, *sections}:
        parser.error(f"--chart needs one of {', '.join(CHARTED)}")

    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    prepare(chosen, peers=not arguments.no_peers)
    failed = []
    for part in chosen:
        print(f"\n## {part}\n", flush=True)
        try:
            sections[part] = measure_apart(part, arguments)
        except Exception:  # Such as a lack of memory, which says nothing of the other parts.
            traceback.print_exc()
            failed.append(part)
            continue
        print(sections[part], flush=True)
        if not narrowed:
            results.write(arguments.results, sections)
    if arguments.chart and CHARTED.keys() & sections.keys():
        draw_chart(sections, arguments.chart)
    if failed:
        sys.exit(f"These parts failed, and keep their earlier results: {', '.join(failed)}")
