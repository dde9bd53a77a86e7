//! What a fit's forecasts before the test period say of its parts.

use std::collections::BTreeMap;

use quantkiln_runtime::Opened;

use super::{
    blend::Parts,
    fit::{Fit, PASS},
    history::{History, Period},
};
use crate::{Quantity, Result, evaluation::diebold_mariano};

/// Each horizon's origins in a period.
pub(super) struct Record {
    pub heads: Vec<Vec<Origin>>,
    quantity: Quantity,
}

/// A day with its linked outcome, and the networks' correction of it.
pub(super) struct Origin {
    asset: u32,
    day: u32,
    correction: f32,
    pub label: f64,
}

impl Origin {
    pub fn parts(&self, fit: &Fit, history: &History, index: usize) -> Parts {
        let day = history.day(self.asset as usize, self.day as usize);
        let head = fit.description.heads().nth(index).expect("the record is of this fit");
        head.parts(index, day, self.correction)
    }
}

impl Record {
    pub fn new(fit: &Fit, opened: &Opened, history: &History, period: &Period) -> Result<Self> {
        let (description, mut network) = (&fit.description, fit.network(opened, PASS)?);
        let of_asset = |(asset, series): (usize, &crate::series::Series)| {
            let days = series.purged(period.rows.clone(), period.next);
            Ok((days.start, description.corrections(&mut *network, history, asset, days)?))
        };
        let all = history.series.iter().enumerate().map(of_asset).collect::<Result<Vec<_>>>()?;
        let outputs = description.network.outputs;
        let of_head = |index: usize| {
            let origin = |(asset, day, label): (usize, usize, f64)| {
                let (first, corrections): &(usize, Vec<f32>) = &all[asset];
                let correction = corrections[(day - first) * outputs + index];
                Origin { asset: asset as u32, day: day as u32, correction, label }
            };
            history.labels(period, index).map(origin).collect()
        };
        let quantity = description.reading.target.quantity();
        Ok(Self { heads: (0..outputs).map(of_head).collect(), quantity })
    }

    fn losses_of(&self, origin: &Origin, parts: Parts) -> Parts {
        let unlink = |linked| self.quantity.unlink(linked);
        parts.map(|part| self.quantity.loss(unlink(origin.label), unlink(part)))
    }

    /// Each part's total loss at one horizon.
    pub fn losses(&self, fit: &Fit, history: &History, index: usize) -> Parts {
        self.heads[index].iter().fold(Parts::default(), |sums, origin| {
            let losses = self.losses_of(origin, origin.parts(fit, history, index));
            std::array::from_fn(|part| sums[part] + losses[part])
        })
    }

    /// The Diebold-Mariano statistic of the linear forecast's loss less the networks', on the target.
    pub fn evidence_of_gain(&self, fit: &Fit, history: &History) -> Option<f64> {
        let mut gains: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
        for origin in &self.heads[0] {
            let [network, linear, ..] = self.losses_of(origin, origin.parts(fit, history, 0));
            let row = history.series[origin.asset as usize].rows[origin.day as usize];
            let (sum, count) = gains.entry(row).or_default();
            (*sum, *count) = (*sum + linear - network, *count + 1.0);
        }
        let by_row: Vec<f64> = gains.into_values().map(|(sum, count)| sum / count).collect();
        diebold_mariano(&by_row, history.horizons[0])
    }
}
