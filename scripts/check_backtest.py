"""Runs a moving-average crossover through backtesting.py, for `trading_real_data` to match.

    pip install backtesting==0.6.6
    python scripts/check_backtest.py MARKET_DATA [--write]

For each file in MARKET_DATA/daily/stocknet88 and each set of rules, a line holds the number of
closed trades, a CRC-32 of their dates and units, and the final equity. The run fails unless the
lines are those in the test's file, which --write replaces.

backtesting.py fills every order at the next open. So the strategies here play the broker too, and
hold an order back from a bar with no trade, or drop an entry that is past its stop or target.
"""

import argparse
import sys
import warnings
import zlib
from pathlib import Path
from typing import Any

import backtesting
import pandas as pd

EXPECTED = (
    Path(__file__).parent.parent
    / "crates/quantkiln-trading/tests/cases/backtesting_py.csv"
)
FAST, SLOW = 10, 30
CASH, FEE = 10_000_000, 0.002


def gap_of_averages(close: Any) -> Any:
    prices = pd.Series(close)
    gap = prices.rolling(FAST).mean() / prices.rolling(SLOW).mean() - 1
    # Averages that are equal on paper differ by rounding.
    return gap.mask(gap.abs() < 1e-12, 0.0)


def init(self: Any) -> None:
    self.gap = self.I(gap_of_averages, self.data.Close)
    self.entry = None


def next_open(self: Any) -> float | None:
    """None if nothing trades in the next bar."""
    row = len(self.data)
    return self.opens[row] if row < len(self.opens) else None


def hold(self: Any, side: int) -> None:
    held = self.position.is_long - self.position.is_short
    if side != held and next_open(self) is not None:
        self.position.close()
        if side != 0:
            (self.buy if side > 0 else self.sell)()


def long_only(self: Any) -> None:
    hold(self, int(self.gap[-1] > 0))


def long_short(self: Any) -> None:
    hold(self, int(self.gap[-1] > 0) - int(self.gap[-1] < 0))


def stop_and_target(self: Any) -> None:
    if not self.position and self.gap[-2] <= 0 < self.gap[-1]:
        self.entry = 0.95 * self.data.Close[-1], 1.08 * self.data.Close[-1]
    price = next_open(self)
    if self.entry and price is not None:
        (stop, target), self.entry = self.entry, None
        if stop < price < target:
            self.buy(sl=stop, tp=target)


def line(path: Path, decide: Any) -> str:
    bars = pd.read_csv(path, index_col="Date", parse_dates=True).dropna()
    still = (bars.Volume == 0) & (bars.High == bars.Low) & (bars.Volume.cummax() > 0)
    opens = [
        None if idle else price for idle, price in zip(still, bars.Open, strict=True)
    ]
    methods = {"init": init, "next": decide, "opens": opens}
    strategy = type("Crossover", (backtesting.Strategy,), methods)
    result = backtesting.Backtest(bars, strategy, cash=CASH, commission=FEE).run()
    trades = [
        f"{trade.EntryTime:%F},{trade.ExitTime:%F},{trade.Size}\n"
        for trade in result["_trades"].itertuples()
    ]
    checksum, equity = zlib.crc32("".join(trades).encode()), result["Equity Final [$]"]
    return f"{path.stem},{decide.__name__},{len(trades)},{checksum},{equity:.4f}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market_data", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    files = sorted((arguments.market_data / "daily/stocknet88").glob("*.csv"))
    if not files:
        sys.exit(f"{arguments.market_data} has no daily/stocknet88/*.csv")
    warnings.filterwarnings("ignore", "Some trades remain open")
    rules = (long_only, long_short, stop_and_target)
    lines = [line(path, decide) for path in files for decide in rules]
    text = "symbol,rules,trades,checksum,equity\n" + "".join(lines)
    if arguments.write:
        EXPECTED.write_text(text)
    if EXPECTED.read_text() != text:
        sys.exit(f"backtesting.py does not give {EXPECTED}")
    print(f"backtesting.py gives the {len(lines)} results in {EXPECTED.name}")


if __name__ == "__main__":
    main()
