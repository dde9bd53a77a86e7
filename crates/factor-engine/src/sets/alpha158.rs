//! The Alpha158 features of Qlib (Yang, Liu, Zhou, Bian and Liu, 2020), under Qlib's names in lower
//! case. Qlib's conventions are written out: windows use whatever values they have, denominators
//! carry its 1e-12, a comparison with a missing value is false, and `imax` and `imin` count from the
//! oldest bar, starting at one, and take the oldest tie.

use std::fmt::Write;

const BARS: &str = "
let bar_range = high - low + 1e-12
let move = close - delay(close)
let volume_move = volume - delay(volume)
let traded_move = abs(close / delay(close) - 1) * volume
kmid = (close - open) / open
klen = (high - low) / open
kmid2 = (close - open) / bar_range
kup = (high - max(open, close)) / open
kup2 = (high - max(open, close)) / bar_range
klow = (min(open, close) - low) / open
klow2 = (min(open, close) - low) / bar_range
ksft = (2 * close - high - low) / open
ksft2 = (2 * close - high - low) / bar_range
open0 = open / close
high0 = high / close
low0 = low / close
vwap0 = vwap / close
";

/// Qlib has no rows before an asset's first.
pub(super) const LISTED: &str = "!is_missing(ffill(close))";

const WINDOWS: [usize; 5] = [5, 10, 20, 30, 60];

/// `N` is the window, and `W` the window with `min_periods=1`.
const ROLLING: [(&str, &str); 29] = [
    ("roc", "delay(close, N) / close"),
    ("ma", "ts_mean(close, W) / close"),
    ("std", "ts_std(close, W) / close"),
    ("beta", "ts_slope(close, W) / close"),
    ("rsqr", "ts_trend_r2(close, W)"),
    ("resi", "ts_trend_residual(close, W) / close"),
    ("max", "ts_max(high, W) / close"),
    ("min", "ts_min(low, W) / close"),
    ("qtlu", "ts_quantile(close, N, 0.8, min_periods=1) / close"),
    ("qtld", "ts_quantile(close, N, 0.2, min_periods=1) / close"),
    ("rank", "ts_rank(close, W)"),
    ("rsv", "(close - ts_min(low, W)) / (ts_max(high, W) - ts_min(low, W) + 1e-12)"),
    (
        "imax",
        "(ts_count(filter(1, LISTED), N) - ts_argmax(high, N, method=oldest, min_periods=1)) / N",
    ),
    (
        "imin",
        "(ts_count(filter(1, LISTED), N) - ts_argmin(low, N, method=oldest, min_periods=1)) / N",
    ),
    (
        "imxd",
        "(ts_argmin(low, N, method=oldest, min_periods=1) - ts_argmax(high, N, method=oldest, min_periods=1)) / N",
    ),
    ("corr", "ts_corr(close, log(volume + 1), W)"),
    ("cord", "ts_corr(close / delay(close), log(volume / delay(volume) + 1), W)"),
    ("cntp", "ts_mean(filter(fill(move > 0, 0), LISTED), W)"),
    ("cntn", "ts_mean(filter(fill(move < 0, 0), LISTED), W)"),
    ("cntd", "cntpN - cntnN"),
    ("sump", "ts_sum(max(move, 0), W) / (ts_sum(abs(move), W) + 1e-12)"),
    ("sumn", "ts_sum(max(-move, 0), W) / (ts_sum(abs(move), W) + 1e-12)"),
    ("sumd", "sumpN - sumnN"),
    ("vma", "ts_mean(volume, W) / (volume + 1e-12)"),
    ("vstd", "ts_std(volume, W) / (volume + 1e-12)"),
    ("wvma", "ts_std(traded_move, W) / (ts_mean(traded_move, W) + 1e-12)"),
    ("vsump", "ts_sum(max(volume_move, 0), W) / (ts_sum(abs(volume_move), W) + 1e-12)"),
    ("vsumn", "ts_sum(max(-volume_move, 0), W) / (ts_sum(abs(volume_move), W) + 1e-12)"),
    ("vsumd", "vsumpN - vsumnN"),
];

pub(super) fn formulas() -> String {
    let mut text = BARS.to_owned();
    for (name, formula) in ROLLING {
        for rows in WINDOWS {
            let formula = formula
                .replace("LISTED", LISTED)
                .replace('W', "N, min_periods=1")
                .replace('N', &rows.to_string());
            let _ = writeln!(text, "{name}{rows} = {formula}");
        }
    }
    text
}
