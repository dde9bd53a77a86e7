//! Every asset's features, stored once. Windows are copied only when a batch is made.

use std::ops::Range;

use quantkiln_data::Panel;

use super::features::{Anchors, Input, OWN, Scaler, Tracker};
use crate::{Quantity, Result, Target, nn::Window, series::Series};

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
    /// Where each asset starts among the days, which lie end to end.
    starts: Vec<usize>,
    anchors: Vec<Anchors>,
    pub features: Vec<f32>,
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
        let days = series.iter().map(Series::len).sum();
        let (mut starts, mut anchors) = (Vec::new(), Vec::with_capacity(days));
        let mut features = Vec::with_capacity(days * width);
        for series in &series {
            let extras: Vec<_> = columns.iter().map(|column| series.gather(column)).collect();
            let mut tracker = Tracker::new(inputs);
            starts.push(anchors.len());
            for (day, (&value, change)) in
                series.values.iter().zip(series.returns(measures)).enumerate()
            {
                let extras = extras.iter().map(|extra| extra[day]);
                anchors.push(tracker.push(target, value, change, extras, &mut features));
            }
        }
        Ok(Self { series, starts, anchors, features, width, quantity: target.quantity() })
    }

    /// Those of all assets.
    pub fn days(&self) -> impl Iterator<Item = Day<'_>> {
        let assets = self.series.iter().enumerate();
        assets
            .flat_map(move |(asset, series)| (0..series.len()).map(move |day| self.day(asset, day)))
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        let a_day = size_of::<Anchors>() + size_of::<f32>() * self.width + 5 * size_of::<f64>();
        a_day * self.anchors.len()
    }

    pub fn day(&self, asset: usize, day: usize) -> Day<'_> {
        let cell = self.starts[asset] + day;
        Day {
            anchors: self.anchors[cell],
            features: &self.features[cell * self.width..][..self.width],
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

    /// Where a run lies, for a network that sees `context` earlier days.
    pub fn window(&self, run: &Run, context: usize) -> Window {
        let first = self.starts[run.asset] + run.days.start;
        Window { first, known: run.days.start.min(context), days: run.days.len() }
    }

    /// The standardised features of `context` days and then `len` more, which start with the run.
    /// What it does not fill is zero, and so is the time before an asset's first day.
    pub fn inputs(&self, run: &Run, scaler: &Scaler, context: usize, len: usize) -> Vec<f32> {
        let (Window { first, known, days }, width) = (self.window(run, context), self.width);
        let mut values = vec![0.0; (context + len) * width];
        let features = &self.features[(first - known) * width..(first + days) * width];
        scaler.apply(features, &mut values[(context - known) * width..]);
        values
    }
}
