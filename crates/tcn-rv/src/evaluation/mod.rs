//! A model beside the baselines, out of sample.

mod model;
mod report;
mod scores;
mod summary;

use std::ops::Range;

pub use model::Model;
use quantkiln_data::Panel;
pub use scores::Scores;
pub(crate) use scores::{CHANCE, diebold_mariano};

use crate::{
    Baseline, Error, Forecasts, Result, Target, error::require, least_squares::mean, series::Series,
};

/// A model beside the baselines, all scored on the same days.
///
/// It displays as a table, and serialises as the scores over all assets and of each one.
#[derive(Clone, Debug)]
pub struct Evaluation {
    /// The times and symbols, with no columns.
    grid: Panel,
    target: Target,
    /// NaN wherever the model has no forecast.
    outcomes: Vec<f64>,
    forecasts: Vec<(Model, Vec<f64>)>,
    left_out: Vec<(Model, String)>,
    /// Outcomes within the model's 90% interval.
    covered: Option<usize>,
}

impl Evaluation {
    /// Scores the forecasts made on `rows`. The baselines are fitted on all that comes before, and
    /// one that the data cannot support is [left out](Self::left_out).
    ///
    /// Rows that the model was trained or validated on are refused.
    pub fn new(measures: &Panel, forecasts: &Forecasts, rows: Range<usize>) -> Result<Self> {
        let (assets, target) = (measures.assets(), &forecasts.target);
        let same_panel = forecasts.grid.times() == measures.times()
            && forecasts.grid.symbols() == measures.symbols();
        require(same_panel, "the forecasts were made on another panel")?;
        require(
            rows.start < rows.end && rows.end <= measures.rows(),
            "the rows to evaluate are not within the panel",
        )?;
        require(
            measures.times()[rows.start] > forecasts.last_seen,
            "the rows to evaluate overlap the period that the model learned from; start later",
        )?;

        let cells = rows.start * assets..rows.end * assets;
        let own = &forecasts.values[cells.clone()];
        let outcomes = target.outcomes(measures)?;
        let where_forecast =
            |(&outcome, forecast): (&f64, &f64)| if forecast.is_nan() { f64::NAN } else { outcome };
        let outcomes: Vec<f64> =
            outcomes[cells.clone()].iter().zip(own).map(where_forecast).collect();
        let scored = || (0..outcomes.len()).filter(|&cell| !outcomes[cell].is_nan());
        if scored().next().is_none() {
            return Err(Error::empty_period("test", target));
        }

        let (series, mut columns, mut left_out) =
            (Series::of_each_asset(measures, target)?, Vec::new(), Vec::new());
        for baseline in Baseline::ALL {
            let model = Model::Baseline(baseline);
            match baseline.forecast_series(measures, &series, target, rows.start) {
                Ok(column) if scored().all(|cell| target.counts(column[cells.start + cell])) => {
                    columns.push((model, column[cells.clone()].to_vec()));
                }
                Ok(_) => {
                    left_out.push((model, "its inputs give no forecast on some of the days".into()))
                }
                Err(error) => left_out.push((model, error.to_string())),
            }
        }
        columns.extend(
            forecasts.linear_values.as_ref().map(|column| (Model::Linear, column[cells].to_vec())),
        );
        columns.push((Model::Tcn, own.to_vec()));
        let covers = |cell: usize| {
            let [low, high] = forecasts.interval(own[cell], 0.9).ok()?;
            Some(usize::from((low..=high).contains(&outcomes[cell])))
        };
        let covered = scored().map(covers).sum();
        let grid = measures.without_columns().slice_rows(rows)?;
        Ok(Self { grid, target: target.clone(), outcomes, forecasts: columns, left_out, covered })
    }

    /// This evaluation followed by that of the next fold.
    pub(crate) fn followed_by(mut self, next: Self) -> Result<Self> {
        let times = [self.grid.times(), next.grid.times()].concat();
        self.grid = Panel::new(times, self.grid.symbols().to_vec())?
            .with_synthetic(self.grid.is_synthetic());
        self.forecasts.retain_mut(|(model, column)| {
            next.forecasts(*model).map(|more| column.extend(more)).is_some()
        });
        for (model, reason) in next.left_out {
            if !self.left_out.iter().any(|(known, _)| *known == model) {
                self.left_out.push((model, reason));
            }
        }
        self.outcomes.extend(next.outcomes);
        self.covered = self.covered.zip(next.covered).map(|(first, second)| first + second);
        Ok(self)
    }

    /// What was forecast.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The models that were scored, baselines first.
    pub fn models(&self) -> impl Iterator<Item = Model> {
        self.forecasts.iter().map(|&(model, _)| model)
    }

    /// The baselines that could not be scored, each with the reason.
    pub fn left_out(&self) -> &[(Model, String)] {
        &self.left_out
    }

    /// The baseline that the model is judged by: log-HAR, or the next best that was scored.
    pub fn rival(&self) -> Option<Model> {
        [Baseline::LogHar, Baseline::Har, Baseline::Naive, Baseline::Constant]
            .map(Model::Baseline)
            .into_iter()
            .find(|&model| self.forecasts(model).is_some())
    }

    /// A model's scores over all assets together, if it was scored.
    pub fn scores(&self, model: Model) -> Option<Scores> {
        self.scores_of(model, 0, 1)
    }

    /// A model's scores on one asset, if it has a scored day.
    pub fn asset_scores(&self, model: Model, asset: usize) -> Option<Scores> {
        self.scores_of(model, asset, self.grid.assets()).filter(|_| asset < self.grid.assets())
    }

    fn scores_of(&self, model: Model, first: usize, step: usize) -> Option<Scores> {
        let (forecasts, cells) =
            (self.forecasts(model)?, (first..self.outcomes.len()).step_by(step));
        Scores::new(
            cells.map(|cell| (self.outcomes[cell], forecasts[cell])),
            self.target.quantity(),
        )
    }

    /// The median over assets of `model`'s [loss](Scores::loss) as a ratio to `rival`'s.
    pub fn median_ratio(&self, model: Model, rival: Model) -> Option<f64> {
        let ratio = |asset| {
            Some(self.asset_scores(model, asset)?.loss() / self.asset_scores(rival, asset)?.loss())
        };
        let mut ratios: Vec<f64> = (0..self.grid.assets()).filter_map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        Some(ratios.get(ratios.len() / 2)?.midpoint(ratios[(ratios.len() - 1) / 2]))
    }

    /// The Diebold-Mariano statistic of `model`'s loss less `rival`'s: below about -2 `model` is
    /// better by more than chance, and above 2 it is worse.
    ///
    /// Assets move together, so each day's losses are averaged first; the variance allows for
    /// overlapping outcomes. `None` if the forecasts are equal, or the period is under four horizons.
    pub fn diebold_mariano(&self, model: Model, rival: Model) -> Option<f64> {
        let (own, other) = (self.forecasts(model)?, self.forecasts(rival)?);
        let loss = |forecasts: &[f64], cell: usize| {
            self.target.quantity().loss(self.outcomes[cell], forecasts[cell])
        };
        let days = (0..self.grid.rows()).map(|row| {
            mean(
                self.scored_cells(row, 0..self.grid.assets())
                    .map(|cell| loss(own, cell) - loss(other, cell)),
            )
        });
        scores::diebold_mariano(
            &days.filter(|day| !day.is_nan()).collect::<Vec<_>>(),
            self.target.horizon(),
        )
    }

    fn scored_cells(&self, row: usize, assets: Range<usize>) -> impl Iterator<Item = usize> {
        assets
            .map(move |asset| row * self.grid.assets() + asset)
            .filter(|&cell| !self.outcomes[cell].is_nan())
    }

    /// The share of outcomes that fell within the model's 90% interval, if it gives one.
    pub fn coverage(&self) -> Option<f64> {
        Some(
            self.covered? as f64
                / self.outcomes.iter().filter(|outcome| !outcome.is_nan()).count() as f64,
        )
    }

    /// What followed each evaluated row, row by row; NaN where not scored.
    pub fn outcomes(&self) -> &[f64] {
        &self.outcomes
    }

    /// A model's forecasts, laid out like [`outcomes`](Self::outcomes), if it was scored.
    pub fn forecasts(&self, model: Model) -> Option<&[f64]> {
        self.forecasts.iter().find(|(own, _)| *own == model).map(|(_, column)| &column[..])
    }
}
