//! A comparison in words, as JSON and in a report.

use std::{collections::BTreeMap, fmt};

use quantkiln_data::format_time;
use quantkiln_report::{Chart, Report, Standing, Table, Tone};
use serde::{Serialize, Serializer};

use super::{AtCapital, BASELINES, Comparison, Period};
use crate::{Backtest, DataEffects, Metrics, TearSheet};

const HEADERS: [&str; 11] = [
    "Strategy",
    "Return",
    "A year",
    "Volatility",
    "Sharpe (95%)",
    "Sortino",
    "Drawdown",
    "Exposure",
    "Turnover",
    "Costs",
    "Trades",
];
const SYNTHETIC: &str =
    "The data is SYNTHETIC, so these figures say nothing about any real market.";
const IN_SAMPLE: &str =
    "The strategy was fitted on some of these bars, so the result is in sample and flatters it.";

pub(super) fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

impl Comparison {
    fn warnings(&self) -> Vec<String> {
        let run = self.median();
        let capped = match run.metrics().capped {
            1 => "The leverage cap scaled orders down once.".into(),
            count => format!("The leverage cap scaled orders down {count} times."),
        };
        let all = [
            (run.is_synthetic(), SYNTHETIC),
            (run.is_in_sample(), IN_SAMPLE),
            (run.metrics().capped > 0, &capped),
        ];
        all.into_iter().filter(|&(applies, _)| applies).map(|(_, text)| text.to_owned()).collect()
    }

    fn rows(&self, name: &str) -> impl Iterator<Item = [String; 11]> {
        let own = self.runs.iter().enumerate().map(move |(index, run)| match self.runs.len() {
            1 => (name.to_owned(), run),
            _ => (format!("{name} {}", index + 1), run),
        });
        let baselines = BASELINES.iter().map(|&(_, name)| name.to_owned()).zip(&self.baselines);
        own.chain(baselines).map(|(name, run)| {
            let metrics = run.metrics();
            [
                name,
                percent(metrics.total_return),
                percent(metrics.annual_return),
                percent(metrics.volatility),
                format!("{:.2} ± {:.2}", metrics.sharpe, metrics.sharpe_margin),
                format!("{:.2}", metrics.sortino),
                percent(metrics.max_drawdown),
                percent(metrics.exposure),
                format!("{:.1}", metrics.turnover),
                format!("{:.2}%", 100.0 * metrics.costs_paid),
                metrics.trades.to_string(),
            ]
        })
    }

    fn costs_in_words(&self) -> String {
        let pays_funding = self.median().market().funding_rates().is_some();
        format!("{}{}", self.costs, if pays_funding { ", and the bars' funding" } else { "" })
    }

    fn span(&self) -> [String; 2] {
        let times = self.median().times();
        [times[0], times[times.len() - 1]].map(format_time)
    }

    /// A page with the verdict, what was tested, the baselines and the tear sheet.
    pub fn report(&self) -> Report {
        let [from, to] = self.span();
        let title = if self.periods.is_empty() { "Backtest" } else { "Walk-forward test" };
        let report = Report::new(format!("{title} from {from} to {to}"));
        let report =
            self.warnings().into_iter().fold(report, |page, text| page.banner(Tone::Warning, text));
        let report =
            report.verdict(self.judgement()).heading("What was tested").paragraph(self.setting());
        let report =
            self.description.iter().fold(report, Report::paragraph).heading("Beside the baselines");
        self.add_capacity_to(self.tear_sheet.add_to(self.add_to(report, "Strategy")))
    }

    /// The data and the account, in words.
    fn setting(&self) -> String {
        const MOST_SYMBOLS: usize = 12;
        let (run, market) = (self.median(), self.median().market());
        let (bars, terms) = (market.bars(), market.rules().terms);
        let more = bars.assets().saturating_sub(MOST_SYMBOLS);
        let rest = if more > 0 { format!(" and {more} more") } else { String::new() };
        let exits = [
            terms.stop_loss.map(|own| format!(", a stop at {}", percent(own))),
            terms.take_profit.map(|own| format!(", a target at {}", percent(own))),
            terms.longest_hold.map(|own| format!(", a longest hold of {own} bars")),
            market.rules().session().map(|own| format!(", flat outside {own}")),
        ];
        format!(
            "Data: {} rows{} of {}{rest}. Account: {} to start with, leverage up to {}{}.",
            run.times().len(),
            bars.interval().map_or(String::new(), |own| format!(" of {own} bars")),
            bars.symbols()[..bars.assets() - more].join(", "),
            terms.cash,
            terms.leverage,
            exits.into_iter().flatten().collect::<String>()
        )
    }

    /// Adds the plots and the tables to a page, with the strategy under `name`.
    pub fn add_to(&self, report: Report, name: &str) -> Report {
        let (run, holder) = (self.median(), self.buy_and_hold());
        let label = if run.is_synthetic() { " (synthetic data)" } else { "" };
        let chart = |title: &str| Chart::over_time(format!("{title}{label}"), run.times());
        let growth = |run: &Backtest| -> Vec<f64> {
            run.equity().iter().map(|value| value / run.equity()[0]).collect()
        };
        let equity = BASELINES.iter().zip(&self.baselines).skip(1).fold(
            chart("Equity after costs").series(name, &growth(run)),
            |chart, ((_, name), baseline)| chart.series(*name, &growth(baseline)),
        );
        let drawdown = chart("Drawdown")
            .series(name, &run.drawdown())
            .series("Buy-and-hold", &holder.drawdown());
        let report = report
            .paragraph(format!("Orders are placed on a bar's close and fill at the next open. Every strategy pays {}.", self.costs_in_words()))
            .chart(equity)
            .chart(drawdown.percent())
            .table(self.rows(name).fold(Table::new(HEADERS), Table::row));
        let report = self.effects.sentences().into_iter().fold(report, Report::paragraph);
        if self.periods.is_empty() {
            return report;
        }
        let row = |table: Table, Period { training, test, total_return }: &Period| {
            table.row([training.join(" to "), test.join(" to "), percent(*total_return)])
        };
        report.table(self.periods.iter().fold(Table::new(["Fitted on", "Traded", "Return"]), row))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([from, to], folds) = (self.span(), self.periods.len());
        let how =
            if folds > 0 { format!(", out of sample in {folds} folds") } else { String::new() };
        writeln!(f, "From {from} to {to}{how}, with {}.\n", self.costs_in_words())?;
        let rows: Vec<_> =
            std::iter::once(HEADERS.map(String::from)).chain(self.rows("Strategy")).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &rows {
            write!(f, "{:<1$}", row[0], width(0))?;
            (1..row.len())
                .try_for_each(|column| write!(f, "  {:>1$}", row[column], width(column)))?;
            writeln!(f)?;
        }
        write!(f, "\n{}\n{}", self.verdict(), self.tear_sheet)?;
        let mut remarks = self.warnings().into_iter().chain(self.effects.sentences());
        remarks.try_for_each(|remark| write!(f, "\n{remark}"))
    }
}

impl Serialize for Comparison {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Summary<'a> {
            #[serde(flatten)]
            median: &'a Metrics,
            from: String,
            to: String,
            synthetic: bool,
            in_sample: bool,
            verdict: String,
            standing: Standing,
            rival: Option<&'static str>,
            runs: Vec<&'a Metrics>,
            baselines: BTreeMap<&'static str, &'a Metrics>,
            folds: &'a [Period],
            data: &'a DataEffects,
            tear_sheet: &'a TearSheet,
            capacity: &'a [AtCapital],
        }
        let ([from, to], run, verdict) = (self.span(), self.median(), self.judgement());
        Summary {
            median: run.metrics(),
            from,
            to,
            synthetic: run.is_synthetic(),
            in_sample: run.is_in_sample(),
            verdict: verdict.text,
            standing: verdict.standing,
            rival: verdict.rival,
            runs: self.runs.iter().map(Backtest::metrics).collect(),
            baselines: self.baselines().map(|(key, run)| (key, run.metrics())).collect(),
            folds: &self.periods,
            data: &self.effects,
            tear_sheet: &self.tear_sheet,
            capacity: &self.capacity,
        }
        .serialize(serializer)
    }
}
