//! A [`NetworkFactory`] without its type, which is where code is compiled for each backend.

use std::fmt;

use burn::{backend::Flex, module::Module, tensor::backend::AutodiffBackend};
use quantkiln_runtime::{
    Opened, Precision, Weights,
    nn::{Job, load_weights},
};

use super::{Learner, Network, NetworkFactory, Shape, Start, frozen::Frozen, learner::Training};
use crate::Result;

pub(crate) trait DynFactory: Send + Sync {
    fn label(&self) -> String;
    fn parameters(&self, shape: &Shape) -> usize;
    fn network(
        &self,
        opened: &Opened,
        shape: &Shape,
        weights: &Weights,
    ) -> Result<Box<dyn Network>>;
    fn learner(&self, opened: &Opened, start: Start<'_>) -> Result<Box<dyn Learner>>;
}

impl<F: NetworkFactory> DynFactory for F {
    fn label(&self) -> String {
        self.name()
    }

    fn parameters(&self, shape: &Shape) -> usize {
        self.blank::<Flex>(shape, &Default::default()).num_params()
    }

    fn network(
        &self,
        opened: &Opened,
        shape: &Shape,
        weights: &Weights,
    ) -> Result<Box<dyn Network>> {
        opened.run(Load(self, shape, weights))
    }

    fn learner(&self, opened: &Opened, start: Start<'_>) -> Result<Box<dyn Learner>> {
        opened.run(Begin(self, start))
    }
}

impl fmt::Debug for dyn DynFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())
    }
}

struct Load<'a, F>(&'a F, &'a Shape, &'a Weights);

impl<F: NetworkFactory> Job for Load<'_, F> {
    type Output = Result<Box<dyn Network>>;

    fn run<B: AutodiffBackend>(self, device: &B::Device) -> Self::Output {
        let Self(factory, shape, weights) = self;
        let model = load_weights(factory.blank::<B::InnerBackend>(shape, device), weights)?;
        Ok(Box::new(Frozen::<B::InnerBackend, _>::new(model, shape, Precision::F32, device)?))
    }
}

struct Begin<'a, F>(&'a F, Start<'a>);

impl<F: NetworkFactory> Job for Begin<'_, F> {
    type Output = Result<Box<dyn Learner>>;

    fn run<B: AutodiffBackend>(self, device: &B::Device) -> Self::Output {
        let Self(factory, Start { config, shape, seed, .. }) = self;
        let blank = factory.blank::<B::InnerBackend>(shape, device);
        let threads = config.useful_threads(blank.num_params());
        let frozen = Frozen::new(blank, shape, config.precision(), device)?;
        let model = factory.init::<B>(shape, seed, device);
        Ok(Box::new(Training::<B, _, _>::pooled(model, frozen, config.optimizer(), threads)))
    }
}
