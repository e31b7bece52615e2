"""Plants each fault that A, B and C can show, and counts what `verify` makes of it.

python -m benchmarks.fault_naming [--count 200]
"""

import argparse
from collections import Counter

from tests.checking.planted import PLANTERS, outcome, plant

COLUMNS = ("named", "unknown", "misnamed", "passed", "no effect")
FIRST_SEED = 10_000  # not the seeds of the test suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="for each fault")
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().count)
    print(f"{'fault':17}", *(f"{column:>9}" for column in COLUMNS))
    total: Counter[str] = Counter()
    for planter in PLANTERS:
        counts = Counter(outcome(planted) if (planted := plant(planter, seed)) else "no effect" for seed in seeds)
        total += counts
        print(f"{planter.__name__.replace('_', '-'):17}", *(f"{counts[column]:9}" for column in COLUMNS), flush=True)
    print(f"{'all':17}", *(f"{total[column]:9}" for column in COLUMNS))


if __name__ == "__main__":
    main()
