//! A tear sheet in a report.

use std::fmt;

use quantkiln_report::{Chart, Report, Table};

use super::{TearSheet, mean};

/// A grouping with more, such as the companies' names, is left out.
const MOST_PLOTTED: usize = 25;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

fn number(value: f64) -> String {
    if value.is_finite() { format!("{value:.2}") } else { "–".into() }
}

fn percent(value: f64) -> String {
    if value.is_finite() { format!("{:.1}%", 100.0 * value) } else { "–".into() }
}

impl TearSheet {
    /// Adds its sections to a page.
    pub fn add_to(&self, report: Report) -> Report {
        let (series, name) = (&self.series, &self.benchmark);
        let label = if series.synthetic { " (synthetic data)" } else { "" };
        let chart = |title: &str| Chart::over_time(format!("{title}{label}"), &series.times);
        let [after, before, benchmark] = &series.growth;
        let headers = [
            "Alpha a year",
            "Beta",
            "Information ratio",
            "Win rate",
            "Profit factor",
            "Before costs",
            "After costs",
        ];
        let figures = Table::new(headers).row([
            percent(self.alpha),
            number(self.beta),
            number(self.information_ratio),
            percent(self.win_rate),
            number(self.profit_factor),
            percent(self.return_before_costs),
            percent(after[after.len() - 1] - 1.0),
        ]);
        let falls = self.drawdowns.iter().map(|own| {
            [
                own.peak.clone(),
                own.trough.clone(),
                own.recovery.clone().unwrap_or("not yet".into()),
                percent(own.depth),
            ]
        });
        let report = report
            .heading("Returns")
            .paragraph(format!("Alpha, beta and the information ratio are against {name}. The win rate and the profit factor are of closed trades."))
            .table(figures)
            .chart(chart("Equity before and after costs").series("After costs", after).series("Before costs", before).series(name, benchmark))
            .chart(chart(&format!("Sharpe ratio of the last {} bars", series.window)).series("Strategy", &series.rolling_sharpe))
            .table(self.calendar())
            .heading("The worst drawdowns")
            .table(falls.fold(Table::new(["Peak", "Trough", "Recovered", "Depth"]), Table::row))
            .heading("Exposure")
            .chart(chart("Gross and net exposure").series("Gross", &series.exposure.gross).series("Net", &series.exposure.net).percent());
        let plotted =
            series.exposure.groupings.iter().filter(|(_, groups)| groups.len() <= MOST_PLOTTED);
        plotted.fold(report, |report, (grouping, groups)| {
            let figure = |of: fn(&[f64]) -> f64| {
                groups.iter().map(|(_, own)| (of(own) * 1e4).round() / 1e4).collect::<Vec<_>>()
            };
            let furthest = |own: &[f64]| {
                own.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
            };
            let chart = Chart::bars(
                format!("Net exposure by {grouping}{label}"),
                groups.iter().map(|(name, _)| name),
            );
            report.chart(
                chart
                    .series("Mean", &figure(mean))
                    .series("Furthest from zero", &figure(furthest))
                    .percent(),
            )
        })
    }

    fn calendar(&self) -> Table {
        let headers = ["Year"].into_iter().chain(MONTHS).chain(["Whole", "Benchmark"]);
        let years = self.yearly_returns.iter().zip(&self.series.benchmark_years);
        years.fold(Table::new(headers), |table, ((year, whole), (_, other))| {
            let month = |month: usize| {
                let found = self
                    .monthly_returns
                    .binary_search_by(|own| own.0.cmp(&format!("{year}-{month:02}")));
                found.map_or(String::new(), |place| percent(self.monthly_returns[place].1))
            };
            table.row(
                [year.clone()]
                    .into_iter()
                    .chain((1..=12).map(month))
                    .chain([*whole, *other].map(percent)),
            )
        })
    }
}

impl fmt::Display for TearSheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Against {}: alpha {} a year, beta {}, information ratio {}. Before costs it returned {}.",
            self.benchmark,
            percent(self.alpha),
            number(self.beta),
            number(self.information_ratio),
            percent(self.return_before_costs)
        )
    }
}
