"""Table 3 of the paper: the published figures beside the reproduced ones and the whole volumes."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))


from cp4gen.commands.console import print_json, print_table, run_command
from cp4gen.files.atomic import PathLike
from cp4gen.files.tables import Cells, format_table
from cp4gen.geometry.box import paper_volume
from figures.paper_sets import TITLES, load_climate, paper_regions

# Coverage and volume, as printed in Yang et al. (2026). They are only compared with.
PUBLISHED = {
    ("precip_2", "PCP"): ("0.851", "0.0082"),
    ("precip_2", "CP4Gen"): ("0.842", "0.0072"),
    ("precip_2n", "PCP"): ("0.911", "5.8275"),
    ("precip_2n", "CP4Gen"): ("0.912", "5.4204"),
    ("precip_3", "PCP"): ("0.923", "0.00064895"),
    ("precip_3", "CP4Gen"): ("0.924", "0.00048678"),
    ("precip_4", "PCP"): ("0.887", "0.00025509"),
    ("precip_4", "CP4Gen"): ("0.879", "0.00023535"),
}


def table3(data_path: PathLike | None = None) -> list[Cells]:
    rows = []
    for name in TITLES:
        data = load_climate(name, data_path)
        for method in ("PCP", "CP4Gen"):
            regions = paper_regions(data, method)
            hits = regions.contains(data.test.observed)
            row = {"dataset": name, "method": method, "threshold": regions.thresholds[0]}
            row |= {"covered": int(hits.sum()), "coverage": hits.mean()}
            row["box_volume"] = paper_volume(regions, data.test.ensembles).mean()
            row["whole_volume"] = regions.volume().mean()
            rows.append(row | {"complexity": regions.complexity.mean()})
    return rows


def beside_published(row: Cells) -> Cells:
    coverage, volume = PUBLISHED[row["dataset"], row["method"]]
    return {
        "dataset": TITLES[row["dataset"]],
        "method": row["method"] + ", K = 1" * (row["method"] == "CP4Gen"),
        "published coverage": coverage,
        "coverage": f"{row['coverage']:.3f}",
        "published volume": volume,
        "volume": f"{row['box_volume']:#.5g}",
        "whole volume": f"{row['whole_volume']:#.5g}",
        "complexity": row["complexity"],
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data_path", help="the datasets' folder (default: $CP4GEN_DATA, data/)")
    parser.add_argument("--format", choices=("table", "csv", "markdown", "latex"), default="table")
    parser.add_argument("--json", action="store_true", help="print the computed rows as JSON")


def run(args: argparse.Namespace) -> None:
    rows = table3(args.data_path)
    table = [beside_published(row) for row in rows]
    if args.json:
        print_json(rows)
    elif args.format == "table":
        print_table(table, "Table 3: alpha = 0.1, 30 members, the paper's protocol")
        print("\nVolume is the part inside the paper's box; whole volume is all of the set.")
    else:
        print(format_table(table, args.format), end="")


if __name__ == "__main__":
    sys.exit(run_command(add_arguments, run, description=__doc__))
