//! The tick network on a GPU, as a program over flat buffers.

use burn::backend::Flex;
use quantkiln_core::Progress;
use quantkiln_kernels::{
    ops::head::huber_sum,
    program::ExecutorKind,
    tick::{Learning, Network, NetworkPlan, Parameter},
};
use quantkiln_runtime::{
    Opened, Precision, Weights,
    internal::Snapshot,
    nn::{download, read_weights, upload},
};

use super::{
    CHUNKS_AT_INFERENCE, FEWEST_SLICES, Sample, TickLearner, TickNetwork, TickStart,
    frames_and_labels, graph,
};
use crate::{
    Result,
    nn::{Frames, Loss, Pass, TickNet, TickNetConfig, Trainee},
};

pub(super) struct Program {
    opened: Opened,
    network: Network,
    executor: ExecutorKind,
    dropout: f64,
    parameters: Vec<Parameter>,
    /// How many of those come first and do not learn.
    frozen: usize,
    /// The samples of the update in hand, and of those whose losses are still on the device.
    pending: usize,
    taken: usize,
}

impl TickStart<'_> {
    /// What a GPU builds for it.
    pub fn plan(&self) -> NetworkPlan {
        let slice = match self.slicing.checkpointing {
            true => self.slicing.chunks.min(self.at_once.div_ceil(FEWEST_SLICES)),
            false => self.at_once,
        };
        let settings = self.settings.optimizer().settings();
        NetworkPlan {
            size: self.config.size(),
            precision: self.settings.precision,
            chunks: self.at_once,
            slice,
            learning: Some(Learning { settings, frozen: self.frozen }),
        }
    }
}

impl Program {
    pub fn learner(opened: &Opened, start: TickStart<'_>, progress: &Progress) -> Result<Self> {
        let model = graph::model(start.config, start.settings.seed, start.encoder, None)?;
        Self::new(opened, start.config, &model, start.plan(), start.executor, progress)
    }

    pub fn network(
        opened: &Opened,
        config: TickNetConfig,
        model: &TickNet<Flex>,
        progress: &Progress,
    ) -> Result<Self> {
        let (size, precision, slice) = (config.size(), Precision::F32, CHUNKS_AT_INFERENCE);
        let plan = NetworkPlan { size, precision, chunks: 1, slice, learning: None };
        Self::new(opened, config, model, plan, None, progress)
    }

    fn new(
        opened: &Opened,
        config: TickNetConfig,
        model: &TickNet<Flex>,
        plan: NetworkPlan,
        asked: Option<ExecutorKind>,
        progress: &Progress,
    ) -> Result<Self> {
        let parameters = plan.size.parameters();
        let weights = read_weights(model)?.to_flat(&parameters)?;
        let (network, chosen) =
            opened.compute(|| Network::new(opened.handle(), asked, plan, &weights))?;
        chosen.passed_over.iter().for_each(|why| progress.warn(why));
        progress.note(&format!("Executor: {}.", chosen.kind));
        Ok(Self {
            opened: opened.clone(),
            network,
            executor: chosen.kind,
            dropout: config.dropout,
            frozen: parameters.partition_point(|of| of.range.start < plan.first_learnt()),
            parameters,
            pending: 0,
            taken: 0,
        })
    }
}

impl TickNetwork for Program {
    fn predict(&mut self, frames: &Frames) -> Result<f32> {
        Ok(self.opened.compute(|| self.network.predict(&Pass::default().batch(&[frames])))?[0])
    }

    fn embed(&mut self, frames: &Frames) -> Result<Vec<f32>> {
        Ok(self.opened.compute(|| self.network.embed(&Pass::default().batch(&[frames])))?)
    }
}

impl TickLearner for Program {
    fn learn(
        &mut self,
        samples: &[Sample],
        total: usize,
        pass: Pass,
        progress: &Progress,
    ) -> Result<usize> {
        let (frames, labels) = frames_and_labels(samples);
        let (batch, dropout) = (pass.batch(&frames), pass.dropout(self.dropout));
        self.pending += samples.len();
        let stop = || progress.stop_requested();
        Ok(self.opened.compute(|| self.network.learn(&batch, &labels, total, dropout, &stop))?)
    }

    fn mean_loss(&mut self, samples: &[Sample]) -> Result<f64> {
        let (frames, labels) = frames_and_labels(samples);
        let outputs =
            frames.into_iter().map(|frames| self.predict(frames)).collect::<Result<_>>()?;
        let outputs = upload::<Flex, 1>(outputs, [samples.len()], &Default::default());
        Ok(f64::from(download(huber_sum(outputs, &labels))?[0]) / samples.len() as f64)
    }

    fn executor(&self) -> Option<ExecutorKind> {
        Some(self.executor)
    }
}

impl Trainee for Program {
    fn update(&mut self, learning_rate: f64) -> Result<()> {
        self.taken += std::mem::take(&mut self.pending);
        Ok(self.opened.compute(|| self.network.update(learning_rate))?)
    }

    fn collect_loss(&mut self, total: &mut Loss) -> Result<()> {
        // One by one, so that the total does not depend on when it is read.
        let losses = self.opened.compute(|| self.network.take_losses())?;
        losses.into_iter().for_each(|sum| total.sum += f64::from(sum));
        total.count += std::mem::take(&mut self.taken);
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(self.opened.compute(|| self.network.wait())?)
    }

    fn loss_scale(&self) -> Result<f64> {
        Ok(self.opened.compute(|| self.network.loss_scale())?.map_or(1.0, |scaler| scaler.scale))
    }

    fn weights(&self) -> Result<Weights> {
        Ok(Weights::of_flat(&self.parameters, &self.opened.compute(|| self.network.weights())?))
    }

    fn snapshot(&self) -> Result<Snapshot> {
        let (weights, moments) =
            self.opened.compute(|| Ok((self.network.weights()?, self.network.moments()?)))?;
        Ok(Snapshot::of_flat(&self.parameters, &self.parameters[self.frozen..], &weights, moments))
    }

    fn restore(&mut self, snapshot: Snapshot) -> Result<()> {
        let (weights, moments) =
            snapshot.into_flat(&self.parameters, &self.parameters[self.frozen..])?;
        Ok(self.opened.compute(|| self.network.restore(&weights, Some(&moments)))?)
    }
}
