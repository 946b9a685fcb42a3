"""Rerun a paper's experiments over three seeds. Tables and plots go to WORK; repeat to resume."""

import argparse
import warnings
from pathlib import Path

from papers import (
    identities,
    marla_ablations,
    marla_gaps,
    marla_knowledge,
    marla_rows,
    ssa_end_to_end,
    ssa_frozen,
    ssa_thresholds,
)
from papers.study import Study

import worstgroup as wg

PAPERS = {
    "marla": (
        *marla_knowledge.PARTS,
        *marla_ablations.PARTS,
        *marla_gaps.PARTS,
        *marla_rows.PARTS,
        *identities.PARTS,
    ),
    "ssa": (*ssa_frozen.PARTS, *ssa_thresholds.PARTS, *ssa_end_to_end.PARTS, *identities.PARTS),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", choices=list(PAPERS))
    parser.add_argument("data", type=Path, help="the folder that holds tasks/ and tables/")
    parser.add_argument("work", type=Path)
    parser.add_argument("--waterbirds", type=Path, help="all images; by default, DATA/waterbirds")
    parser.add_argument("--only", nargs="+", metavar="PART")
    given = parser.parse_args()
    parts = {part.__name__: part for part in PAPERS[given.paper]}
    if unknown := set(given.only or ()) - set(parts):
        parser.error(f"{', '.join(unknown)} is no part. Choose from {', '.join(parts)}.")
    warnings.simplefilter("ignore", wg.WorstGroupWarning)
    study = Study(given.data, given.work, given.waterbirds or given.data / "waterbirds")
    for name in given.only or parts:
        parts[name](study)


if __name__ == "__main__":
    main()
