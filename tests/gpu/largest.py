"""Sets the 27B's time beside its floor, as Markdown. The exit status is 1 if a target is missed."""

import json
import sys
from pathlib import Path

from targets import Target, benchmark_medians, print_tables, target_table


def main(folder: Path) -> int:
    ours = benchmark_medians(folder / "largest.txt")
    floor = json.loads((folder / "largest.json").read_text())["floor"]["ms"]
    targets = [
        Target(
            f"The 27B at {tokens:,} tokens, time over its floor",
            ours[f"tokens={tokens}"] / (floor[f"products_{tokens}"] + floor[f"attention_{tokens}"]),
            most=1.12,
        )
        for tokens in (712, 2048)
    ]
    print_tables(target_table(targets))
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
