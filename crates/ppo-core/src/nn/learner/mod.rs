//! The update, behind a trait without Burn types.

use std::time::{Duration, Instant};

use burn::tensor::backend::AutodiffBackend;
use quantkiln_core::Progress;
use quantkiln_runtime::{
    internal::{Snapshot, is_cpu, share_weights},
    nn::{AdamW, AdamWConfig, cast, download},
};

use super::{
    Input, Network, Order, Parts, PolicyNetwork, Statistics, frozen::Frozen, loss::loss,
    minibatches::Uploaded, network::Past,
};
use crate::{Result, entropy::EntropyRule, storage::Rollout};

/// A stop waits this long for an update to finish, and then cuts it short.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) trait Learner {
    fn network(&self) -> &dyn Network;
    /// Takes a gradient step for each minibatch, and gives their number.
    fn update(
        &mut self,
        rollout: &Rollout,
        order: &Order,
        settings: &UpdateSettings,
        progress: &Progress,
    ) -> Result<(Statistics, usize)>;
    fn snapshot(&self) -> Result<Snapshot>;

    fn restore(&mut self, snapshot: Snapshot) -> Result<()>;
}

/// The scheduled settings at one moment of a run.
pub(crate) struct UpdateSettings {
    pub learning_rate: f64,
    pub clip_range: f64,
    pub value_clip_range: Option<f64>,
    pub target_kl: Option<f64>,
    pub entropy_weight: f64,
    pub entropy_rule: EntropyRule,
    pub value_weight: f64,
}

pub(super) struct Training<B: AutodiffBackend, M, Plain> {
    model: M,
    /// The same network without gradients, which shares its weights.
    frozen: Frozen<B::InnerBackend, Plain>,
    optimizer: AdamW<B>,
}

/// A learner with threads of its own. From inside a pool, sharing out a small layer costs far less
/// than from outside. In rayon's global pool, a thread that waits within a backward pass could take
/// up another run's backward pass, and the two would wait for each other.
pub(super) struct Pooled<T>(T, Option<rayon::ThreadPool>);

impl<B: AutodiffBackend, M: PolicyNetwork<B>, Plain: PolicyNetwork<B::InnerBackend>>
    Training<B, M, Plain>
{
    pub fn pooled(
        model: M,
        frozen: Frozen<B::InnerBackend, Plain>,
        optimizer: AdamWConfig,
    ) -> Pooled<Self> {
        let mut training = Self { model, frozen, optimizer: optimizer.init() };
        training.refresh_frozen();
        let pool = || {
            rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build().ok()
        };
        Pooled(training, is_cpu::<B>().then(pool).flatten())
    }

    fn refresh_frozen(&mut self) {
        self.frozen.model = share_weights::<B, _>(&self.model, self.frozen.model.clone());
    }

    fn update(
        &mut self,
        rollout: &Rollout,
        order: &Order,
        settings: &UpdateSettings,
        progress: &Progress,
    ) -> Result<(Statistics, usize)> {
        let Frozen { shape, precision, device, .. } = &self.frozen;
        let (uploaded, started) = (
            Uploaded::new(rollout, order, settings.value_clip_range.is_some(), device),
            Instant::now(),
        );
        let (mut sum, mut count, mut steps) = (None, 0.0f32, 0);
        for parts in &order.minibatches {
            let samples: usize = parts.iter().map(ExactSizeIterator::len).sum();
            let of_part = |part: &std::ops::Range<usize>| {
                let (batch, share) = (uploaded.part::<B>(part), part.len() as f64 / samples as f64);
                let past = batch
                    .memories
                    .clone()
                    .map(|memory| Past { memory, goes_on: batch.goes_on.clone() });
                let output = self.model.forward(Input {
                    observations: cast(batch.observations.clone(), *precision),
                    past,
                    parts: Parts::Both,
                });
                let (loss, figures) = loss(output, batch, &shape.action_space, settings);
                self.optimizer.accumulate(&mut self.model, loss * share);
                figures * share
            };
            let figures = parts
                .iter()
                .map(of_part)
                .reduce(|sum, more| sum + more)
                .expect("a minibatch has a part");
            sum = Some(sum.map_or(figures.clone(), |sum| figures.clone() + sum));
            count += 1.0;
            if let Some(target) = settings.target_kl
                && Statistics::from_values(&download(figures)?).kl > 1.5 * target
            {
                self.optimizer.discard();
                break;
            }
            self.model = self.optimizer.update(self.model.clone(), settings.learning_rate);
            steps += 1;
            if progress.stop_requested() && started.elapsed() > PATIENCE {
                break;
            }
        }
        self.refresh_frozen();
        let sum = sum.expect("an update has a minibatch");
        Ok((Statistics::from_values(&download(sum / count)?), steps))
    }
}

impl<B: AutodiffBackend, M: PolicyNetwork<B>, Plain: PolicyNetwork<B::InnerBackend>> Learner
    for Pooled<Training<B, M, Plain>>
{
    fn network(&self) -> &dyn Network {
        &self.0.frozen
    }

    fn update(
        &mut self,
        rollout: &Rollout,
        order: &Order,
        settings: &UpdateSettings,
        progress: &Progress,
    ) -> Result<(Statistics, usize)> {
        let mut update = || self.0.update(rollout, order, settings, progress);
        match &self.1 {
            Some(pool) => pool.install(update),
            None => update(),
        }
    }

    fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::take(&self.0.model, &self.0.optimizer)?)
    }

    fn restore(&mut self, snapshot: Snapshot) -> Result<()> {
        let Training { model, frozen, optimizer } = &mut self.0;
        snapshot.restore(model, optimizer, &frozen.device)?;
        self.0.refresh_frozen();
        Ok(())
    }
}

#[cfg(test)]
mod tests;
