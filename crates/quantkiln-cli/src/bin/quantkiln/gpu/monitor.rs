//! `gpu monitor`.

use std::time::{Duration, Instant};

use gpu_profiles::{self as profiles, Card, Monitor};
use quantkiln_cli::{CommonFlags, Result};
use quantkiln_core::{Device, Progress};
use serde_json::json;

use super::NO_DEVICE;

const BETWEEN_SAMPLES: Duration = Duration::from_millis(200);
const BETWEEN_LINES: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Flags {
    /// How long to watch; Ctrl-C ends it sooner
    #[arg(long, value_name = "N", default_value = "10", value_parser = quantkiln_cli::positive)]
    seconds: f64,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(Flags { seconds, common }: Flags, progress: &Progress) -> Result {
    let found = profiles::detect();
    found.notes().iter().for_each(|note| progress.note(note));
    let is_wanted = |card: &&Card| match common.backend {
        Device::Auto => card.device().is_some(),
        device => card.device() == Some(device),
    };
    let cards: Vec<&Card> = found.cards().iter().filter(is_wanted).collect();
    if cards.is_empty() && common.backend.card().is_some() {
        let device = common.backend;
        return Err(format!("NVML and sysfs know no card as {device}; see `gpu doctor`").into());
    }
    let start = |card: &&Card| Monitor::start(Some(card), BETWEEN_SAMPLES);
    let monitors = cards.iter().map(start).collect::<profiles::Result<Vec<_>>>()?;

    quantkiln_cli::save_on_signal();
    let (started, mut last_line) = (Instant::now(), Instant::now());
    while !cards.is_empty()
        && started.elapsed().as_secs_f64() < seconds
        && !progress.stop_requested()
    {
        std::thread::sleep(BETWEEN_SAMPLES);
        if last_line.elapsed() >= BETWEEN_LINES {
            last_line = Instant::now();
            for (card, monitor) in cards.iter().zip(&monitors) {
                monitor
                    .latest()
                    .inspect(|reading| progress.note(&format!("{}: {reading}", label(card))));
            }
        }
    }

    let (mut json, mut lines) = (Vec::new(), Vec::new());
    for (card, monitor) in cards.iter().zip(monitors) {
        for usage in monitor.finish() {
            lines.push(format!("{}, {usage}", label(card)));
            json.push(json!({ "card": card, "usage": usage }));
        }
    }
    let text =
        if cards.is_empty() { "There is no card to monitor.".into() } else { lines.join("\n") };
    common.print_either(&json!({ "backend": NO_DEVICE, "cards": json }), text)
}

fn label(card: &Card) -> String {
    format!("{} ({})", card.device().unwrap_or_default(), card.name())
}
