"""Sets the figures of run.sh's stage `host_cache` beside their targets, as Markdown.

The exit status is 1 if a target is missed.
"""

import sys
from pathlib import Path

from targets import Target, by_field, load_table, print_tables, target_table


def main(folder: Path) -> int:
    runs = by_field(folder / "host_cache.jsonl", "run")
    (row,) = runs.values()
    targets = [
        Target("Tokens that 256 `form` episodes skip, over an unbounded cache's", row["ideal"]["share"], 0.85),
        Target("Snapshots fetched from host memory", row["engine"]["host_cache_fetches"], 1),
        Target("Jobs that failed", row["errors"], most=0),
    ]
    print_tables(target_table(targets), load_table(runs))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
