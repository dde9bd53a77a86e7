use super::features;
use crate::{
    Precision, Result, Schedule, Target,
    error::require,
    evaluation::CHANCE,
    nn::CausalTcnConfig,
    training::{Settings, training_setters},
};

/// Settings of the series model and its training.
///
/// By default it trains in f32 for at most 12 epochs with a patience of 4, at a rate that falls as
/// a cosine from 3e-4 to 1e-5, with a weight decay of 0.01. With 0 epochs it stays linear.
#[derive(Clone, Debug)]
pub struct SeriesConfig {
    pub(crate) target: Target,
    pub(super) inputs: Vec<String>,
    channels: usize,
    blocks: usize,
    pub(super) least_evidence: f64,
    pub(crate) training: Settings,
}

impl Default for SeriesConfig {
    fn default() -> Self {
        Self {
            target: Target::default(),
            inputs: Vec::new(),
            channels: 16,
            blocks: 3,
            least_evidence: CHANCE,
            training: Settings {
                epochs: 12,
                patience: 4,
                learning_rate: Schedule::Cosine(3e-4, 1e-5),
                warm_up: 0.0,
                weight_decay: 0.01,
                max_gradient_norm: 1.0,
                accumulation: 1,
                precision: Precision::F32,
                seed: 0,
                folder: None,
                sizing: Default::default(),
            },
        }
    }
}

impl SeriesConfig {
    /// Sets what is forecast (21 days of `rv` in a year of 252).
    pub fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// What is forecast.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Adds a column of the measures as an input. [`join_series`](crate::join_series) brings in VIX.
    pub fn with_input(mut self, column: &str) -> Self {
        self.inputs.push(column.to_lowercase());
        self
    }

    /// Sets the network's width (16).
    pub fn with_channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    /// Sets the residual blocks, whose dilations are 1, 2, 4 and so on (3, which see 29 days).
    pub fn with_blocks(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    /// Sets the forecasts in one batch, rounded up to whole runs of 32 days (256, or the profile's).
    pub fn with_batch_size(mut self, batch_size: usize) -> Self {
        self.training.sizing.batch = Some(batch_size);
        self
    }

    /// Keeps the network only if its gain over the linear base in validation reaches this
    /// Diebold-Mariano statistic (1.96, which chance seldom gives). With 0, any gain will do.
    pub fn with_least_evidence(self, least_evidence: f64) -> Self {
        Self { least_evidence, ..self }
    }

    training_setters!();

    pub(super) fn network(&self) -> Result<CausalTcnConfig> {
        CausalTcnConfig::new(features::OWN + self.inputs.len(), self.channels, self.blocks)
    }

    pub(super) fn validate(&self) -> Result<()> {
        require(self.least_evidence >= 0.0, "least_evidence must not be negative")?;
        self.training.validate()
    }
}
