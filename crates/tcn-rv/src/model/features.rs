//! What the model sees of a day. Everything here is computed forwards, one day at a time.

use serde::{Deserialize, Serialize};

use super::own_har::OwnHar;
use crate::{Quantity, Target, least_squares::centre_and_spread};

const VALUE_SPANS: [f64; 4] = [1.0, 5.0, 22.0, 100.0];
const RETURN_SPANS: [f64; 3] = [1.0, 5.0, 22.0];
const SQUARE_SPANS: [f64; 2] = [5.0, 22.0];
/// A mean of logs, unlike the log of a mean, is hardly moved by one spike.
const LINKED_SPAN: [f64; 1] = [10.0];
/// The features of a day, before any extra inputs.
pub(super) const OWN: usize =
    VALUE_SPANS.len() + RETURN_SPANS.len() + SQUARE_SPANS.len() + LINKED_SPAN.len();
/// Standardised features are clipped here, so that one bad print cannot swamp the network.
const LIMIT: f64 = 8.0;

/// A column of the measures that is an extra input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Input {
    pub column: String,
    /// True if it was above zero all through the training period.
    pub in_logs: bool,
}

/// What a day's forecast is measured from, on the linked scale.
#[derive(Clone, Copy, Debug)]
pub(super) struct Anchors {
    /// The mean of the values so far. Features and labels are relative to it, so that calm and wild
    /// assets can share one model.
    pub level: f64,
    /// The asset's own HAR forecast; NaN while its history is short.
    pub own_har: f64,
}

/// One asset's running means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tracker {
    own_har: OwnHar,
    linked: [f64; 1],
    days: f64,
    level: f64,
    values: [f64; 4],
    returns: [f64; 3],
    squares: [f64; 2],
    extras: Vec<Extra>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Extra {
    in_logs: bool,
    count: f64,
    mean: f64,
    last: f64,
}

impl Tracker {
    pub fn new(inputs: &[Input]) -> Self {
        let extras = inputs
            .iter()
            .map(|input| Extra { in_logs: input.in_logs, ..Extra::default() })
            .collect();
        Self { extras, ..Self::default() }
    }

    pub fn extras(&self) -> usize {
        self.extras.len()
    }

    /// Takes a day, and appends its features.
    pub fn push(
        &mut self,
        target: &Target,
        value: f64,
        log_return: f64,
        extras: impl Iterator<Item = f64>,
        features: &mut Vec<f32>,
    ) -> Anchors {
        self.days += 1.0;
        let (share, quantity) = (self.days.recip(), target.quantity());
        // A plain mean until a span has filled, so that the first day does not weigh too much.
        let absorb = |means: &mut [f64], spans: &[f64], value: f64| {
            for (mean, span) in means.iter_mut().zip(spans) {
                let weight = share.max(2.0 / (span + 1.0));
                *mean = (1.0 - weight) * *mean + weight * value;
            }
        };
        self.level += share * (quantity.link(value) - self.level);
        absorb(&mut self.values, &VALUE_SPANS, value);
        absorb(&mut self.linked, &LINKED_SPAN, quantity.link(value));
        absorb(&mut self.returns, &RETURN_SPANS, log_return);
        absorb(&mut self.squares, &SQUARE_SPANS, log_return * log_return);

        // The last month's variance puts returns on one scale.
        let month = if quantity == Quantity::Variance {
            self.values[2]
        } else {
            self.squares[1].max(f64::MIN_POSITIVE)
        };
        let own = (self.values.map(|mean| quantity.link(mean) - self.level).into_iter())
            .chain(self.returns.map(|mean| mean / month.sqrt()))
            .chain(self.squares.map(|mean| (mean / month).ln_1p()))
            .chain(self.linked.map(|mean| mean - self.level));
        let extras = self.extras.iter_mut().zip(extras).map(|(extra, value)| extra.push(value));
        features.extend(own.chain(extras).map(|feature| feature as f32));
        Anchors { level: self.level, own_har: self.own_har.push(value, target) }
    }
}

impl Extra {
    /// The last known value, less the mean so far.
    fn push(&mut self, value: f64) -> f64 {
        let value = if self.in_logs { value.ln() } else { value };
        if value.is_finite() {
            self.count += 1.0;
            self.mean += (value - self.mean) / self.count;
            self.last = value;
        }
        self.last - self.mean
    }
}

/// Each feature's mean and standard deviation in the training period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Scaler(Vec<(f64, f64)>);

impl Scaler {
    pub fn fit<'a>(width: usize, days: impl Iterator<Item = &'a [f32]> + Clone) -> Self {
        Self(
            (0..width)
                .map(|feature| centre_and_spread(days.clone().map(move |day| day[feature].into())))
                .collect(),
        )
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

    /// Writes the standardised features of whole days over the start of `window`.
    pub fn apply(&self, features: &[f32], window: &mut [f32]) {
        for ((scaled, &feature), (mean, spread)) in
            window.iter_mut().zip(features).zip(self.0.iter().cycle())
        {
            *scaled = ((f64::from(feature) - mean) / spread).clamp(-LIMIT, LIMIT) as f32;
        }
    }
}
