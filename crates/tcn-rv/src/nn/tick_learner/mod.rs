//! The tick network behind traits without Burn types, so that only this is compiled for each backend.

use std::sync::Arc;

use burn::{module::AutodiffModule, prelude::*, tensor::backend::AutodiffBackend};
use quantkiln_core::Progress;
use quantkiln_runtime::{
    Opened, Weights,
    nn::{Job, download, load_weights, upload},
};

use super::{
    FrameEncoder, Frames, Loss, Pass, TickNet, TickNetConfig, Trainee,
    frames::{Batch, Chunk},
    trainee::Training,
};
use crate::{Result, training::Settings};

/// With checkpointing a batch has at least this many slices, so that it always saves memory.
pub(crate) const FEWEST_SLICES: usize = 4;
/// Without gradients a slice holds only one layer at a time, and larger ones are no faster.
const CHUNKS_AT_INFERENCE: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub frames: Arc<Frames>,
    /// Standardised log volatility.
    pub label: f32,
}

/// How a batch is computed, which changes no result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slicing {
    /// The most chunks that are encoded at once.
    pub chunks: usize,
    /// Whether only one slice's activations are kept at a time, and the others computed again.
    pub checkpointing: bool,
}

impl Slicing {
    fn cut<'a, 'b>(self, mut chunks: &'a [Chunk<'b>]) -> Vec<&'a [Chunk<'b>]> {
        let ticks: usize = chunks.iter().map(|chunk| chunk.ticks.len()).sum();
        let enough = if self.checkpointing { ticks.div_ceil(FEWEST_SLICES) } else { usize::MAX };
        let mut slices = Vec::new();
        while !chunks.is_empty() {
            let before = chunks
                .iter()
                .scan(0, |sum, chunk| Some(std::mem::replace(sum, *sum + chunk.ticks.len())));
            let (slice, rest) =
                chunks.split_at(before.take(self.chunks).take_while(|&sum| sum < enough).count());
            slices.push(slice);
            chunks = rest;
        }
        slices
    }
}

pub(crate) trait TickLearner: Trainee {
    /// Accumulates one batch's share of the gradient of an update with `total` samples in all.
    /// Gives the chunks that it encoded twice. It gives up between slices if `progress` asks for a stop.
    fn learn(&mut self, samples: &[Sample], total: usize, pass: Pass, progress: &Progress)
    -> usize;
    fn mean_loss(&self, samples: &[Sample]) -> Result<f64>;
}

pub(crate) trait TickNetwork {
    /// A sample's output.
    fn predict(&self, frames: &Frames) -> Result<f32>;
    /// `[frames, channels]`
    fn embed(&self, frames: &Frames) -> Result<Vec<f32>>;
}

/// How a tick learner starts.
#[derive(Clone, Copy)]
pub(crate) struct TickStart<'a> {
    pub config: TickNetConfig,
    pub settings: &'a Settings,
    pub slicing: Slicing,
    pub encoder: Option<&'a Weights>,
    pub frozen: bool,
}

pub(crate) fn tick_learner(opened: &Opened, start: TickStart<'_>) -> Result<Box<dyn TickLearner>> {
    opened.run(start)
}

impl Job for TickStart<'_> {
    type Output = Result<Box<dyn TickLearner>>;

    fn run<B: AutodiffBackend>(self, device: &B::Device) -> Self::Output {
        let mut model = self.config.init::<B>(self.settings.seed, device);
        if let Some(weights) = self.encoder {
            model.encoder = load_weights(model.encoder, weights)?;
        }
        if self.frozen {
            model.encoder = model.encoder.no_grad();
        }
        let method = Method { slicing: self.slicing, frozen: self.frozen };
        Ok(Box::new(Training::<B, _, _>::new(model, self.settings, method, device)))
    }
}

/// `weights` are a whole network's, or with `encoder_only` an encoder's, which can only embed.
pub(crate) fn tick_network(
    opened: &Opened,
    config: TickNetConfig,
    weights: &Weights,
    encoder_only: bool,
) -> Result<Box<dyn TickNetwork>> {
    struct Load<'a>(TickNetConfig, &'a Weights, bool);

    impl Job for Load<'_> {
        type Output = Result<Box<dyn TickNetwork>>;

        fn run<B: AutodiffBackend>(self, device: &B::Device) -> Self::Output {
            let Self(config, weights, encoder_only) = self;
            let mut model = config.init::<B::InnerBackend>(0, device);
            if encoder_only {
                model.encoder = load_weights(model.encoder, weights)?;
            } else {
                model = load_weights(model, weights)?;
            }
            Ok(Box::new(model))
        }
    }

    opened.run(Load(config, weights, encoder_only))
}

impl<B: Backend> TickNetwork for TickNet<B> {
    fn predict(&self, frames: &Frames) -> Result<f32> {
        Ok(download(infer(self, frames, &Pass::default(), CHUNKS_AT_INFERENCE))?[0])
    }

    fn embed(&self, frames: &Frames) -> Result<Vec<f32>> {
        let (samples, pass) = ([frames], Pass::default());
        let batch = Batch::new(&samples, &pass);
        let sums = sums_of(&self.encoder, batch.chunks.chunks(CHUNKS_AT_INFERENCE), &pass);
        Ok(download(self.encoder.frames(sums, &batch))?)
    }
}

fn infer<B: Backend>(
    model: &TickNet<B>,
    frames: &Frames,
    pass: &Pass,
    slice: usize,
) -> Tensor<B, 1> {
    let samples = [frames];
    let batch = Batch::new(&samples, pass);
    model.finish(sums_of(&model.encoder, batch.chunks.chunks(slice), pass), &batch, pass)
}

fn sums_of<'a, B: Backend>(
    encoder: &FrameEncoder<B>,
    slices: impl Iterator<Item = &'a [Chunk<'a>]>,
    pass: &Pass,
) -> Tensor<B, 2> {
    Tensor::cat(slices.map(|slice| encoder.chunk_sums(slice, pass)).collect(), 0)
}

#[derive(Clone, Copy)]
pub(super) struct Method {
    slicing: Slicing,
    frozen: bool,
}

impl<B: AutodiffBackend> TickLearner for Training<B, TickNet<B>, Method> {
    fn learn(
        &mut self,
        samples: &[Sample],
        total: usize,
        pass: Pass,
        progress: &Progress,
    ) -> usize {
        let (Method { slicing, frozen }, pass) = (self.extra, pass.with_precision(self.precision));
        let frames: Vec<&Frames> = samples.iter().map(|sample| &*sample.frames).collect();
        let batch = Batch::new(&frames, &pass);
        let slices = slicing.cut(&batch.chunks);
        let tracked = match (frozen, slicing.checkpointing) {
            (true, _) => 0,
            (false, true) => 1,
            (false, false) => slices.len(),
        };
        let (tracked, untracked) = slices.split_at(tracked);

        // Untracked slices enter the graph as leaves, which keep no activations.
        let (plain, mut leaves) = (self.model.encoder.valid(), Vec::new());
        let plain_pass = if frozen { Pass { dropout_seed: None, ..pass } } else { pass };
        for slice in untracked {
            if progress.stop_requested() {
                return 0;
            }
            leaves.push(
                Tensor::<B, 2>::from_inner(plain.chunk_sums(slice, &plain_pass))
                    .set_require_grad(!frozen),
            );
        }
        let sums = tracked
            .iter()
            .map(|slice| self.model.encoder.chunk_sums(slice, &pass))
            .chain(leaves.iter().cloned());
        let loss =
            huber_sum(self.model.finish(Tensor::cat(sums.collect(), 0), &batch, &pass), samples);
        self.pending.push((loss.clone().inner(), samples.len()));
        let mut gradients = (loss * (self.optimizer.loss_scale() / total as f64)).backward();
        self.optimizer.accumulate_gradients(&mut self.model, &mut gradients);

        // By the chain rule, the gradient of `sums . g` is that slice's part of the loss's.
        let mut recomputed = 0;
        for (slice, leaf) in untracked.iter().zip(leaves) {
            let Some(gradient) =
                leaf.grad_remove(&mut gradients).filter(|_| !progress.stop_requested())
            else {
                break;
            };
            let product =
                self.model.encoder.chunk_sums(slice, &pass) * Tensor::from_inner(gradient);
            self.optimizer.accumulate_gradients(&mut self.model, &mut product.sum().backward());
            recomputed += slice.len();
        }
        recomputed
    }

    fn mean_loss(&self, samples: &[Sample]) -> Result<f64> {
        let (model, pass) = (self.model.valid(), Pass::default().with_precision(self.precision));
        let loss = |sample: &Sample| {
            let output = infer(&model, &sample.frames, &pass, self.extra.slicing.chunks);
            (huber_sum(output, std::slice::from_ref(sample)), 1)
        };
        let mut total = Loss::default();
        total.add(samples.iter().map(loss).collect())?;
        Ok(total.mean())
    }
}

fn huber_sum<B: Backend>(outputs: Tensor<B, 1>, samples: &[Sample]) -> Tensor<B, 1> {
    let labels = upload(
        samples.iter().map(|sample| sample.label).collect(),
        [samples.len()],
        &outputs.device(),
    );
    let distance = (outputs - labels).abs();
    let near = distance.clone().clamp_max(1.0);
    (near.clone() * (distance - near * 0.5)).sum()
}

#[cfg(test)]
mod tests;
