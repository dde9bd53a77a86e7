use serde::{Deserialize, Serialize};

use super::{
    features::{Anchors, OWN},
    history::Day,
};
use crate::{
    Quantity,
    least_squares::{LinearFit, centre_and_spread, mean},
};

/// The HAR-type forecast that the network corrects: the mean of a fit pooled over assets and the
/// asset's own HAR, whose errors partly cancel. Extra inputs keep their whole effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LinearBase {
    line: LinearFit,
    /// The pooled fit on what the asset's own HAR could know too.
    without_extras: LinearFit,
    /// The unit of the network's corrections: 1 in logs, and otherwise the size of the fit's errors.
    pub unit: f64,
}

impl LinearBase {
    /// Fits at least one labelled day.
    pub fn fit<'a>(days: impl Iterator<Item = Day<'a>> + Clone, quantity: Quantity) -> Self {
        let pooled = |width: usize| {
            let samples =
                days.clone().map(|day| (&day.features[..width], day.label - day.anchors.level));
            let mut line = LinearFit::new::<f32>(samples.clone());
            let errors = samples.map(|(x, y)| y - line.predict(x));
            if quantity == Quantity::Signed {
                let unit = centre_and_spread(errors).1;
                return (line, unit);
            }
            // A fit in logs gives a median. Duan's (1983) smearing makes it a mean, and minimises QLIKE.
            let smearing = mean(errors.map(f64::exp)).ln();
            line.intercept += smearing;
            (line, 1.0)
        };
        let width = days.clone().next().map_or(OWN, |day| day.features.len());
        let (line, unit) = pooled(width);
        Self { without_extras: if width == OWN { line.clone() } else { pooled(OWN).0 }, line, unit }
    }

    pub fn forecast(&self, Anchors { level, own_har }: Anchors, features: &[f32]) -> f64 {
        let disagreement = own_har - level - self.without_extras.predict(features);
        level
            + self.line.predict(features)
            + if own_har.is_nan() { 0.0 } else { disagreement / 2.0 }
    }

    pub fn width(&self) -> usize {
        self.line.slopes.len()
    }
}
