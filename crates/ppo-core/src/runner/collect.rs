use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::stepper::{Episodes, Stepper};
use crate::{
    ActionSpace, BatchEnv, Generator, PpoConfig, Result,
    distribution::{self, Sampler},
    error::require_finite,
    nn::{Network, Parts},
    normalize::{RewardScaler, RunningMoments},
    storage::Rollout,
};

/// Runs the current policy in the environments. Episodes carry on from one rollout to the next.
pub(super) struct Collector<'a> {
    stepper: Stepper<'a>,
    space: ActionSpace,
    config: &'a PpoConfig,
    pub normalizer: Option<RunningMoments>,
    scaler: Option<RewardScaler>,
    /// The network's, a row for each environment.
    memory: Vec<f32>,
}

pub(super) struct Collected {
    pub rollout: Rollout,
    /// The raw return of each episode that ended.
    pub returns: Vec<f64>,
    pub environment_seconds: f64,
}

/// What a checkpoint holds of a [`Collector`].
#[derive(Serialize, Deserialize)]
pub(super) struct CollectorState {
    normalizer: Option<RunningMoments>,
    scaler: Option<RewardScaler>,
    memory: Vec<f32>,
    episodes: Episodes,
    environments: Option<String>,
}

/// The last observations of the episodes that were cut off, whose values still count.
#[derive(Default)]
struct Truncated {
    steps: Vec<usize>,
    observations: Vec<f32>,
    memories: Vec<f32>,
}

impl<'a> Collector<'a> {
    pub fn start(
        env: &'a mut dyn BatchEnv,
        config: &'a PpoConfig,
        memory_width: usize,
        seed: u64,
    ) -> Result<Self> {
        let mut collector = Self {
            space: env.action_space(),
            config,
            normalizer: config
                .normalize_observations
                .then(|| RunningMoments::new(env.observation_len())),
            scaler: config.normalize_rewards.then(|| RewardScaler::new(env.envs(), config.gamma)),
            memory: vec![0.0; env.envs() * memory_width],
            stepper: Stepper::start(env, seed)?,
        };
        collector.observe();
        Ok(collector)
    }

    pub fn state(&self) -> CollectorState {
        CollectorState {
            normalizer: self.normalizer.clone(),
            scaler: self.scaler.clone(),
            memory: self.memory.clone(),
            episodes: self.stepper.episodes.clone(),
            environments: self.stepper.env.save_state(),
        }
    }

    /// False if the environments could not go on, and new episodes were started from `seed`.
    pub fn restore(&mut self, state: CollectorState, seed: u64) -> Result<bool> {
        (self.normalizer, self.scaler) = (state.normalizer, state.scaler);
        let goes_on =
            state.environments.is_some_and(|saved| self.stepper.env.restore_state(&saved));
        if goes_on {
            (self.memory, self.stepper.episodes) = (state.memory, state.episodes);
        } else {
            self.stepper.reset(seed)?;
            self.scaler.iter_mut().for_each(RewardScaler::end_episodes);
        }
        Ok(goes_on)
    }

    /// One rollout with its advantages.
    pub fn collect(&mut self, network: &dyn Network, rng: &mut Generator) -> Result<Collected> {
        let (mut rollout, mut returns, mut environment_seconds) =
            (Rollout::default(), Vec::new(), 0.0);
        let (config, space, envs) = (self.config, self.space.clone(), self.stepper.steps.len());
        let (mut sampler, mut truncated) =
            (Sampler::new(&space, &network.log_std()?), Truncated::default());
        // Without memory, the critic can wait and run on all the steps at once.
        let parts = if self.memory.is_empty() { Parts::Actor } else { Parts::Both };
        for step in 0..config.rollout_steps {
            if config.network.sde && step % config.noise_steps == 0 {
                sampler.redraw_noise(envs, rng);
            }
            if step % config.sequence_steps() == 0 {
                rollout.memories.extend(&self.memory);
            }
            let observations = self.normalized(&self.stepper.episodes.observations);
            let mut inference = network.infer(&observations, &self.memory, parts)?;
            require_finite(&inference.outputs, space.outputs(), |env| {
                format!("the policy's output for environment {env}")
            })?;
            if let Some(masks) = self.stepper.masks()? {
                distribution::apply_masks(&mut inference.outputs, masks);
                rollout.masks.resize(rollout.len() * space.outputs(), true);
                rollout.masks.extend(masks);
            }
            let actions = sampler.sample(&inference, rng, &mut rollout);
            rollout.observations.extend(observations);
            rollout.values.extend(inference.values);
            self.memory = inference.memory;

            let started = Instant::now();
            self.stepper.step(actions.as_action(), |_, total| returns.push(total))?;
            environment_seconds += started.elapsed().as_secs_f64();
            self.record_steps(&mut rollout, &mut truncated)?;
        }
        if !rollout.masks.is_empty() {
            rollout.masks.resize(rollout.len() * space.outputs(), true);
        }
        if parts == Parts::Actor {
            rollout.values = self.values(network, &rollout.observations, &[])?;
        }
        let gamma = config.gamma as f32;
        for (&step, value) in truncated.steps.iter().zip(self.values(
            network,
            &truncated.observations,
            &truncated.memories,
        )?) {
            rollout.rewards[step] += gamma * value;
        }
        let next_values = self.values(
            network,
            &self.normalized(&self.stepper.episodes.observations),
            &self.memory,
        )?;
        rollout.estimate_advantages(&next_values, gamma, config.lambda as f32);
        Ok(Collected { rollout, returns, environment_seconds })
    }

    fn record_steps(&mut self, rollout: &mut Rollout, truncated: &mut Truncated) -> Result<()> {
        self.observe();
        if let Some(scaler) = &mut self.scaler {
            scaler.scale(&mut self.stepper.steps);
        }
        let width = self.memory.len() / self.stepper.steps.len();
        for (env, step) in self.stepper.steps.iter().enumerate() {
            let memory = env * width..(env + 1) * width;
            if step.truncated && !step.terminated {
                truncated.steps.push(rollout.len());
                truncated
                    .observations
                    .extend(self.normalized(self.stepper.final_observation(env)?));
                truncated.memories.extend(&self.memory[memory.clone()]);
            }
            if step.is_last() {
                self.memory[memory].fill(0.0);
            }
            rollout.rewards.push(step.reward);
            rollout.is_last.push(step.is_last());
        }
        Ok(())
    }

    /// In pieces that need no more memory than an update does.
    fn values(
        &self,
        network: &dyn Network,
        observations: &[f32],
        memories: &[f32],
    ) -> Result<Vec<f32>> {
        let rows = self.config.minibatch().max(256).min(self.config.micro_batch());
        let mut memories = memories
            .chunks(rows.saturating_mul(self.memory.len() / self.stepper.steps.len()).max(1));
        let mut values = Vec::new();
        for piece in observations.chunks(rows.saturating_mul(self.stepper.observation_len)) {
            values.extend(
                network.infer(piece, memories.next().unwrap_or_default(), Parts::Critic)?.values,
            );
        }
        require_finite(&values, 1, |_| "a value from the critic".into())?;
        Ok(values)
    }

    fn observe(&mut self) {
        if let Some(moments) = &mut self.normalizer {
            moments.observe(&self.stepper.episodes.observations);
        }
    }

    fn normalized(&self, observations: &[f32]) -> Vec<f32> {
        let mut rows = observations.to_vec();
        if let Some(moments) = &self.normalizer {
            moments.standardize(&mut rows);
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::{Action, Batched, Env, Step, nn::Inference};

    /// Observes 0, then 1, 2 and 10, earning 1 a step; the third step ends as `ending` says.
    struct ThreeSteps {
        taken: usize,
        ending: Step,
    }

    impl Env for ThreeSteps {
        fn observation_len(&self) -> usize {
            1
        }

        fn action_space(&self) -> ActionSpace {
            ActionSpace::Discrete(2)
        }

        fn reset(&mut self, _: Option<u64>, observation: &mut [f32]) {
            (self.taken, observation[0]) = (0, 0.0);
        }

        fn step(&mut self, _: Action<'_>, observation: &mut [f32]) -> Step {
            observation[0] = [1.0, 2.0, 10.0][self.taken];
            self.taken += 1;
            if self.taken == 3 { self.ending } else { Step::new(1.0) }
        }
    }

    /// Values a state at its observation.
    struct Mirror;

    impl Network for Mirror {
        fn infer(&self, observations: &[f32], _: &[f32], _: Parts) -> Result<Inference> {
            Ok(Inference {
                outputs: vec![0.0; 2 * observations.len()],
                values: observations.to_vec(),
                ..Inference::default()
            })
        }

        fn log_std(&self) -> Result<Vec<f32>> {
            Ok(Vec::new())
        }

        fn weights(&self) -> Result<quantkiln_runtime::Weights> {
            Ok(Default::default())
        }
    }

    #[test]
    fn truncation_alone_bootstraps_from_the_final_observation() {
        for (terminated, truncated, target) in
            [(false, true, 10.9), (true, false, 1.0), (true, true, 1.0)]
        {
            let ending = Step::new(1.0).with_terminated(terminated).with_truncated(truncated);
            let mut env = Batched::new(vec![ThreeSteps { taken: 0, ending }]).unwrap();
            let config = PpoConfig::default().with_rollout_steps(5);
            let mut collector = Collector::start(&mut env, &config, 0, 0).unwrap();
            let Collected { rollout, returns, .. } =
                collector.collect(&Mirror, &mut Generator::seed_from_u64(0)).unwrap();
            assert_eq!(rollout.observations, [0.0, 1.0, 2.0, 0.0, 1.0]);
            approx::assert_abs_diff_eq!(rollout.target(2), target, epsilon = 1e-5);
            // The next episode's advantages do not reach back into this one.
            approx::assert_abs_diff_eq!(rollout.advantages[2], target - 2.0, epsilon = 1e-5);
            assert_eq!(returns, [3.0]);
        }
    }
}
