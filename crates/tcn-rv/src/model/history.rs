//! Every asset's features, stored once. Windows are copied only when a batch is made.

use std::ops::Range;

use quantkiln_data::Panel;

use super::features::{Anchors, Input, OWN, Scaler, Tracker};
use crate::{Quantity, Result, Target, nn::Windows, series::Series};

/// Days forecast by one training window. Longer runs share more work but mix fewer assets in a batch.
pub(super) const RUN: usize = 32;

/// Consecutive days of one asset that are forecast in one pass.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub asset: usize,
    pub days: Range<usize>,
}

impl Run {
    pub fn cut(asset: usize, days: Range<usize>, len: usize) -> impl Iterator<Item = Self> {
        days.clone()
            .step_by(len)
            .map(move |first| Self { asset, days: first..days.end.min(first + len) })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Day<'a> {
    pub anchors: Anchors,
    pub features: &'a [f32],
    /// The linked outcome, or NaN.
    pub label: f64,
}

pub(super) struct History {
    pub series: Vec<Series>,
    anchors: Vec<Vec<Anchors>>,
    features: Vec<Vec<f32>>,
    width: usize,
    quantity: Quantity,
}

impl History {
    pub fn new(measures: &Panel, target: &Target, inputs: &[Input]) -> Result<Self> {
        let columns = inputs
            .iter()
            .map(|input| measures.require(&input.column))
            .collect::<Result<Vec<_>, _>>()?;
        let (series, width) = (Series::of_each_asset(measures, target)?, OWN + inputs.len());
        let of_asset = |series: &Series| {
            let extras: Vec<_> = columns.iter().map(|column| series.gather(column)).collect();
            let mut tracker = Tracker::new(inputs);
            let mut features = Vec::with_capacity(series.len() * width);
            let anchors: Vec<Anchors> =
                (series.values.iter().zip(series.returns(measures)).enumerate())
                    .map(|(day, (&value, change))| {
                        tracker.push(
                            target,
                            value,
                            change,
                            extras.iter().map(|extra| extra[day]),
                            &mut features,
                        )
                    })
                    .collect();
            (anchors, features)
        };
        let (anchors, features) = series.iter().map(of_asset).unzip();
        Ok(Self { series, anchors, features, width, quantity: target.quantity() })
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        let a_day = size_of::<Anchors>() + size_of::<f32>() * self.width + 4 * size_of::<f64>();
        a_day * self.series.iter().map(Series::len).sum::<usize>()
    }

    pub fn day(&self, asset: usize, day: usize) -> Day<'_> {
        Day {
            anchors: self.anchors[asset][day],
            features: &self.features[asset][day * self.width..][..self.width],
            label: self.quantity.link(self.series[asset].outcomes[day]),
        }
    }

    /// The origins in `rows` whose outcome is known before row `next_period`.
    pub fn runs(&self, rows: Range<usize>, next_period: usize) -> Vec<Run> {
        let runs = self.series.iter().enumerate().flat_map(|(asset, series)| {
            Run::cut(asset, series.purged(rows.clone(), next_period), RUN)
        });
        runs.filter(|run| self.labelled(std::slice::from_ref(run)).next().is_some()).collect()
    }

    pub fn labelled<'a>(&'a self, runs: &'a [Run]) -> impl Iterator<Item = Day<'a>> + Clone {
        let days = runs
            .iter()
            .flat_map(move |run| run.days.clone().map(move |day| self.day(run.asset, day)));
        days.filter(|day| !day.label.is_nan())
    }

    /// `count` windows that forecast `len` days each, after `context` earlier ones. What `runs` do
    /// not fill is zero, and so is the time before an asset's first day.
    pub fn windows(
        &self,
        runs: &[Run],
        scaler: &Scaler,
        [count, context, len]: [usize; 3],
    ) -> Windows {
        let (steps, width) = (context + len, self.width);
        let mut values = vec![0.0; count * steps * width];
        for (run, window) in runs.iter().zip(values.chunks_mut(steps * width)) {
            let known = run.days.start.min(context);
            let features =
                &self.features[run.asset][(run.days.start - known) * width..run.days.end * width];
            scaler.apply(features, &mut window[(context - known) * width..]);
        }
        Windows { values, shape: [count, steps, width] }
    }
}
