"""A seeded fault run: real producers, workers and beat, a checking receiver, and much going wrong.

python -m harness.chaos [--events N] [--faults N] [--seed N] [--database mariadb] [--plant-bugs]
"""

import argparse
import signal
import sys

from .deployment import DATABASES
from .run import run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--database", choices=DATABASES, default="postgres")
    parser.add_argument("--plant-bugs", action="store_true", help="show that the checker can fail")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    result = run(options.events, options.faults, options.seed, options.database, options.plant_bugs)
    sys.exit(not result.clean)


if __name__ == "__main__":
    main()
