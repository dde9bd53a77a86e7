use std::fmt;

use quantkiln_data::Panel;
use serde::{Deserialize, Serialize};

use crate::{Result, error::require, own_year::YEARS, series::Series};

const LONGEST_HORIZON: usize = 100_000;

/// What kind of number a target column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Quantity {
    /// One row's variance. It is annualised, modelled in logs and scored by QLIKE.
    Variance,
    /// Anything else above zero, such as volume. It is modelled in logs and scored by QLIKE.
    Positive,
    /// A number of either sign, such as a return. It is modelled as it is, and scored by squared error.
    Signed,
}

impl Quantity {
    /// What a column of the measures holds: a variance by its name, and anything else by its signs.
    pub fn of(column: &str, measures: &Panel) -> Result<Self> {
        const VARIANCES: &str = "rv rv_subsampled bipower medrv rs_up rs_down kernel overnight parkinson garman_klass rogers_satchell yang_zhang";
        Ok(match measures.require(column)?.iter().any(|&value| value <= 0.0) {
            _ if VARIANCES.split(' ').any(|name| name.eq_ignore_ascii_case(column)) => {
                Self::Variance
            }
            true => Self::Signed,
            false => Self::Positive,
        })
    }

    /// A value on the scale on which models are linear.
    pub(crate) fn link(self, value: f64) -> f64 {
        if self == Self::Signed { value } else { value.ln() }
    }

    pub(crate) fn unlink(self, value: f64) -> f64 {
        if self == Self::Signed { value } else { value.exp() }
    }

    /// A value as people read it: a variance as its volatility.
    pub(crate) fn shown(self, value: f64) -> f64 {
        if self == Self::Variance { value.sqrt() } else { value }
    }

    pub(crate) fn loss(self, outcome: f64, forecast: f64) -> f64 {
        match self {
            Self::Signed => (outcome - forecast).powi(2),
            _ => outcome / forecast - (outcome / forecast).ln() - 1.0,
        }
    }

    pub(crate) fn loss_name(self) -> &'static str {
        if self == Self::Signed { "MSE" } else { "QLIKE" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Horizon {
    Rows(usize),
    CalendarDays(usize),
}

/// What is forecast: the mean of a column over an asset's next rows. By default that is the
/// annualised mean of `rv` over 21 trading days, about 30 on the calendar, in each asset's
/// [own year](Self::with_own_years).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    column: String,
    quantity: Quantity,
    pub(crate) ahead: Horizon,
    year: f64,
    #[serde(default)]
    own_years: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) night: Option<bool>,
}

impl Default for Target {
    fn default() -> Self {
        Self {
            column: "rv".into(),
            quantity: Quantity::Variance,
            ahead: Horizon::Rows(21),
            year: 252.0,
            own_years: true,
            night: None,
        }
    }
}

impl Target {
    /// The next `horizon` rows, days or bars, in a year of `year` of them (365 days for crypto).
    pub fn new(horizon: usize, year: f64) -> Result<Self> {
        Self { ahead: Horizon::Rows(horizon), year, own_years: false, ..Self::default() }
            .validated()
    }

    /// The rows of the next `days` calendar days, in a year of `year` rows.
    pub fn calendar_days(days: usize, year: f64) -> Result<Self> {
        Self { ahead: Horizon::CalendarDays(days), year, own_years: false, ..Self::default() }
            .validated()
    }

    /// Forecasts another column than `rv`.
    pub fn with_column(self, name: &str, quantity: Quantity) -> Self {
        Self { column: name.to_lowercase(), quantity, ..self }
    }

    /// Annualises each asset by its own calendar so far, so that a share's year has 252 days and a
    /// coin's 365 in one panel. It is on by default, and off in a target that is given a year.
    pub fn with_own_years(self, own_years: bool) -> Self {
        Self { own_years, ..self }
    }

    /// Records whether the column [includes the night](crate::Measuring::includes_night), so that
    /// forecasts can say. An [`Experiment`](crate::Experiment) does this itself.
    pub fn with_night(self, night: Option<bool>) -> Self {
        Self { night, ..self }
    }

    /// Whether a variance includes the move from one close to the next open, if that is known.
    pub fn includes_night(&self) -> Option<bool> {
        self.night.filter(|_| self.quantity == Quantity::Variance)
    }

    /// The length of the median asset's year: 252, 312 or 365 for days, and for other rows their own count.
    pub fn year_of(measures: &Panel) -> f64 {
        let (calendar, assets) = (measures.calendar(), 0..measures.assets());
        let assets = assets.take(if calendar.is_full() { 1 } else { usize::MAX });
        let known = assets.filter(|&asset| calendar.rows_of(asset).nth(1).is_some());
        let mut years: Vec<f64> = known.map(|asset| measures.periods_per_year_of(asset)).collect();
        years.sort_by(f64::total_cmp);
        match years.get(years.len().saturating_sub(1) / 2).copied().unwrap_or(252.0) {
            rows if !measures.is_daily() || rows < 100.0 => rows,
            ..290.0 => YEARS[0],
            ..340.0 => YEARS[1],
            _ => YEARS[2],
        }
    }

    pub(crate) fn has_own_years(&self) -> bool {
        self.own_years && self.quantity == Quantity::Variance
    }

    /// If assets have their own years, with the usual one of `measures`, in which a model is fitted.
    pub(crate) fn fitted_to(&self, measures: &Panel) -> Self {
        let year = if self.has_own_years() { Self::year_of(measures) } else { self.year };
        Self { year, ..self.clone() }
    }

    /// In a usual year of this length, unless it was given one.
    pub(crate) fn in_year(&self, year: f64) -> Self {
        Self { year: if self.own_years { year } else { self.year }, ..self.clone() }
    }

    pub(crate) fn validated(self) -> Result<Self> {
        let (Horizon::Rows(length) | Horizon::CalendarDays(length)) = self.ahead;
        require((1..=LONGEST_HORIZON).contains(&length), "the horizon must be from 1 to 100,000")?;
        require(
            self.year.is_finite() && self.year > 0.0,
            "the year's length must be positive and finite",
        )?;
        Ok(self)
    }

    /// The rows that an outcome covers; for calendar days, their usual number. Purge this many.
    pub fn horizon(&self) -> usize {
        match self.ahead {
            Horizon::Rows(rows) => rows,
            Horizon::CalendarDays(days) => (days as f64 * self.year / 365.25).ceil() as usize,
        }
    }

    /// The rows in a year; where assets have their own, in the usual one.
    pub fn year(&self) -> f64 {
        self.year
    }

    /// The column that is forecast.
    pub fn column(&self) -> &str {
        &self.column
    }

    /// What the column holds.
    pub fn quantity(&self) -> Quantity {
        self.quantity
    }

    /// What came after each row, laid out like a panel column; NaN where the window is incomplete.
    /// These values look ahead by design: they are labels, never inputs.
    pub fn outcomes(&self, measures: &Panel) -> Result<Vec<f64>> {
        let mut column = vec![f64::NAN; measures.rows() * measures.assets()];
        for series in Series::of_each_asset(measures, self)? {
            series.scatter(&mut column, 0..series.len(), |day| series.outcomes[day]);
        }
        Ok(column)
    }

    /// What turns a mean of the column into an outcome.
    pub(crate) fn scale(&self) -> f64 {
        if self.quantity == Quantity::Variance { self.year } else { 1.0 }
    }

    /// Whether a row with this value counts as one of the asset's own.
    pub(crate) fn counts(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || self.quantity == Quantity::Signed)
    }
}

impl Target {
    fn what(&self) -> String {
        let (column, (length, unit)) = (
            &self.column,
            match self.ahead {
                Horizon::Rows(rows) => (rows, "bars"),
                Horizon::CalendarDays(days) => (days, "calendar days"),
            },
        );
        let kind = match self.quantity {
            Quantity::Variance => "yearly volatility by",
            _ => "mean of",
        };
        format!("the {kind} `{column}` over the next {length} {unit}")
    }

    /// As a checkpoint knows it.
    pub(crate) fn identity(&self) -> String {
        format!("{} in a year of {}", self.what(), self.year)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what())?;
        f.write_str(match self.includes_night() {
            Some(true) => ", with the night",
            Some(false) => ", without the night",
            None if self.quantity == Quantity::Variance => {
                ", with the night only if the data has it"
            }
            None => "",
        })
    }
}
