//! A backtest's figures beyond its metrics.

mod benchmark;
mod exposure;
mod page;

pub use benchmark::Benchmark;
use exposure::Exposure;
use quantkiln_data::format_time;
use serde::Serialize;

use crate::{Backtest, Result};

const WORST: usize = 5;

/// Returns by month and year, drawdowns, trades, exposure, and figures against a benchmark. Returns are
/// fractions, after costs unless they say otherwise. A figure that has no value is NaN, or null in JSON.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TearSheet {
    /// The benchmark's name.
    pub benchmark: String,
    /// The mean return that beta does not explain, compounded to a year.
    pub alpha: f64,
    /// The slope of the returns on the benchmark's.
    pub beta: f64,
    /// The mean return over the benchmark's, divided by its spread, for a year.
    pub information_ratio: f64,
    /// The share of closed trades that earned something.
    pub win_rate: f64,
    /// What those earned, over what the other closed trades lost.
    pub profit_factor: f64,
    /// The total return if each bar's costs had been paid back.
    pub return_before_costs: f64,
    /// Each month, as in `2016-03`, with its return.
    pub monthly_returns: Vec<(String, f64)>,
    /// Each year with its return.
    pub yearly_returns: Vec<(String, f64)>,
    /// The five deepest, deepest first.
    pub drawdowns: Vec<Drawdown>,
    #[serde(skip)]
    series: Series,
}

/// One fall from a peak.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Drawdown {
    /// As a positive fraction of the peak.
    pub depth: f64,
    /// The last time at the peak, in ISO 8601.
    pub peak: String,
    /// The time of the lowest equity.
    pub trough: String,
    /// When the peak was reached again, if it was.
    pub recovery: Option<String>,
}

/// For the plots, over the rows in which some market was open.
#[derive(Clone, Debug)]
struct Series {
    synthetic: bool,
    times: Vec<i64>,
    /// From 1: after costs, before costs, and the benchmark's.
    growth: [Vec<f64>; 3],
    benchmark_years: Vec<(String, f64)>,
    window: usize,
    rolling_sharpe: Vec<f64>,
    exposure: Exposure,
}

impl TearSheet {
    /// An error if the benchmark does not cover the run.
    pub fn new(run: &Backtest, benchmark: &Benchmark) -> Result<Self> {
        let (rows, bars) = (run.open_rows(), run.market().bars());
        let pick = |values: &[f64]| -> Vec<f64> { rows.iter().map(|&row| values[row]).collect() };
        let times: Vec<i64> = rows.iter().map(|&row| run.times()[row]).collect();
        let (equity, paid, levels) =
            (pick(run.equity()), pick(run.costs_paid()), benchmark.levels(bars, &times)?);
        let (own, other, year) =
            (returns(&equity), returns(&levels), run.market().periods_per_year());
        let refunds = paid.array_windows().zip(&equity).map(|([before, after], equity)| {
            if *equity > 0.0 { (after - before) / equity } else { 0.0 }
        });
        let gross: Vec<f64> = own.iter().zip(refunds).map(|(own, refund)| own + refund).collect();
        let beta = covariance(&own, &other) / covariance(&other, &other);
        let active: Vec<f64> = own.iter().zip(&other).map(|(own, other)| own - other).collect();
        let profits: Vec<f64> =
            run.trades().iter().filter_map(|own| own.exit.map(|_| own.profit)).collect();
        let total = |side: f64| profits.iter().map(|own| (side * own).max(0.0)).sum::<f64>();
        let local = |&time: &i64| {
            format_time(
                bars.zone().filter(|_| !bars.is_daily()).map_or(time, |own| own.to_local(time)),
            )
        };
        let dates: Vec<String> = times[1..].iter().map(local).collect();
        let window = ((year / 2.0).round() as usize).min(own.len() / 4).max(2);
        let series = Series {
            synthetic: run.is_synthetic(),
            growth: [&own, &gross, &other].map(|returns| growth(returns)),
            benchmark_years: by_period(&dates, &other, "YYYY"),
            rolling_sharpe: rolling_sharpe(&own, window, year),
            exposure: Exposure::new(run, &rows),
            window,
            times,
        };
        Ok(Self {
            benchmark: benchmark.name().into(),
            alpha: (1.0 + mean(&own) - beta * mean(&other)).powf(year) - 1.0,
            beta,
            information_ratio: ratio(mean(&active), covariance(&active, &active), year),
            win_rate: profits.iter().filter(|&&own| own > 0.0).count() as f64
                / profits.len() as f64,
            profit_factor: total(1.0) / total(-1.0),
            return_before_costs: series.growth[1][gross.len()] - 1.0,
            monthly_returns: by_period(&dates, &own, "YYYY-MM"),
            yearly_returns: by_period(&dates, &own, "YYYY"),
            drawdowns: drawdowns(&series.times, &equity),
            series,
        })
    }

    /// The Sharpe ratio of the half year up to each row in which a market was open, or of a quarter of the
    /// rows if that is shorter.
    pub fn rolling_sharpe(&self) -> &[f64] {
        &self.series.rolling_sharpe
    }

    /// On those rows, the value of all positions over the equity: long plus short, and long less short.
    pub fn exposure(&self) -> [&[f64]; 2] {
        [&self.series.exposure.gross, &self.series.exposure.net]
    }

    /// The net exposure of each group in a grouping such as `sector`.
    pub fn exposure_by(&self, grouping: &str) -> Option<&[(String, Vec<f64>)]> {
        self.series
            .exposure
            .groupings
            .iter()
            .find(|(name, _)| name == grouping)
            .map(|(_, own)| &own[..])
    }
}

/// Nothing is earned after ruin.
fn returns(levels: &[f64]) -> Vec<f64> {
    levels
        .array_windows()
        .map(|&[before, after]| if before > 0.0 { after / before - 1.0 } else { 0.0 })
        .collect()
}

fn growth(returns: &[f64]) -> Vec<f64> {
    let compound = |level: &mut f64, own: &f64| {
        *level *= 1.0 + own;
        Some(*level)
    };
    [0.0].iter().chain(returns).scan(1.0, compound).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn covariance(a: &[f64], b: &[f64]) -> f64 {
    let [a_mean, b_mean] = [a, b].map(mean);
    a.iter().zip(b).map(|(a, b)| (a - a_mean) * (b - b_mean)).sum::<f64>() / (a.len() as f64 - 1.0)
}

/// Two ways of holding the same thing differ by rounding, which has no ratio.
fn ratio(mean: f64, variance: f64, year: f64) -> f64 {
    if variance > 1e-18 { mean * (year / variance).sqrt() } else { f64::NAN }
}

fn rolling_sharpe(returns: &[f64], window: usize, year: f64) -> Vec<f64> {
    let (mut sum, mut squares, count) = (0.0, 0.0, window as f64);
    let latest = |(row, new): (usize, &f64)| {
        let old = row.checked_sub(window).map_or(0.0, |row| returns[row]);
        (sum, squares) = (sum + new - old, squares + new * new - old * old);
        let variance = (squares - sum * sum / count) / (count - 1.0);
        if row + 1 < window { f64::NAN } else { ratio(sum / count, variance, year) }
    };
    [f64::NAN].into_iter().chain(returns.iter().enumerate().map(latest)).collect()
}

/// Compounds the returns whose dates agree as far as `pattern` is long.
fn by_period(dates: &[String], returns: &[f64], pattern: &str) -> Vec<(String, f64)> {
    let mut periods: Vec<(String, f64)> = Vec::new();
    for (date, own) in dates.iter().zip(returns) {
        match periods.last_mut().filter(|(period, _)| date.starts_with(period.as_str())) {
            Some((_, total)) => *total += own * (1.0 + *total),
            None => periods.push((date[..pattern.len()].into(), *own)),
        }
    }
    periods
}

fn drawdowns(times: &[i64], equity: &[f64]) -> Vec<Drawdown> {
    let (mut falls, mut peak, mut trough) = (Vec::new(), 0, 0);
    for row in 1..=equity.len() {
        if equity.get(row).is_some_and(|&own| own < equity[peak]) {
            trough = if equity[row] < equity[trough] { row } else { trough };
            continue;
        }
        falls.extend(
            (trough != peak).then(|| (1.0 - equity[trough] / equity[peak], peak, trough, row)),
        );
        (peak, trough) = (row, row);
    }
    falls.sort_by(|a, b| b.0.total_cmp(&a.0));
    let at = |row: usize| format_time(times[row]);
    let drawdown = |(depth, peak, trough, end)| Drawdown {
        depth,
        peak: at(peak),
        trough: at(trough),
        recovery: (end < times.len()).then(|| at(end)),
    };
    falls.into_iter().take(WORST).map(drawdown).collect()
}
