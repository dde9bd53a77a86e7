//! Acting in a rollout.

use std::ops::Range;

use super::{Network, Parts, Shape};
use crate::{
    Actions, Generator, PpoConfig, Result,
    distribution::{self, Sampler},
    error::require_finite,
    storage::Rollout,
};

/// One step of some of the environments.
pub(crate) struct Turn<'a> {
    pub envs: Range<usize>,
    /// The first one's place in the rollout.
    pub sample: usize,
    /// Normalised.
    pub observations: Vec<f32>,
    pub masks: Option<&'a [bool]>,
    /// A recurrent network's, which takes all the environments at once. It moves on.
    pub memory: &'a mut Vec<f32>,
}

pub(crate) trait Player {
    /// gSDE's, for all the environments.
    fn redraw_noise(&mut self, envs: usize, rng: &mut Generator) -> Result<()>;
    /// Starts to choose actions. A GPU may still be at it when this returns.
    fn begin(&mut self, turn: Turn<'_>, rng: &mut Generator, rollout: &mut Rollout) -> Result<()>;
    /// Gives those actions. By then the rollout has them, with their log-probabilities.
    fn finish(&mut self, rollout: &mut Rollout) -> Result<Actions>;
    /// Gives the whole rollout its values.
    fn appraise(&mut self, rollout: &mut Rollout) -> Result<()>;
    /// Those of other observations.
    fn values(&mut self, observations: &[f32], memories: &[f32]) -> Result<Vec<f32>>;
}

/// A player that samples on the host, from any network's outputs.
pub(crate) struct Sampling<'a> {
    network: &'a dyn Network,
    shape: &'a Shape,
    sampler: Sampler<'a>,
    /// The critic's rows at once, which need no more memory than an update does.
    rows: usize,
    chosen: Actions,
}

impl<'a> Sampling<'a> {
    pub fn new(
        network: &'a dyn Network,
        shape: &'a Shape,
        log_std: &[f32],
        config: &PpoConfig,
    ) -> Self {
        let (sampler, rows) = (
            Sampler::new(&shape.action_space, log_std),
            config.minibatch().max(256).min(config.micro_batch()),
        );
        Self { network, shape, sampler, rows, chosen: Actions::default() }
    }
}

impl Player for Sampling<'_> {
    fn redraw_noise(&mut self, envs: usize, rng: &mut Generator) -> Result<()> {
        self.sampler.redraw_noise(envs, rng);
        Ok(())
    }

    fn begin(&mut self, turn: Turn<'_>, rng: &mut Generator, rollout: &mut Rollout) -> Result<()> {
        // Without memory, the critic can wait and run on all the steps at once.
        let parts = if turn.memory.is_empty() { Parts::Actor } else { Parts::Both };
        let mut inference = self.network.infer(&turn.observations, turn.memory, parts)?;
        require_finite(&inference.outputs, self.shape.action_space.outputs(), |row| {
            format!("the policy's output for environment {}", turn.envs.start + row)
        })?;
        if let Some(masks) = turn.masks {
            distribution::apply_masks(&mut inference.outputs, masks);
        }
        self.chosen = self.sampler.sample(&inference, turn.envs.start, rng, rollout);
        rollout.observations.extend(turn.observations);
        rollout.values.extend(inference.values);
        *turn.memory = inference.memory;
        Ok(())
    }

    fn finish(&mut self, _: &mut Rollout) -> Result<Actions> {
        Ok(std::mem::take(&mut self.chosen))
    }

    fn appraise(&mut self, rollout: &mut Rollout) -> Result<()> {
        if rollout.values.is_empty() {
            rollout.values = self.values(&rollout.observations, &[])?;
        }
        Ok(())
    }

    fn values(&mut self, observations: &[f32], memories: &[f32]) -> Result<Vec<f32>> {
        let len = self.shape.observation_len;
        let width = memories.len() / (observations.len() / len).max(1);
        let mut memories = memories.chunks(self.rows.saturating_mul(width).max(1));
        let mut values = Vec::new();
        for piece in observations.chunks(self.rows.saturating_mul(len)) {
            let memory = memories.next().unwrap_or_default();
            values.extend(self.network.infer(piece, memory, Parts::Critic)?.values);
        }
        Ok(values)
    }
}
