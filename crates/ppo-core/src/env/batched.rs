use std::time::{Duration, Instant};

use quantkiln_core::Identity;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::{Action, ActionSpace, Env, Step};
use crate::{Generator, Result, error::require};

/// A step of the whole batch that takes longer than this is shared among threads.
const WORTH_THREADS: Duration = Duration::from_micros(200);
/// With less to do, waking one more of many threads costs more than it saves.
const LEAST_TASK: Duration = Duration::from_micros(25);
/// One step in this many is timed on one thread.
const BETWEEN_TIMINGS: u32 = 128;

/// Several environments that step together. Buffers hold one row for each environment.
pub trait BatchEnv {
    /// The number of environments.
    fn envs(&self) -> usize;

    /// The number of values in one observation.
    fn observation_len(&self) -> usize;

    /// The actions that each environment accepts.
    fn action_space(&self) -> ActionSpace;

    /// Starts an episode in every environment.
    fn reset(&mut self, seed: u64, observations: &mut [f32]);

    /// Steps every environment. One whose episode ends is reset within the same call.
    fn step(&mut self, actions: Action<'_>, out: Transitions<'_>);

    /// Whether it has a [`step_part`](Self::step_part) of its own. From 1,024 environments on, one
    /// half is then stepped while a GPU acts for the other.
    fn steps_in_parts(&self) -> bool {
        false
    }

    /// As [`step`](Self::step), for as many environments as `out` has rows, from `first` on. Unless
    /// it [steps in parts](Self::steps_in_parts), those are all of them.
    fn step_part(&mut self, _first: usize, actions: Action<'_>, out: Transitions<'_>) {
        self.step(actions, out);
    }

    /// As [`Env::action_mask`], with a row for each environment.
    fn action_masks(&self, _masks: &mut [bool]) -> bool {
        false
    }

    /// As [`Env::save_state`].
    fn save_state(&self) -> Option<String> {
        None
    }

    /// As [`Env::restore_state`].
    fn restore_state(&mut self, _state: &str) -> bool {
        false
    }

    /// As [`Env::identity`].
    fn identity(&self) -> Identity {
        Identity::default()
    }
}

/// Where [`BatchEnv::step`] writes.
#[derive(Debug)]
#[non_exhaustive]
pub struct Transitions<'a> {
    /// What to act on next: after an episode's end, the first observation of the new one.
    pub observations: &'a mut [f32],
    /// The last observation of each episode that ended. Other rows are not read.
    pub final_observations: &'a mut [f32],
    /// Each environment's reward and ending.
    pub steps: &'a mut [Step],
}

impl<'a> Transitions<'a> {
    /// Bundles the buffers, to step a [`BatchEnv`] by hand.
    pub fn new(
        observations: &'a mut [f32],
        final_observations: &'a mut [f32],
        steps: &'a mut [Step],
    ) -> Self {
        Self { observations, final_observations, steps }
    }
}

/// A [`BatchEnv`] made of single environments. It steps them on all threads when they are slow
/// enough for that to pay, which changes no result.
#[derive(Clone, Debug)]
pub struct Batched<E> {
    envs: Vec<E>,
    observation_len: usize,
    space: ActionSpace,
    calls: u32,
    threaded: bool,
    /// The fewest environments that a thread takes.
    a_task: usize,
}

impl<E: Env> Batched<E> {
    /// Batches environments, which must agree on their observation length and action space.
    pub fn new(envs: Vec<E>) -> Result<Self> {
        require(!envs.is_empty(), "a batch needs at least one environment")?;
        let (observation_len, space) = (envs[0].observation_len(), envs[0].action_space());
        require(observation_len > 0, "an observation needs at least one value")?;
        space.validate()?;
        let alike = envs
            .iter()
            .all(|env| env.observation_len() == observation_len && env.action_space() == space);
        require(alike, "the environments of a batch differ in observation length or action space")?;
        Ok(Self { envs, observation_len, space, calls: 0, threaded: false, a_task: 1 })
    }
}

impl<E: Env> BatchEnv for Batched<E> {
    fn envs(&self) -> usize {
        self.envs.len()
    }

    fn observation_len(&self) -> usize {
        self.observation_len
    }

    fn action_space(&self) -> ActionSpace {
        self.space.clone()
    }

    fn reset(&mut self, seed: u64, observations: &mut [f32]) {
        // Not `seed + index`, with which neighbouring seeds would share most of their episodes.
        let mut seeds = Generator::seed_from_u64(seed);
        for (env, observation) in
            self.envs.iter_mut().zip(observations.chunks_mut(self.observation_len))
        {
            env.reset(Some(seeds.random()), observation);
        }
    }

    fn step(&mut self, actions: Action<'_>, out: Transitions<'_>) {
        self.step_part(0, actions, out);
    }

    fn steps_in_parts(&self) -> bool {
        true
    }

    fn step_part(&mut self, first: usize, actions: Action<'_>, out: Transitions<'_>) {
        let (len, width) = (self.observation_len, self.space.width());
        let envs = &mut self.envs[first..][..out.steps.len()];
        let step_one = |index: usize,
                        env: &mut E,
                        observation: &mut [f32],
                        last: &mut [f32],
                        step: &mut Step| {
            *step = env.step(actions.part(index * width..(index + 1) * width), observation);
            if step.is_last() {
                last.copy_from_slice(observation);
                env.reset(None, observation);
            }
        };
        let timed = self.calls.is_multiple_of(BETWEEN_TIMINGS).then(Instant::now);
        self.calls = self.calls.wrapping_add(1);
        if self.threaded && timed.is_none() {
            let buffers = (
                out.observations.par_chunks_mut(len),
                out.final_observations.par_chunks_mut(len),
                out.steps,
            );
            (envs.par_iter_mut().enumerate().zip(buffers).with_min_len(self.a_task)).for_each(
                |((index, env), (observation, last, step))| {
                    step_one(index, env, observation, last, step)
                },
            );
            return;
        }
        let buffers = out
            .observations
            .chunks_mut(len)
            .zip(out.final_observations.chunks_mut(len))
            .zip(out.steps);
        for ((index, env), ((observation, last), step)) in envs.iter_mut().enumerate().zip(buffers)
        {
            step_one(index, env, observation, last, step);
        }
        if let Some(started) = timed {
            let taken = started.elapsed();
            self.threaded = envs.len() > 1 && taken > WORTH_THREADS;
            self.a_task = (envs.len() as f64 * LEAST_TASK.div_duration_f64(taken)) as usize;
        }
    }

    fn action_masks(&self, masks: &mut [bool]) -> bool {
        let rows = self.envs.iter().zip(masks.chunks_mut(self.space.outputs()));
        rows.fold(false, |any, (env, mask)| env.action_mask(mask) | any)
    }

    fn save_state(&self) -> Option<String> {
        serde_json::to_string(&self.envs.iter().map(E::save_state).collect::<Option<Vec<_>>>()?)
            .ok()
    }

    fn restore_state(&mut self, state: &str) -> bool {
        let states: Vec<String> = serde_json::from_str(state).unwrap_or_default();
        states.len() == self.envs.len()
            && self.envs.iter_mut().zip(&states).all(|(env, state)| env.restore_state(state))
    }

    fn identity(&self) -> Identity {
        let first = self.envs[0].identity();
        let others = self.envs.iter().enumerate().map(|(index, env)| (index, env.identity()));
        let changes: String =
            others.filter(|(_, own)| *own != first).map(|own| format!("{own:?}")).collect();
        first.with_checksum("the other environments", changes)
    }
}
