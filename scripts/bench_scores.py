"""Times `scores` beside pyqlib's Alpha158 and LightGBM workflow, from files to a backtest.

    pip install pyqlib==0.9.7 lightgbm pyarrow
    python scripts/bench_scores.py QUANTKILN FOLDER
    python scripts/bench_scores.py QUANTKILN --scale 2600x750 2600x3000

FOLDER has Yahoo's daily files from 2012 to 2017. Both sides fit once, on the same periods, to the
5-day return from the next open, and hold the best 10. LightGBM has the settings of Qlib's own
benchmark. Memory is the peak of the largest process, which leaves Qlib's workers out.
`--scale` times `scores` alone on synthetic bars of so many rows and assets.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SEGMENTS = {
    "train": ("2012-09-04", "2015-04-27"),
    "valid": ("2015-05-05", "2015-12-22"),
    "test": ("2016-01-04", "2017-08-31"),
}
LIGHTGBM = {
    "colsample_bytree": 0.8879,
    "learning_rate": 0.2,
    "subsample": 0.8789,
    "lambda_l1": 205.6999,
    "lambda_l2": 580.9768,
    "max_depth": 8,
    "num_leaves": 210,
    "num_threads": 2,
}


def workflow(folder: Path, seed: int) -> None:
    # Qlib records each fit with MLflow, in local files.
    os.environ.update(MLFLOW_ALLOW_FILE_STORE="true", MLFLOW_DISABLE_TELEMETRY="true")
    from check_qlib import open_store, read_bars
    from qlib.contrib.data.handler import Alpha158
    from qlib.contrib.evaluate import backtest_daily
    from qlib.contrib.model.gbdt import LGBModel
    from qlib.contrib.strategy import TopkDropoutStrategy
    from qlib.data.dataset import DatasetH

    open_store(read_bars(folder, adjusted=True), Path("store").absolute())
    label = (["Ref($open, -6) / Ref($open, -1) - 1"], ["LABEL0"])
    dataset = DatasetH(Alpha158("all", label=label), SEGMENTS)
    model = LGBModel(seed=seed, **LIGHTGBM)
    model.fit(dataset, verbose_eval=0)
    scores = model.predict(dataset)
    both = dataset.prepare("test", col_set="label").assign(score=scores).dropna()
    ic = both.groupby("datetime").apply(lambda day: day.corr("spearman").iloc[0, 1])
    strategy = TopkDropoutStrategy(topk=10, n_drop=2, signal=scores)
    exchange = {"deal_price": "open", "limit_threshold": None, "trade_unit": None}
    backtest_daily(
        *SEGMENTS["test"], strategy, benchmark="AAPL", exchange_kwargs=exchange
    )
    print(json.dumps({"rank_ic": ic.mean()}))


def measure(command: list[str]) -> tuple[float, float, float]:
    """The rank IC, the seconds and the peak megabytes of a command that is run in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        printed, errors = Path(scratch) / "printed", Path(scratch) / "errors"
        with printed.open("w") as out, errors.open("w") as err:
            start = time.perf_counter()
            process = subprocess.Popen(command, cwd=scratch, stdout=out, stderr=err)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        if status != 0:
            sys.exit(errors.read_text())
        text = printed.read_text()
        return (
            json.loads(text[text.index("{") :])["rank_ic"],
            seconds,
            usage.ru_maxrss / 1e3,
        )


def write_synthetic(size: str, path: Path) -> None:
    (rows, assets), random = map(int, size.split("x")), np.random.default_rng(0)
    close = 100 * np.exp(random.normal(0, 0.02, (rows, assets)).cumsum(axis=0)).ravel()
    opened, above, below, busy = np.exp(random.normal(0, 0.005, (4, close.size)))
    index = [
        pd.bdate_range("2010-01-01", periods=rows),
        [f"S{n}" for n in range(assets)],
    ]
    bars = {
        "open": close * opened,
        "high": close * np.maximum(opened, 1) * np.maximum(above, 1 / above),
        "low": close * np.minimum(opened, 1) * np.minimum(below, 1 / below),
        "close": close,
        "volume": (1e6 * busy**60).round(),
    }
    names = ["date", "symbol"]
    pd.DataFrame(bars, pd.MultiIndex.from_product(index, names=names)).to_parquet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--scale", nargs="+", default=[])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workflow", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--write", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.workflow is not None:
        return workflow(given.folder, given.workflow)
    if given.write is not None:
        return write_synthetic(given.write, given.folder)
    program, script = (
        str(given.program.absolute()),
        [sys.executable, os.path.abspath(__file__)],
    )
    ours = [
        program,
        "scores",
        "--set",
        "alpha158",
        "--top",
        "10",
        "--refit-every",
        "9999",
        "--json",
    ]
    for size in given.scale:
        with tempfile.TemporaryDirectory() as scratch:
            # In another process, as a child's peak memory starts at its parent's.
            path = f"{scratch}/synthetic.parquet"
            subprocess.run([*script, program, path, "--write", size], check=True)
            _, seconds, megabytes = measure([*ours, "--data", path])
            print(f"{size}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    if given.folder is None:
        return None
    folder = str(given.folder.absolute())
    period = ["--test-from", SEGMENTS["test"][0]]
    for name, command in {
        "quantkiln": [*ours, "--data", folder, *period, "--seed"],
        "pyqlib": [*script, program, folder, "--workflow"],
    }.items():
        ics, times, peaks = zip(
            *(measure([*command, str(seed)]) for seed in range(given.seeds))
        )
        print(
            f"{name}: rank IC {statistics.mean(ics):.4f} ({min(ics):.4f} to {max(ics):.4f}), "
            f"{statistics.median(times):.2f} s, {statistics.median(peaks):.0f} MB"
        )
    return None


if __name__ == "__main__":
    main()
