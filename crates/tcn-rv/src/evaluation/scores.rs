use serde::Serialize;

use crate::{Quantity, least_squares::mean};

/// A statistic within this of zero arises by chance about 19 times in 20.
pub(crate) const CHANCE: f64 = 1.96;

/// How close forecasts came to their outcomes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// The number of forecasts scored.
    pub count: usize,
    /// The mean of `Y/F - ln(Y/F) - 1`, for outcome `Y` and forecast `F`. Lower is better. It is
    /// NaN for a signed quantity.
    pub qlike: f64,
    /// The mean squared error. That of a variance is taken on its root, the volatility.
    pub mse: f64,
    /// The correlation of forecast and outcome, on the same scale; `None` if either is constant.
    pub correlation: Option<f64>,
}

impl Scores {
    /// Scores pairs of outcome and forecast, leaving out those with a NaN. `None` if none is left.
    pub fn new(pairs: impl IntoIterator<Item = (f64, f64)>, quantity: Quantity) -> Option<Self> {
        let mut pairs: Vec<_> =
            pairs.into_iter().filter(|(y, f)| !y.is_nan() && !f.is_nan()).collect();
        let qlike = match quantity {
            Quantity::Signed => f64::NAN,
            _ => mean(pairs.iter().map(|&(y, f)| quantity.loss(y, f))),
        };
        pairs.iter_mut().for_each(|(y, f)| (*y, *f) = (quantity.shown(*y), quantity.shown(*f)));
        let &(first_y, first_f) = pairs.first()?;
        let mean = |term: &dyn Fn(f64, f64) -> f64| mean(pairs.iter().map(|&(y, f)| term(y, f)));
        let (mean_y, mean_f) = (mean(&|y, _| y), mean(&|_, f| f));
        let covariance = mean(&|y, f| (y - mean_y) * (f - mean_f));
        let spreads = mean(&|y, _| (y - mean_y).powi(2)) * mean(&|_, f| (f - mean_f).powi(2));
        let both_vary = pairs.iter().any(|pair| pair.0 != first_y)
            && pairs.iter().any(|pair| pair.1 != first_f);
        Some(Self {
            count: pairs.len(),
            qlike,
            mse: mean(&|y, f| (y - f).powi(2)),
            correlation: both_vary.then(|| covariance / spreads.sqrt()),
        })
    }

    /// What models are ranked by: QLIKE, or the mean squared error where there is none.
    pub fn loss(&self) -> f64 {
        if self.qlike.is_nan() { self.mse } else { self.qlike }
    }
}

/// The Diebold-Mariano statistic of daily loss differences whose outcomes span `horizon` days.
///
/// The variance is Newey and West's over twice the overlap, because their tapered weights
/// understate it at the overlap itself. The small-sample factor is that of Harvey, Leybourne and
/// Newbold (1997). `None` with under four separate horizons, or differences that do not vary.
pub(crate) fn diebold_mariano(differences: &[f64], horizon: usize) -> Option<f64> {
    if differences.len() / 4 < horizon {
        return None;
    }
    let (n, h) = (differences.len() as f64, horizon as f64);
    let mean = differences.iter().sum::<f64>() / n;
    let autocovariance = |lag: usize| {
        differences
            .iter()
            .zip(&differences[lag..])
            .map(|(a, b)| (a - mean) * (b - mean))
            .sum::<f64>()
            / n
    };
    let lags = 2 * (horizon - 1);
    let tapered =
        (1..=lags).map(|lag| (1.0 - lag as f64 / (lags + 1) as f64) * autocovariance(lag));
    let variance = autocovariance(0) + 2.0 * tapered.sum::<f64>();
    let small_sample = ((n + 1.0 - 2.0 * h + h * (h - 1.0) / n) / n).sqrt();
    (variance > 0.0).then(|| small_sample * mean / (variance / n).sqrt())
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn scores_are_those_worked_out_by_hand() {
        let scores =
            Scores::new([(4.0, 1.0), (1.0, 4.0), (f64::NAN, 1.0)], Quantity::Variance).unwrap();
        assert_eq!((scores.count, scores.mse, scores.correlation), (2, 1.0, Some(-1.0)));
        assert_relative_eq!(scores.qlike, (3.0 - 0.75) / 2.0);
        assert_eq!(
            Scores::new([(4.0, 0.3), (1.0, 0.3), (2.0, 0.3)], Quantity::Variance)
                .unwrap()
                .correlation,
            None
        );
        assert_eq!(Scores::new([(f64::NAN, 1.0)], Quantity::Variance), None);
        assert_eq!(Scores::new([(-1.0, 2.0)], Quantity::Signed).unwrap().loss(), 9.0);
    }

    #[test]
    fn without_overlap_the_statistic_is_students_t() {
        // Mean 3, sample variance 2.5, five values.
        assert_relative_eq!(
            diebold_mariano(&[1.0, 2.0, 3.0, 4.0, 5.0], 1).unwrap(),
            3.0 / 0.5f64.sqrt(),
            epsilon = 1e-12
        );
        assert_eq!(diebold_mariano(&[0.0; 50], 1), None);
        assert_eq!(diebold_mariano(&[1.0, 2.0, 3.0, 4.0, 5.0], 2), None);
    }

    #[test]
    fn overlapping_noise_is_seldom_called_significant() {
        let mut rng = crate::Generator::seed_from_u64(7);
        let mut rejections = [0; 2];
        for _ in 0..400 {
            let noise: Vec<f64> = (0..1000).map(|_| rng.random_range(-1.0..1.0)).collect();
            let overlapping: Vec<f64> = noise.windows(21).map(|days| days.iter().sum()).collect();
            for (count, horizon) in rejections.iter_mut().zip([21, 1]) {
                *count += u32::from(diebold_mariano(&overlapping, horizon).unwrap().abs() > 1.96);
            }
        }
        assert!(rejections[0] < 48 && rejections[1] > 200, "{rejections:?} of 400");
    }
}
