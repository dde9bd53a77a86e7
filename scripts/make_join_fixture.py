"""Writes synthetic files to join, and the bars with what `pandas.merge_asof` gives them.

Needs pandas.
"""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent.parent / "crates/quantkiln-data/tests/cases/merge_asof"
SYMBOLS = ["A", "B", "C"]
START = pd.Timestamp("2024-03-01")


def write_case(name: str, bar: pd.Timedelta, tick: pd.Timedelta, seed: int) -> None:
    """Bars of length `bar`, and values at random multiples of `tick`."""
    rng = np.random.default_rng(seed)
    times = pd.date_range(START, periods=60, freq=bar)
    if bar == pd.Timedelta(days=1):
        times = times[times.day_of_week < 5]
    grid = pd.MultiIndex.from_product([times, SYMBOLS], names=["time", "symbol"])
    bars = grid.to_frame(index=False).sample(frac=0.9, random_state=seed).sort_index()
    bars["close"] = 10

    ticks = bar // tick
    values = pd.DataFrame(
        {
            "time": START + rng.integers(-5 * ticks, 65 * ticks, 30) * tick,
            "symbol": rng.choice(SYMBOLS, 30),
            "score": np.arange(30),
        }
    ).drop_duplicates(["time", "symbol"])

    # A value that is stamped at the instant a bar ends belongs to the next bar.
    joined = pd.merge_asof(
        bars.assign(end=bars["time"] + bar),
        values.rename(columns={"time": "end"}).sort_values("end"),
        on="end",
        by="symbol",
        allow_exact_matches=False,
    )
    joined = joined.drop(columns="end").rename(columns={"score": "expected"})
    joined.to_csv(FOLDER / f"{name}-bars.csv", index=False)
    values.to_csv(FOLDER / f"{name}-values.csv", index=False)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    write_case("hourly", pd.Timedelta(hours=1), pd.Timedelta(minutes=15), seed=1)
    write_case("daily", pd.Timedelta(days=1), pd.Timedelta(days=1), seed=2)


if __name__ == "__main__":
    main()
