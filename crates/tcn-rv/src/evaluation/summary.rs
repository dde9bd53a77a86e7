//! An evaluation in words, as a table and as JSON.

use std::{collections::BTreeMap, fmt};

use quantkiln_data::format_time;
use serde::{Serialize, Serializer};

use super::{Evaluation, Model, Scores};
use crate::Quantity;

use super::CHANCE;

impl Evaluation {
    /// Whether the gap between the model and its [rival](Self::rival) is more than chance would give.
    pub fn is_significant(&self) -> bool {
        let statistic = self.rival().and_then(|rival| self.diebold_mariano(Model::Tcn, rival));
        statistic.is_some_and(|value| value.abs() > CHANCE)
    }

    /// Whether the model beat its [rival](Self::rival), and whether that could be chance.
    pub fn verdict(&self) -> String {
        let loss = |model| self.scores(model).map_or(f64::NAN, |scores| scores.loss());
        let (own, name) = (loss(Model::Tcn), self.target.quantity().loss_name());
        let Some(rival) = self.rival() else {
            return format!(
                "The TCN scored {name} {}, and the data is too short for any baseline.",
                figure(own)
            );
        };
        let verb = match loss(rival) {
            other if own < other => "beat",
            other if own == other => "tied with",
            _ => "lost to",
        };
        let chance = match self.diebold_mariano(Model::Tcn, rival) {
            Some(value) if value.abs() > CHANCE => {
                format!("That gap is more than chance would give (Diebold-Mariano {value:.1}).")
            }
            Some(value) => format!("That gap could be chance (Diebold-Mariano {value:.1})."),
            None => "The test period is too short to tell that from chance.".into(),
        };
        let network = match self.scores(Model::Linear).map(|scores| scores.loss()) {
            None => String::new(),
            Some(linear) if own == linear => {
                " The network showed no clear gain in validation, so this is the linear base's result."
                    .into()
            }
            Some(linear) if own < linear => {
                format!(" Its linear base alone scored {}.", figure(linear))
            }
            Some(linear) => format!(
                " The network did not help: its linear base alone scored {}.",
                figure(linear)
            ),
        };
        format!(
            "The TCN {verb} {rival}: {name} {} against {}, where lower is better. {chance}{network}",
            figure(own),
            figure(loss(rival))
        )
    }

    pub(super) fn span(&self) -> [String; 2] {
        [0, self.grid.rows() - 1].map(|row| format_time(self.grid.times()[row]))
    }

    pub(super) fn headline(&self) -> String {
        let ([from, to], assets) = (self.span(), self.grid.assets());
        format!(
            "{}{} forecasts of {}, for {assets} asset{} from {from} to {to}.",
            if self.grid.is_synthetic() { "SYNTHETIC data: " } else { "" },
            self.scores(Model::Tcn).map_or(0, |scores| scores.count),
            self.target,
            if assets == 1 { "" } else { "s" },
        )
    }

    /// The headers, and then a row for each model.
    pub(super) fn score_rows(&self) -> Vec<[String; 6]> {
        let (quantity, rival) = (self.target.quantity(), self.rival().unwrap_or(Model::Tcn));
        let ratio = format!("Median ratio to {rival}");
        let headers = [
            "Forecast",
            quantity.loss_name(),
            &ratio,
            "Diebold-Mariano",
            "RMS error",
            "Correlation",
        ];
        let rounded = |value: Option<f64>, digits| {
            value.map_or("–".into(), |value| format!("{value:.digits$}"))
        };
        let row = |model: Model| {
            let scores = self.scores(model)?;
            let error = scores.mse.sqrt();
            Some([
                model.to_string(),
                figure(scores.loss()),
                rounded(self.median_ratio(model, rival), 3),
                rounded(self.diebold_mariano(model, rival), 2),
                if quantity == Quantity::Variance {
                    format!("{:.1}%", 100.0 * error)
                } else {
                    figure(error)
                },
                rounded(scores.correlation, 2),
            ])
        };
        [headers.map(str::to_owned)].into_iter().chain(self.models().filter_map(row)).collect()
    }

    pub(super) fn footnotes(&self) -> Vec<String> {
        let coverage = self
            .coverage()
            .map(|share| format!("The 90% intervals held {:.1}% of the outcomes.", 100.0 * share));
        let left_out =
            self.left_out.iter().map(|(model, reason)| format!("{model} is left out: {reason}."));
        coverage.into_iter().chain(left_out).collect()
    }
}

pub(super) fn figure(value: f64) -> String {
    if (0.01..1e4).contains(&value) { format!("{value:.4}") } else { format!("{value:.3e}") }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.headline())?;
        for [model, loss, ratio, statistic, error, correlation] in self.score_rows() {
            writeln!(
                f,
                "{model:<22}{loss:>10}{ratio:>26}{statistic:>17}{error:>11}{correlation:>13}"
            )?;
        }
        write!(f, "\n{}", self.verdict())?;
        self.footnotes().iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

type ByModel = BTreeMap<&'static str, Option<f64>>;

#[derive(Serialize)]
struct Figures {
    count: usize,
    qlike: ByModel,
    mse: ByModel,
    correlation: ByModel,
}

#[derive(Serialize)]
struct Summary<'a> {
    synthetic: bool,
    test_from: String,
    test_to: String,
    verdict: String,
    overall: Option<Figures>,
    rival: Option<&'static str>,
    median_ratio: ByModel,
    diebold_mariano: ByModel,
    interval_coverage: Option<f64>,
    left_out: BTreeMap<&'static str, &'a str>,
    assets: BTreeMap<&'a str, Figures>,
}

impl Serialize for Evaluation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let figures = |scores: &dyn Fn(Model) -> Option<Scores>| {
            let all = self
                .models()
                .map(|model| Some((model.key(), scores(model)?)))
                .collect::<Option<Vec<_>>>()?;
            let of = |figure: fn(&Scores) -> Option<f64>| {
                all.iter().map(|(key, scores)| (*key, figure(scores))).collect()
            };
            let (qlike, mse) = (of(|scores| Some(scores.qlike)), of(|scores| Some(scores.mse)));
            Some(Figures {
                count: all[0].1.count,
                qlike,
                mse,
                correlation: of(|scores| scores.correlation),
            })
        };
        let against_rival = |figure: fn(&Self, Model, Model) -> Option<f64>| {
            self.models()
                .map(|model| {
                    (model.key(), self.rival().and_then(|rival| figure(self, model, rival)))
                })
                .collect()
        };
        let assets = self.grid.symbols().iter().enumerate();
        let [test_from, test_to] = self.span();
        Summary {
            synthetic: self.grid.is_synthetic(),
            test_from,
            test_to,
            verdict: self.verdict(),
            overall: figures(&|model| self.scores(model)),
            rival: self.rival().map(Model::key),
            median_ratio: against_rival(Self::median_ratio),
            diebold_mariano: against_rival(Self::diebold_mariano),
            interval_coverage: self.coverage(),
            left_out: self
                .left_out
                .iter()
                .map(|(model, reason)| (model.key(), reason.as_str()))
                .collect(),
            assets: assets
                .filter_map(|(asset, symbol)| {
                    Some((symbol.as_str(), figures(&|model| self.asset_scores(model, asset))?))
                })
                .collect(),
        }
        .serialize(serializer)
    }
}
