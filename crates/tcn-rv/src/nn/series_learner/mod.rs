//! The series network behind traits without Burn types: Burn's graph on the CPU, and a program on a GPU.

mod committee;
mod graph;
mod program;
#[cfg(all(test, feature = "gpu"))]
mod tests;

use burn::backend::Flex;
use committee::Committee;
use quantkiln_core::{Device, Progress};
pub(crate) use quantkiln_kernels::series::Window;
use quantkiln_kernels::series::{Learning, NetworkPlan};
use quantkiln_runtime::{Opened, Weights, nn::load_weights};

use super::{CausalTcnConfig, Learner};
use crate::{Quantity, Result, derive_seed, training::Settings};

pub(crate) const MOST_SEEDS: usize = 64;

/// Every asset's days, end to end.
pub(crate) struct Days<'a> {
    pub features: &'a [f32],
    /// Writes the standardised features of whole days over the start of its second argument.
    pub standardize: &'a dyn Fn(&[f32], &mut [f32]),
    /// For each day and output, the linked outcome less the linear forecast, or NaN.
    pub residuals: Vec<f32>,
    pub outputs: usize,
}

impl Days<'_> {
    fn residuals_of(&self, window: &Window) -> &[f32] {
        &self.residuals[window.first * self.outputs..][..window.days * self.outputs]
    }

    /// The outcomes in these windows.
    pub fn labelled(&self, windows: &[Window]) -> usize {
        let residuals = windows.iter().flat_map(|window| self.residuals_of(window));
        residuals.filter(|residual| !residual.is_nan()).count()
    }
}

pub(crate) trait SeriesNetwork: Send {
    /// What to add to each linear forecast, for each day of `window` that has a whole history in it.
    fn corrections(&mut self, window: Vec<f32>) -> Result<Vec<f32>>;
}

pub(crate) trait SeriesLearner: Learner {
    /// Accumulates the gradient of the mean loss over the `labelled` outcomes of these windows.
    fn learn(&mut self, windows: &[Window], labelled: usize) -> Result<()>;
    fn loss_sum(&mut self, windows: &[Window]) -> Result<f64>;
}

/// What a learner is built for.
#[derive(Clone, Copy)]
pub(crate) struct SeriesStart<'a> {
    pub config: &'a CausalTcnConfig,
    pub settings: &'a Settings,
    pub quantity: Quantity,
    pub seeds: usize,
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

/// The mean of so many networks, for windows that forecast `run` days.
pub(crate) fn series_network(
    opened: &Opened,
    config: &CausalTcnConfig,
    seeds: usize,
    weights: &Weights,
    run: usize,
) -> Result<Box<dyn SeriesNetwork>> {
    let member = |weights: Weights| -> Result<Box<dyn SeriesNetwork>> {
        Ok(match opened.device() {
            Device::Cpu => {
                let model = load_weights(config.init::<Flex>(0, &Default::default()), &weights)?;
                Box::new(graph::Frozen { model, inputs: config.inputs })
            }
            _ => Box::new(program::Frozen::new(opened, config.size(), &weights, run)?),
        })
    };
    let members = weights.clone().into_members(seeds).into_iter().map(member);
    Ok(Box::new(Committee(members.collect::<Result<_>>()?)))
}

pub(crate) fn series_learner<'a>(
    opened: &Opened,
    start: SeriesStart<'_>,
    days: &'a Days<'a>,
    progress: &Progress,
) -> Result<Box<dyn SeriesLearner + 'a>> {
    let member = |index: usize| -> Result<Box<dyn SeriesLearner + 'a>> {
        let own = start.settings.seed;
        let seed = if index == 0 { own } else { derive_seed(!own, index as u64) };
        Ok(match opened.device() {
            Device::Cpu => Box::new(graph::learner(start, seed, days)),
            _ => Box::new(program::learner(opened, start, seed, days, progress)?),
        })
    };
    Ok(Box::new(Committee((0..start.seeds).map(member).collect::<Result<_>>()?)))
}
