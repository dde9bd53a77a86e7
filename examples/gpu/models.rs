//! The models that `plan`, `tune` and `memory` work on.

use quantkiln::{
    ppo::{Batched, CartPole, PpoConfig, Preset},
    profiles::{Precision, Selection, Stream},
    volatility::{SeriesConfig, ticks::TickConfig},
};

use crate::common::{CheckpointFlags, Result};

/// The rows of the reported hourly runs.
pub const USUAL_SAMPLES: usize = 2_600_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    /// The series model on daily bars
    Daily,
    /// The series model on hourly bars
    Hourly,
    /// TCN-12; a sample is a chunk
    Ticks,
    /// A PPO preset on CartPole
    Ppo,
    /// Factors, for `plan` only
    Factors,
}

#[derive(clap::Args)]
pub struct ModelFlags {
    /// For ticks: index, stocks or options
    #[arg(long, default_value = "index")]
    pub stream: Stream,
    #[command(flatten)]
    pub checkpointing: CheckpointFlags,
    /// For ppo
    #[arg(long, value_name = "NAME", default_value = "large")]
    pub preset: Preset,
    /// f32, f16 or bf16 [default: the profile's]
    #[arg(long)]
    pub precision: Option<Precision>,
}

impl ModelFlags {
    pub fn series(&self, profile: &Selection) -> SeriesConfig {
        let config = SeriesConfig::default().with_profile(profile);
        self.precision.into_iter().fold(config, SeriesConfig::with_precision)
    }

    pub fn ticks(&self, profile: &Selection) -> TickConfig {
        let config = TickConfig::new(self.stream).with_profile(profile);
        let config =
            self.checkpointing.asked().into_iter().fold(config, TickConfig::with_checkpointing);
        self.precision.into_iter().fold(config, TickConfig::with_precision)
    }

    pub fn ppo(&self, profile: &Selection) -> Result<(PpoConfig, Batched<CartPole>)> {
        let config = self.preset.config().with_profile(profile);
        let config = self.precision.into_iter().fold(config, PpoConfig::with_precision);
        Ok((config, Batched::new(vec![CartPole::default(); self.preset.envs()])?))
    }
}
