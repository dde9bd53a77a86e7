//! The columns that a playbook reads, and those that its models add.

use std::sync::Arc;

use factor_engine::FactorSet;
use quantkiln_data::{IN_UNIVERSE, Join, Panel};
use quantkiln_scores::Scorer;
use serde_json::Value;

use super::{Logic, Playbook};
use crate::{FORECAST, OHLC, Result, error::require};

/// A playbook's scorers under their columns' names. Each may read the forecast and those before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scorers(pub Vec<(String, Scorer)>);

impl Scorers {
    pub fn insert(&mut self, name: &str, scorer: &Scorer) -> Result<()> {
        let name = name.to_lowercase();
        let is_plain =
            FactorSet::new().with("factor", &name).is_ok_and(|set| set.columns().eq([&*name]));
        let is_taken = OHLC.contains(&&*name)
            || [FORECAST, "volume", "raw_close", "adj_close", IN_UNIVERSE].contains(&&*name);
        require(is_plain && !is_taken, &format!("`{name}` cannot name a scorer's column"))?;
        require(
            scorer.features().columns().all(|own| own != name),
            &format!("the scorer reads a column `{name}`, so its own needs another name"),
        )?;
        match self.0.iter_mut().find(|(own, _)| *own == name) {
            Some((_, own)) => *own = scorer.clone(),
            None => self.0.push((name, scorer.clone())),
        }
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn add_to(&self, bars: Panel) -> Result<Panel> {
        Ok(self.0.iter().try_fold(bars, |bars, (name, scorer)| scorer.add_to(&bars, name))?)
    }

    pub fn encode(&self) -> Result<Vec<(Value, Vec<u8>)>> {
        self.0.iter().map(|(name, scorer)| Ok((name.as_str().into(), scorer.to_bytes()?))).collect()
    }
}

/// The tick encoder that made the bars, as it was saved. Only the `agents` feature can run it.
#[derive(Debug)]
pub(crate) struct SavedEncoder {
    pub settings: Value,
    pub weights: Vec<u8>,
}

impl Playbook {
    /// Gives its formulas the scorer's scores as the column `name`.
    pub fn with_scorer(mut self, name: &str, scorer: &Scorer) -> Result<Self> {
        self.scorers.insert(name, scorer)?;
        Ok(self)
    }

    /// Its scorers, under their columns' names.
    pub fn scorers(&self) -> impl Iterator<Item = (&str, &Scorer)> {
        self.scorers.0.iter().map(|(name, scorer)| (name.as_str(), scorer))
    }

    /// With the models of another, in place of its own.
    pub fn with_models_of(self, other: &Self) -> Self {
        let Self { forecast, scorers, encoder, .. } = other.clone();
        Self { forecast, scorers, encoder, ..self }
    }

    /// A join as its models need it: an input of a volatility model is carried over the source's holidays.
    pub fn suited(&self, join: Join) -> Join {
        let is_input = self.forecast.iter().any(|model| model.inputs().contains(&join.name()));
        if is_input { join.or_carry(true) } else { join }
    }

    pub(crate) fn has_models(&self) -> bool {
        self.forecast.is_some()
            || !self.scorers.0.is_empty()
            || !matches!(self.logic, Logic::Formulas(_))
    }

    /// The columns that its formulas and its models read, with repeats.
    pub(crate) fn columns_read(&self) -> impl Iterator<Item = &str> {
        let of_scorers = self.scorers().flat_map(|(_, scorer)| scorer.features().columns());
        let of_forecast = self.forecast.iter().flat_map(|model| model.inputs());
        self.formulas.columns().chain(of_scorers).chain(of_forecast)
    }

    /// The columns that its models add, in that order.
    pub(crate) fn columns_added(&self) -> impl Iterator<Item = &str> {
        self.forecast.iter().map(|_| FORECAST).chain(self.scorers.names())
    }

    /// The bars, with its models' columns.
    pub(crate) fn with_model_columns(&self, bars: &Panel) -> Result<Panel> {
        let mut bars = bars.clone();
        if let Some(forecast) = &self.forecast {
            bars = bars.clone().with_column(FORECAST, forecast.column(&bars)?)?;
        }
        self.scorers.add_to(bars)
    }

    /// What its formulas are computed on.
    pub(crate) fn inputs(&self, bars: &Panel) -> Result<Panel> {
        Ok(only_what_is_read(&self.formulas, self.with_model_columns(bars)?))
    }

    /// All that makes its models what they are.
    pub(crate) fn model_files(&self) -> Result<Vec<(Value, Vec<u8>)>> {
        let mut files = vec![self.logic.encode()?];
        files.extend(self.forecast.as_ref().map(|model| model.encode()).transpose()?);
        files.extend(self.scorers.encode()?);
        files.extend(
            self.encoder
                .iter()
                .map(Arc::as_ref)
                .map(|own| (own.settings.clone(), own.weights.clone())),
        );
        Ok(files)
    }
}

/// Whether a column is a price, the universe, or one that the formulas name.
pub(crate) fn is_read(formulas: &FactorSet, name: &str) -> bool {
    OHLC.contains(&name) || name == IN_UNIVERSE || formulas.columns().any(|column| column == name)
}

/// A value that the formulas do not read makes no bar, as a live session would not be given it.
pub(crate) fn only_what_is_read(formulas: &FactorSet, bars: Panel) -> Panel {
    let read = bars.only_columns(|name| is_read(formulas, name));
    let is_whole = formulas.columns().all(|name| bars.column(name).is_some());
    if is_whole && read.calendar().cells() != bars.calendar().cells() { read } else { bars }
}
