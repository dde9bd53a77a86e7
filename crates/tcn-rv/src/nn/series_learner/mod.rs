//! The series network behind traits without Burn types: Burn's graph on the CPU, and a program on a GPU.

mod graph;
mod program;
#[cfg(all(test, feature = "gpu"))]
mod tests;

use burn::backend::Flex;
use quantkiln_core::{Device, Progress};
pub(crate) use quantkiln_kernels::series::Window;
use quantkiln_kernels::series::{Learning, NetworkPlan};
use quantkiln_runtime::{Opened, Weights, nn::load_weights};

use super::{CausalTcnConfig, Learner};
use crate::{Quantity, Result, training::Settings};

/// Every asset's days, end to end.
pub(crate) struct Days<'a> {
    pub features: &'a [f32],
    /// Writes the standardised features of whole days over the start of its second argument.
    pub standardize: &'a dyn Fn(&[f32], &mut [f32]),
    /// The linked outcome less the linear forecast, where there is an outcome.
    pub residuals: Vec<Option<f32>>,
}

pub(crate) trait SeriesNetwork: Send {
    /// What to add to the linear forecast, for each day of `window` that has a whole history in it.
    fn corrections(&mut self, window: Vec<f32>) -> Result<Vec<f32>>;
}

pub(crate) trait SeriesLearner: Learner {
    /// Accumulates the gradient of the mean loss over the `labelled` days of these windows.
    fn learn(&mut self, windows: &[Window], labelled: usize) -> Result<()>;
    fn loss_sum(&mut self, windows: &[Window]) -> Result<f64>;
}

/// What a learner is built for.
#[derive(Clone, Copy)]
pub(crate) struct SeriesStart<'a> {
    pub config: &'a CausalTcnConfig,
    pub settings: &'a Settings,
    pub quantity: Quantity,
    /// The windows that are computed together, and the most days that one forecasts.
    pub windows: usize,
    pub run: usize,
}

impl SeriesStart<'_> {
    /// What a GPU builds for it, to hold so many days.
    pub fn plan(&self, days: usize) -> NetworkPlan {
        let (settings, squared) =
            (self.settings.optimizer().settings(), self.quantity == Quantity::Signed);
        NetworkPlan {
            size: self.config.size(),
            precision: self.settings.precision,
            windows: self.windows,
            run: self.run,
            days,
            learning: Some(Learning { settings, squared }),
        }
    }
}

/// For windows that forecast `run` days.
pub(crate) fn series_network(
    opened: &Opened,
    config: &CausalTcnConfig,
    weights: &Weights,
    run: usize,
) -> Result<Box<dyn SeriesNetwork>> {
    Ok(match opened.device() {
        Device::Cpu => {
            let model = load_weights(config.init::<Flex>(0, &Default::default()), weights)?;
            Box::new(graph::Frozen { model, inputs: config.inputs })
        }
        _ => Box::new(program::Frozen::new(opened, config.size(), weights, run)?),
    })
}

pub(crate) fn series_learner<'a>(
    opened: &Opened,
    start: SeriesStart<'_>,
    days: &'a Days<'a>,
    progress: &Progress,
) -> Result<Box<dyn SeriesLearner + 'a>> {
    Ok(match opened.device() {
        Device::Cpu => Box::new(graph::learner(start, days)),
        _ => Box::new(program::learner(opened, start, days, progress)?),
    })
}
