//! Fitting a scorer again and again as time passes.

use std::sync::Arc;

use factor_engine::FactorSet;
use quantkiln_core::Progress;
use quantkiln_data::{Panel, format_time};

use crate::{
    Error, FEWEST_ASSETS, Fit, Learner, Result, Samples, Scorer, Scores,
    error::require,
    features::{Features, Matrix},
};

const VALIDATION_SHARE: f64 = 0.2;
/// With fewer labelled samples in validation, it could choose nothing.
const FEWEST_SAMPLES: usize = 30;

/// How to learn scores: the features, the learner, the label and the refits.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scoring {
    features: FactorSet,
    learner: Arc<dyn Learner>,
    horizon: usize,
    refits: Option<usize>,
    longest_training: Option<usize>,
    final_fit: bool,
    seed: u64,
    budget: Option<u64>,
}

impl Scoring {
    /// With every factor of the set as a feature.
    pub fn new(features: FactorSet, learner: impl Learner + 'static) -> Self {
        let learner = Arc::new(learner);
        Self {
            features,
            learner,
            horizon: 5,
            refits: None,
            longest_training: None,
            final_fit: false,
            seed: 0,
            budget: None,
        }
    }

    /// Sets the bars over which the label's return is taken, from the next open (5).
    pub fn with_horizon(self, horizon: usize) -> Self {
        Self { horizon, ..self }
    }

    /// Fits afresh after each so many rows (a year's).
    pub fn with_refits(self, rows: usize) -> Self {
        Self { refits: Some(rows), ..self }
    }

    /// Fits on no more than this many of the latest rows (all).
    pub fn with_longest_training(self, rows: usize) -> Self {
        Self { longest_training: Some(rows), ..self }
    }

    /// Ends with one more fit on all the bars (off). It scores only later bars, so the test stays out of sample.
    pub fn with_final_fit(self, final_fit: bool) -> Self {
        Self { final_fit, ..self }
    }

    /// Sets the seed (0). On the CPU the same seed gives the same scores.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Refuses a job that needs more bytes than this, in place of the share of free memory that the CPU's profile allows.
    pub fn with_memory_budget(self, bytes: u64) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// Its features.
    pub fn features(&self) -> &FactorSet {
        &self.features
    }

    /// All that changes its result, as text.
    pub fn settings(&self) -> String {
        let Self { features, learner, horizon, refits, longest_training, seed, .. } = self;
        format!(
            "{} {:?}",
            serde_json::json!(features),
            (learner, horizon, refits, longest_training, seed)
        )
    }

    /// Fits on the rows before `test_start`, and again before each later part. `bars` should be
    /// [adjusted](Panel::adjusted). With `test_start` at their end there is one fit, on all of them.
    pub fn run(&self, bars: &Panel, test_start: usize, progress: &Progress) -> Result<Scores> {
        require(!self.features.is_empty(), "scores need at least one feature")?;
        require(self.horizon > 0, "the horizon must be at least 1 bar")?;
        require(self.refits != Some(0), "refits must be at least 1 row apart")?;
        require(test_start <= bars.rows(), "the test starts past the end of the bars")?;
        require(test_start > 0, "there are no bars before the test to learn from; start it later")?;
        if bars.assets() < FEWEST_ASSETS {
            return Err(Error::Invalid(format!(
                "scores rank assets against each other, which needs {FEWEST_ASSETS} or more, and the data has {}",
                bars.assets()
            )));
        }
        let names = self.features.names().map(str::to_owned).collect();
        let features = Features { set: self.features.clone(), names, bins: None };
        let matrix = features.matrix(bars, 0, self.budget)?;
        require(
            !matrix.cells.is_empty(),
            "no row has a feature for three assets; check the formulas and the universe",
        )?;
        let prices = bars.only_columns(|name| ["open", "close"].contains(&name));
        let year = prices.slice_rows(0..test_start)?.periods_per_year().round() as usize;
        let ends = (test_start..bars.rows().max(test_start + 1))
            .step_by(self.refits.unwrap_or(year.max(1)));
        let last = (self.final_fit && test_start < bars.rows()).then_some(bars.rows());
        let ends: Vec<usize> = ends.chain(last).collect();
        let (total, mut fits) = (ends.len() as u64, Vec::new());
        for end in ends {
            progress.step("Fitting", fits.len() as u64, total, &[]);
            match self.fit(&matrix, &prices, end, progress) {
                // The test does not need it.
                Err(Error::Invalid(cause)) if Some(end) == last => {
                    progress.warn(&format!("There is no final fit on all the bars, as {cause}."))
                }
                fit => fits.push(fit?),
            }
            if progress.stop_requested() {
                return Err(Error::Stopped);
            }
        }
        progress.step("Fitting", total, total, &[]);
        let scorer =
            Scorer { features, horizon: self.horizon, synthetic: bars.is_synthetic(), fits };
        Scores::new(scorer, &matrix, bars)
    }

    fn fit(&self, matrix: &Matrix, prices: &Panel, end: usize, progress: &Progress) -> Result<Fit> {
        let warm = matrix.cells.first().map_or(end, |cell| cell / prices.assets()).min(end);
        let start = warm.max(self.longest_training.map_or(0, |rows| end.saturating_sub(rows)));
        let split = end - ((end - start) as f64 * VALIDATION_SHARE) as usize;
        let training = Samples::of(matrix, prices, start..split, self.horizon)?;
        let validation = Samples::of(matrix, prices, split..end, self.horizon)?;
        let last_seen = prices.times()[end - 1];
        if [&training, &validation]
            .iter()
            .any(|own| own.labelled().nth(FEWEST_SAMPLES - 1).is_none())
        {
            return Err(Error::Invalid(format!(
                "the {} rows with features up to {} are too few to learn {}-bar returns from; start the test later, or shorten the horizon or the features' windows",
                end - start,
                format_time(last_seen),
                self.horizon
            )));
        }
        let model = self.learner.fit(&training, &validation, self.seed, progress)?.into();
        Ok(Fit { first_seen: Some(prices.times()[start]), last_seen, model })
    }
}
