use quantkiln_data::{Panel, format_time};

use crate::{Backtest, DAY, Error, Result, error::require, ledger::is_price};

/// A level is not carried forward for longer than this.
const STALE: u64 = 10 * DAY as u64;

/// What a [`TearSheet`](crate::TearSheet) measures alpha and beta against.
#[derive(Clone, Debug)]
pub struct Benchmark {
    name: String,
    /// Times and levels.
    points: Vec<(i64, f64)>,
    /// Whether its times are dates, and whether they are in UTC. A run's are its market's.
    clock: Option<(bool, bool)>,
}

impl Benchmark {
    /// One symbol's `close`, or the panel's only column. The panel should be [adjusted](Panel::adjusted).
    pub fn of_symbol(bars: &Panel, symbol: &str) -> Result<Self> {
        let asset = bars.symbols().iter().position(|own| own.eq_ignore_ascii_case(symbol));
        let asset = asset.ok_or_else(|| {
            Error::Invalid(format!("the benchmark `{symbol}` is not among the symbols"))
        })?;
        let only = bars.column_names().next().filter(|_| bars.column_names().count() == 1);
        let levels =
            bars.require(only.unwrap_or("close"))?.iter().skip(asset).step_by(bars.assets());
        let points: Vec<_> = bars
            .times()
            .iter()
            .copied()
            .zip(levels.copied())
            .filter(|own| own.1.abs() > 0.0)
            .collect();
        require(
            points.iter().all(|own| is_price(own.1)),
            "a benchmark must be prices above zero, and not returns",
        )?;
        let clock = Some((bars.is_daily(), bars.zone().is_some()));
        Ok(Self { name: bars.symbols()[asset].clone(), points, clock })
    }

    /// Another strategy's equity.
    pub fn of_run(name: &str, run: &Backtest) -> Self {
        let points = run.times().iter().copied().zip(run.equity().iter().copied()).collect();
        Self { name: name.into(), points, clock: None }
    }

    /// What reports call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn require_over(&self, bars: &Panel, rows: std::ops::Range<usize>) -> Result<()> {
        self.levels(bars, &bars.times()[rows]).map(drop)
    }

    /// Its name and its levels, as a run's folder knows it.
    pub(crate) fn identity(&self) -> String {
        format!("{:?}", (&self.name, &self.points))
    }

    /// Its latest level at each of these times of the bars.
    pub(super) fn levels(&self, bars: &Panel, times: &[i64]) -> Result<Vec<f64>> {
        let name = &self.name;
        require(
            self.clock.is_none_or(|(daily, zoned)| {
                daily == bars.is_daily() && (daily || zoned == bars.zone().is_some())
            }),
            &format!(
                "the benchmark `{name}` must have bars like the data's: both daily, or both intraday on one clock"
            ),
        )?;
        let level = |&time: &i64| {
            let latest = self.points[..self.points.partition_point(|own| own.0 <= time)].last();
            let known = latest.filter(|own| time.abs_diff(own.0) <= STALE).map(|own| own.1);
            known.ok_or_else(|| Error::Invalid(format!(
                "the benchmark `{name}` has no price in the ten days up to {}; give one that covers the test",
                format_time(time)
            )))
        };
        times.iter().map(level).collect()
    }
}
