use std::{ops::Range, time::Instant};

use serde::{Deserialize, Serialize};

use super::stepper::{Episodes, Stepper};
use crate::{
    ActionSpace, BatchEnv, Generator, PpoConfig, Result,
    error::require_finite,
    nn::{Player, Turn},
    normalize::{RewardScaler, RunningMoments},
    storage::Rollout,
};

/// From this many environments on, a step of half of them outlasts a GPU's replay.
const FEWEST_IN_HALVES: usize = 1024;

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
        collector.observe(&(0..collector.stepper.steps.len()));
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
    pub fn collect(&mut self, player: &mut dyn Player, rng: &mut Generator) -> Result<Collected> {
        let (mut rollout, mut returns, mut environment_seconds) =
            (Rollout::default(), Vec::new(), 0.0);
        let (config, envs, parts) = (self.config, self.stepper.steps.len(), self.parts());
        let (turns, mut truncated) = (config.rollout_steps * parts.len(), Truncated::default());
        let turn = |index: usize| (index / parts.len(), parts[index % parts.len()].clone());
        // With halves, the next one's actions are chosen while this one is stepped.
        let ahead = parts.len() - 1;
        (0..ahead).try_for_each(|index| self.begin(turn(index), player, rng, &mut rollout))?;
        for index in 0..turns {
            if ahead == 0 {
                self.begin(turn(index), player, rng, &mut rollout)?;
            }
            let (actions, (_, part)) = (player.finish(&mut rollout)?, turn(index));
            if ahead > 0 && index + 1 < turns {
                self.begin(turn(index + 1), player, rng, &mut rollout)?;
            }
            let started = Instant::now();
            self.stepper.step(part.clone(), actions.as_action(), |_, total| returns.push(total))?;
            environment_seconds += started.elapsed().as_secs_f64();
            self.record_steps(part, &mut rollout, &mut truncated)?;
        }
        if !rollout.masks.is_empty() {
            rollout.masks.resize(rollout.len() * self.space.outputs(), true);
        }
        player.appraise(&mut rollout)?;
        let (finals, gamma) =
            (player.values(&truncated.observations, &truncated.memories)?, config.gamma as f32);
        let next =
            player.values(&self.normalized(self.stepper.observations(&(0..envs))), &self.memory)?;
        for values in [&rollout.values, &finals, &next] {
            require_finite(values, 1, |_| "a value from the critic".into())?;
        }
        for (&step, value) in truncated.steps.iter().zip(finals) {
            rollout.rewards[step] += gamma * value;
        }
        rollout.estimate_advantages(&next, gamma, config.lambda as f32);
        Ok(Collected { rollout, returns, environment_seconds })
    }

    /// The environments that take a turn together. They are the same on every backend, as the
    /// normalisers move on after each turn.
    fn parts(&self) -> Vec<Range<usize>> {
        let envs = self.stepper.steps.len();
        let halves =
            envs >= FEWEST_IN_HALVES && self.memory.is_empty() && self.stepper.env.steps_in_parts();
        let size = if halves { envs.div_ceil(2) } else { envs };
        (0..envs).step_by(size).map(|first| first..envs.min(first + size)).collect()
    }

    fn begin(
        &mut self,
        (step, envs): (usize, Range<usize>),
        player: &mut dyn Player,
        rng: &mut Generator,
        rollout: &mut Rollout,
    ) -> Result<()> {
        let (config, all, width) = (self.config, self.stepper.steps.len(), self.space.outputs());
        if config.network.sde && envs.start == 0 && step.is_multiple_of(config.noise_steps) {
            player.redraw_noise(all, rng)?;
        }
        if step.is_multiple_of(config.sequence_steps()) {
            rollout.memories.extend(&self.memory);
        }
        let (sample, observations) =
            (step * all + envs.start, self.normalized(self.stepper.observations(&envs)));
        let masks = self.stepper.masks()?.map(|masks| &masks[envs.start * width..envs.end * width]);
        if let Some(masks) = masks {
            rollout.masks.resize(sample * width, true);
            rollout.masks.extend(masks);
        }
        let turn = Turn { envs, sample, observations, masks, memory: &mut self.memory };
        player.begin(turn, rng, rollout)
    }

    fn record_steps(
        &mut self,
        envs: Range<usize>,
        rollout: &mut Rollout,
        truncated: &mut Truncated,
    ) -> Result<()> {
        self.observe(&envs);
        if let Some(scaler) = &mut self.scaler {
            scaler.scale(envs.start, &mut self.stepper.steps[envs.clone()]);
        }
        let (width, earlier) =
            (self.memory.len() / self.stepper.steps.len(), truncated.observations.len());
        for env in envs {
            let (step, memory) = (self.stepper.steps[env], env * width..(env + 1) * width);
            if step.truncated && !step.terminated {
                truncated.steps.push(rollout.len());
                truncated.observations.extend(self.stepper.final_observation(env)?);
                truncated.memories.extend(&self.memory[memory.clone()]);
            }
            if step.is_last() {
                self.memory[memory].fill(0.0);
            }
            rollout.rewards.push(step.reward);
            rollout.is_last.push(step.is_last());
        }
        let finals = &mut truncated.observations[earlier..];
        if let Some(moments) = self.normalizer.as_ref().filter(|_| !finals.is_empty()) {
            moments.standardize(finals);
        }
        Ok(())
    }

    fn observe(&mut self, envs: &Range<usize>) {
        if let Some(moments) = &mut self.normalizer {
            moments.observe(self.stepper.observations(envs));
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
    use crate::{
        Action, Batched, Env, Step,
        nn::{Inference, Network, Parts, Sampling},
    };

    /// Observes 0, then 1, 2 and 10, earning 1 a step; the third step ends as `ending` says.
    struct ThreeSteps {
        taken: usize,
        ending: Step,
        /// What is added to every observation.
        offset: f32,
    }

    impl Env for ThreeSteps {
        fn observation_len(&self) -> usize {
            1
        }

        fn action_space(&self) -> ActionSpace {
            ActionSpace::Discrete(2)
        }

        fn reset(&mut self, _: Option<u64>, observation: &mut [f32]) {
            (self.taken, observation[0]) = (0, self.offset);
        }

        fn step(&mut self, _: Action<'_>, observation: &mut [f32]) -> Step {
            observation[0] = [1.0, 2.0, 10.0][self.taken] + self.offset;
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
    }

    fn collect(ending: Step, envs: usize) -> Collected {
        let env = |index| ThreeSteps { taken: 0, ending, offset: 100.0 * index as f32 };
        let mut env = Batched::new((0..envs).map(env).collect()).unwrap();
        let config = PpoConfig::default().with_rollout_steps(5);
        let shape = config.validate(&env).unwrap();
        let mut collector = Collector::start(&mut env, &config, 0, 0).unwrap();
        let player = &mut Sampling::new(&Mirror, &shape, &[], &config);
        collector.collect(player, &mut Generator::seed_from_u64(0)).unwrap()
    }

    #[test]
    fn halves_fill_the_rollout_in_the_order_of_the_environments() {
        const ENVS: usize = FEWEST_IN_HALVES + 1;
        let rollout = collect(Step::new(1.0).with_truncated(true), ENVS).rollout;
        let own = |index: usize| [0.0, 1.0, 2.0, 0.0, 1.0][index / ENVS];
        let expected = (0..5 * ENVS).map(|index| own(index) + 100.0 * (index % ENVS) as f32);
        assert!(expected.eq(rollout.observations) && rollout.actions.len() == 5 * ENVS);
        for (env, reward) in rollout.rewards[2 * ENVS..3 * ENVS].iter().enumerate() {
            approx::assert_relative_eq!(*reward, 1.0 + 0.99 * (10.0 + 100.0 * env as f32));
        }
    }

    #[test]
    fn truncation_alone_bootstraps_from_the_final_observation() {
        for (terminated, truncated, target) in
            [(false, true, 10.9), (true, false, 1.0), (true, true, 1.0)]
        {
            let ending = Step::new(1.0).with_terminated(terminated).with_truncated(truncated);
            let Collected { rollout, returns, .. } = collect(ending, 1);
            assert_eq!(rollout.observations, [0.0, 1.0, 2.0, 0.0, 1.0]);
            approx::assert_abs_diff_eq!(rollout.target(2), target, epsilon = 1e-5);
            // The next episode's advantages do not reach back into this one.
            approx::assert_abs_diff_eq!(rollout.advantages[2], target - 2.0, epsilon = 1e-5);
            assert_eq!(returns, [3.0]);
        }
    }
}
