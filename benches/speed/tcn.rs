//! Training steps of the tick model, by batch size, precision and checkpointing.

use quantkiln::{
    Device, Progress, profiles,
    runtime::{self, Opened, Precision},
    volatility::{
        nn::TickNetConfig,
        ticks::{self, Encoding, Stream, TickConfig},
    },
};
use serde_json::{Value, json};

use crate::{Case, Result, Scale};

const BYTES_A_GB: f64 = (1 << 30) as f64;

#[derive(Clone, Copy)]
struct Work {
    channels: usize,
    blocks: usize,
    steps: usize,
    chunks: usize,
    precision: Precision,
    checkpointing: bool,
}

/// The case that should be fastest on a card comes first.
pub fn cases(opened: &Opened, scale: Scale) -> Vec<Case> {
    let (channels, blocks, steps, sizes): (_, _, _, &[usize]) = match scale {
        Scale::Tiny => (8, 2, 2, &[4]),
        Scale::Processor => (512, 12, 2, &[8, 32]),
        Scale::Card => (512, 12, 5, &[200, 50, 1500]),
    };
    let half = [Precision::Bf16, Precision::F16].into_iter().find(|&half| opened.supports(half));
    let (device, mut cases) = (opened.device(), Vec::new());
    let mut add = |chunks, precision, checkpointing| {
        let work = Work { channels, blocks, steps, chunks, precision, checkpointing };
        let memory = if checkpointing { "checkpointed" } else { "whole" };
        let name = format!("tcn-{blocks}/{chunks}-chunks/{precision}/{memory}");
        cases.push(Case::new(name, device, move || work.time(device)));
    };
    for precision in half.into_iter().chain([Precision::F32]) {
        // A processor only emulates half precision, and one chunk shows what that costs.
        if scale == Scale::Processor && precision != Precision::F32 {
            add(1, precision, false);
            continue;
        }
        for &chunks in sizes {
            add(chunks, precision, false);
            add(chunks, precision, true);
        }
    }
    cases
}

impl Work {
    fn time(self, device: Device) -> Result<Value> {
        let Self { channels, blocks, steps, chunks, precision, checkpointing } = self;
        let config = TickConfig::new(Stream::Stocks)
            .with_encoding(Encoding::new(Stream::Stocks).with_sample_chunks(chunks))
            .with_network(TickNetConfig::new(channels, blocks)?)
            .with_batch_chunks(chunks)
            .with_precision(precision)
            .with_checkpointing(checkpointing);
        let selection = profiles::select(None, device, Some(runtime::open(device)?.name()))?;
        if !checkpointing && config.plan(&selection)?.micro_batch() < chunks {
            return Ok(
                json!({ "skipped": true, "summary": "   skipped: it does not fit in memory" }),
            );
        }
        let speed = ticks::benchmark(None, &config, steps, device, &Progress::default())?;
        let peak = speed.peak_bytes.map(|bytes| format!(", {:.2} GB", bytes as f64 / BYTES_A_GB));
        let mut figures = serde_json::to_value(&speed)?;
        figures["channels"] = json!(channels);
        figures["blocks"] = json!(blocks);
        figures["checkpointing"] = json!(checkpointing);
        figures["summary"] = json!(format!(
            "{:10.2} chunks/s, {:.1} GFLOP/s{}",
            speed.chunks_per_second,
            speed.flops / 1e9,
            peak.unwrap_or_default()
        ));
        Ok(figures)
    }
}
