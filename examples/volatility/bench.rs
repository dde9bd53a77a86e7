use std::path::PathBuf;

use quantkiln::{
    Progress,
    data::TickStore,
    volatility::{
        Precision,
        nn::TickNetConfig,
        ticks::{self, Encoding, Stream, TickConfig},
    },
};

use crate::common::{CheckpointFlags, CommonFlags, Result};

#[derive(clap::Args)]
pub struct Flags {
    /// Chunks in a step
    #[arg(long, value_name = "N", default_value_t = 200)]
    chunks: usize,
    /// Real ticks, of which the first day is used [default: full synthetic chunks]
    #[arg(long, value_name = "TICKS")]
    data: Option<PathBuf>,
    /// index, stocks or options
    #[arg(long, default_value = "stocks")]
    stream: Stream,
    /// Steps to time, after one that is not
    #[arg(long, value_name = "N", default_value_t = 2)]
    steps: usize,
    #[command(flatten)]
    checkpointing: CheckpointFlags,
    /// f32, bf16 or f16 [default: the profile's]
    #[arg(long)]
    precision: Option<Precision>,
    /// The network's width
    #[arg(long, value_name = "N", default_value_t = 512)]
    channels: usize,
    /// Its residual blocks
    #[arg(long, value_name = "N", default_value_t = 12)]
    blocks: usize,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(flags: Flags, progress: &Progress) -> Result {
    let (opened, profile) = flags.common.open(progress)?;
    let config = TickConfig::new(flags.stream)
        .with_encoding(Encoding::new(flags.stream).with_sample_chunks(flags.chunks))
        .with_network(TickNetConfig::new(flags.channels, flags.blocks)?)
        .with_seed(flags.common.seed)
        .with_profile(&profile)
        .with_batch_chunks(flags.chunks);
    let config = flags.precision.into_iter().fold(config, TickConfig::with_precision);
    let config =
        flags.checkpointing.asked().into_iter().fold(config, TickConfig::with_checkpointing);
    let store = flags.data.map(TickStore::scan).transpose()?;
    let throughput =
        ticks::benchmark(store.as_ref(), &config, flags.steps, opened.device(), progress)?;
    let mut json = serde_json::to_value(&throughput)?;
    json["backend"] = opened.device().backend().into();
    flags.common.print_either(&json, throughput)
}
