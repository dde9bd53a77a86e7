//! Running normalisers for observations and rewards.

use serde::{Deserialize, Serialize};

use crate::Step;

/// Normalised values are clipped here, and `EPSILON` guards a zero variance, as in Stable-Baselines3.
const LIMIT: f64 = 10.0;
const EPSILON: f64 = 1e-8;

/// The mean and variance of each column of all the rows seen so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunningMoments {
    count: f64,
    /// Each column's mean and variance.
    columns: Vec<(f64, f64)>,
}

impl RunningMoments {
    pub fn new(width: usize) -> Self {
        // A trace of a unit prior, so that the first row has a variance to be divided by.
        Self { count: 1e-4, columns: vec![(0.0, 1.0); width] }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn observe(&mut self, rows: &[f32]) {
        for row in rows.chunks(self.columns.len()) {
            self.count += 1.0;
            let share = self.count.recip();
            for ((mean, variance), &value) in self.columns.iter_mut().zip(row) {
                let distance = f64::from(value) - *mean;
                *mean += share * distance;
                *variance = (1.0 - share) * (*variance + share * distance * distance);
            }
        }
    }

    pub fn standardize(&self, rows: &mut [f32]) {
        let spreads =
            self.columns.iter().map(|&(mean, variance)| (mean, (variance + EPSILON).sqrt()));
        let (means, spreads): (Vec<_>, Vec<_>) = spreads.unzip();
        for row in rows.chunks_mut(self.width()) {
            for ((value, mean), spread) in row.iter_mut().zip(&means).zip(&spreads) {
                *value = ((f64::from(*value) - mean) / spread).clamp(-LIMIT, LIMIT) as f32;
            }
        }
    }
}

/// Divides rewards by the spread of the discounted return, without moving their zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RewardScaler {
    gamma: f32,
    returns: Vec<f32>,
    moments: RunningMoments,
}

impl RewardScaler {
    pub fn new(envs: usize, gamma: f64) -> Self {
        Self { gamma: gamma as f32, returns: vec![0.0; envs], moments: RunningMoments::new(1) }
    }

    pub fn end_episodes(&mut self) {
        self.returns.fill(0.0);
    }

    /// `steps` are those of the environments from `first` on.
    pub fn scale(&mut self, first: usize, steps: &mut [Step]) {
        let returns = &mut self.returns[first..][..steps.len()];
        for (discounted, step) in returns.iter_mut().zip(&*steps) {
            *discounted = *discounted * self.gamma + step.reward;
        }
        self.moments.observe(returns);
        let spread = (self.moments.columns[0].1 + EPSILON).sqrt();
        for (discounted, step) in returns.iter_mut().zip(steps) {
            step.reward = (f64::from(step.reward) / spread).clamp(-LIMIT, LIMIT) as f32;
            if step.is_last() {
                *discounted = 0.0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn columns_are_standardised_apart_and_outliers_clipped() {
        let mut moments = RunningMoments::new(2);
        for _ in 0..10_000 {
            moments.observe(&[998.0, -1.0, 1002.0, 1.0]);
        }
        let mut rows = [1004.0, -0.5, 0.0, 99.0];
        moments.standardize(&mut rows);
        assert_abs_diff_eq!(rows[..], [2.0, -0.5, -10.0, 10.0][..], epsilon = 0.002);
    }

    #[test]
    fn one_step_episodes_scale_rewards_by_their_own_spread() {
        let mut scaler = RewardScaler::new(2, 0.99);
        let mut steps = [Step::default(); 2];
        for _ in 0..1000 {
            steps = [2.0, 6.0].map(|reward| Step::new(reward).with_terminated(true));
            scaler.scale(0, &mut steps);
        }
        assert_abs_diff_eq!(steps.map(|step| step.reward)[..], [1.0, 3.0][..], epsilon = 1e-4);
    }
}
