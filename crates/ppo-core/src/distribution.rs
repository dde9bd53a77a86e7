//! Choosing actions on the host.

use quantkiln_kernels::policy::{GAUSSIAN_CONSTANT, LEAST_VARIANCE};
use rand::RngExt;
use rand_distr::StandardNormal;

use crate::{ActionSpace, Actions, Generator, nn::Inference, storage::Rollout};

pub(crate) fn standard_normals(count: usize, rng: &mut Generator) -> Vec<f32> {
    (0..count).map(|_| rng.sample(StandardNormal)).collect()
}

/// Draws the actions of one rollout.
pub(crate) struct Sampler<'a> {
    space: &'a ActionSpace,
    /// One for each action, or with gSDE `[features, actions]`.
    spreads: Vec<f32>,
    /// gSDE's weights, `[envs, features, actions]`.
    noise: Vec<f32>,
}

impl<'a> Sampler<'a> {
    pub fn new(space: &'a ActionSpace, log_std: &[f32]) -> Self {
        Self {
            space,
            spreads: log_std.iter().map(|log_std| log_std.exp()).collect(),
            noise: Vec::new(),
        }
    }

    pub fn redraw_noise(&mut self, envs: usize, rng: &mut Generator) {
        self.noise = standard_normals(envs * self.spreads.len(), rng);
        self.noise.iter_mut().zip(self.spreads.iter().cycle()).for_each(|(noise, by)| *noise *= by);
    }

    /// Gives an action for each row of outputs, which start at environment `first`. `rollout`
    /// gets its log-probability, and what the update needs: the choices' indices, or the numbers
    /// before clipping.
    pub fn sample(
        &self,
        inference: &Inference,
        first: usize,
        rng: &mut Generator,
        rollout: &mut Rollout,
    ) -> Actions {
        let (mut actions, width) = (Actions::default(), self.space.outputs());
        for (row, outputs) in inference.outputs.chunks(width).enumerate() {
            let mut log_probability = 0.0;
            for group in self.space.ranges() {
                let (choice, own) = choose(&outputs[group], rng.random());
                rollout.actions.push(choice as f32);
                actions.indices.push(choice);
                log_probability += own;
            }
            if let ActionSpace::Continuous(bounds) = self.space {
                for (index, (mean, &(low, high))) in outputs.iter().zip(bounds).enumerate() {
                    let (noise, spread) =
                        self.noise_and_spread(inference, [row, first + row], index, rng);
                    rollout.actions.push(mean + noise);
                    actions.values.push((mean + noise).clamp(low, high));
                    log_probability -=
                        0.5 * (noise / spread).powi(2) + spread.ln() + GAUSSIAN_CONSTANT;
                }
            }
            rollout.log_probabilities.push(log_probability);
        }
        actions
    }

    fn noise_and_spread(
        &self,
        inference: &Inference,
        [row, env]: [usize; 2],
        action: usize,
        rng: &mut Generator,
    ) -> (f32, f32) {
        if inference.features.is_empty() {
            return (
                self.spreads[action] * rng.sample::<f32, _>(StandardNormal),
                self.spreads[action],
            );
        }
        let (width, size) = (self.space.outputs(), self.spreads.len());
        let features = &inference.features[row * size / width..][..size / width];
        let (mut noise, mut variance) = (0.0, LEAST_VARIANCE);
        for (feature, weight) in features.iter().zip((action..).step_by(width)) {
            noise += feature * self.noise[env * size + weight];
            variance += (feature * self.spreads[weight]).powi(2);
        }
        (noise, variance.sqrt())
    }
}

/// The choice that a uniform draw falls on, and its log-probability.
fn choose(logits: &[f32], draw: f32) -> (usize, f32) {
    let likeliest = argmax(logits);
    let weight = |logit: &f32| (logit - logits[likeliest]).exp();
    let total: f32 = logits.iter().map(weight).sum();
    let mut left = draw * total;
    let choice = logits.iter().position(|logit| {
        left -= weight(logit);
        left < 0.0
    });
    let choice = choice.unwrap_or(likeliest);
    (choice, logits[choice] - logits[likeliest] - total.ln())
}

/// Leaves no chance to the choices that are not legal.
pub(crate) fn apply_masks(logits: &mut [f32], masks: &[bool]) {
    logits
        .iter_mut()
        .zip(masks)
        .filter(|(_, legal)| !**legal)
        .for_each(|(logit, _)| *logit = f32::NEG_INFINITY);
}

/// The likeliest action for each row of actor outputs.
pub(crate) fn modes(space: &ActionSpace, outputs: &[f32]) -> Actions {
    let mut actions = Actions::default();
    for row in outputs.chunks(space.outputs()) {
        actions.indices.extend(space.ranges().map(|group| argmax(&row[group])));
        if let ActionSpace::Continuous(bounds) = space {
            actions
                .values
                .extend(row.iter().zip(bounds).map(|(mean, &(low, high))| mean.clamp(low, high)));
        }
    }
    actions
}

fn argmax(values: &[f32]) -> usize {
    (1..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;
    use rand::SeedableRng;

    use super::*;

    fn density(distance: f32, variance: f32) -> f32 {
        (-distance * distance / (2.0 * variance)).exp() / (std::f32::consts::TAU * variance).sqrt()
    }

    #[test]
    fn choices_come_as_often_as_their_logits_say() {
        let chances = [0.2f32, 0.7, 0.1];
        let mut counts = [0; 3];
        for draw in 0..1000 {
            let (choice, log_probability) =
                choose(&chances.map(|chance| chance.ln() + 50.0), (draw as f32 + 0.5) / 1000.0);
            assert_abs_diff_eq!(log_probability.exp(), chances[choice], epsilon = 1e-4);
            counts[choice] += 1;
        }
        assert_eq!(counts, [200, 700, 100]);
    }

    #[test]
    fn the_environment_gets_the_clipped_action_and_the_update_the_unclipped_one() {
        let (space, mut rollout) = (ActionSpace::Continuous(vec![(-1.0, 1.0)]), Rollout::default());
        let inference = Inference { outputs: vec![50.0], ..Inference::default() };
        let actions = Sampler::new(&space, &[2f32.ln()]).sample(
            &inference,
            0,
            &mut Generator::seed_from_u64(1),
            &mut rollout,
        );
        assert_eq!(actions.values, [1.0]);
        assert_abs_diff_eq!(
            rollout.log_probabilities[0],
            density(rollout.actions[0] - 50.0, 4.0).ln(),
            epsilon = 1e-4
        );
    }

    #[test]
    fn state_dependent_noise_is_each_environments_own_and_lasts_until_redrawn() {
        let (space, mut rollout) =
            (ActionSpace::Continuous(vec![(-99.0, 99.0)]), Rollout::default());
        let (mut sampler, rng) =
            (Sampler::new(&space, &[0.0, 2f32.ln()]), &mut Generator::seed_from_u64(1));
        let inference = Inference {
            outputs: vec![0.0; 2],
            features: vec![3.0, 2.0, 3.0, 2.0],
            ..Inference::default()
        };
        sampler.redraw_noise(2, rng);
        let [first, second] =
            [(); 2].map(|()| sampler.sample(&inference, 0, rng, &mut rollout).values);
        assert!(first == second && first[0] != first[1]);
        assert_abs_diff_eq!(
            rollout.log_probabilities[1],
            density(first[1], 9.0 + 16.0).ln(),
            epsilon = 1e-4
        );
        sampler.redraw_noise(2, rng);
        assert_ne!(sampler.sample(&inference, 0, rng, &mut rollout).values, first);
    }
}
