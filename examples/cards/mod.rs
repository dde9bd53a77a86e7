//! What the examples for each card share: their flags, and finding the card or standing in for it.

#![allow(dead_code, reason = "each example uses a part of this")]

pub mod pretraining;
pub mod synthetic_ticks;

use std::path::PathBuf;

use quantkiln::{
    Device, Progress,
    data::{self, Panel, Simulator},
    profiles::Selection,
    runtime,
};
use tempfile::TempDir;

use quantkiln_cli::Result;

/// Prints this example's plan, and runs it if its card is here.
#[derive(clap::Parser)]
pub struct Flags {
    /// Make a small run on the CPU instead
    #[arg(long)]
    pub cpu: bool,
    /// Your own file or folder [default: synthetic data]
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// Keep the results here, and resume from them [default: nothing is kept]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
}

/// Where an example runs.
pub struct Place {
    pub device: Device,
    pub profile: Selection,
    /// Where its results go.
    pub folder: PathBuf,
    _scratch: TempDir,
}

impl Place {
    /// The size for a card, or the one for the small run on the CPU.
    pub fn size<T>(&self, on_card: T, on_cpu: T) -> T {
        if self.device == Device::Cpu { on_cpu } else { on_card }
    }
}

impl Flags {
    /// The card behind `device` if the profile fits it, or with `--cpu` the CPU. If there is no such
    /// card, it says why.
    pub fn place(&self, card: &Selection, device: Device) -> Result<Option<Place>> {
        let found = match self.cpu {
            true => {
                println!("\nSMALL CPU RUN: it shows the API, and nothing of the card's speed.");
                (Device::Cpu, quantkiln::profiles::select(Some("cpu"), Device::Cpu, None)?)
            }
            false => match fitted(card, device) {
                Ok(profile) => (device, profile),
                Err(cause) => {
                    println!("\nNothing was run: {cause}.");
                    println!("For a small run on the CPU, add `-- --cpu`.");
                    return Ok(None);
                }
            },
        };
        let scratch = tempfile::tempdir()?;
        let folder = self.out.clone().unwrap_or_else(|| scratch.path().into());
        Ok(Some(Place { device: found.0, profile: found.1, folder, _scratch: scratch }))
    }

    /// The bars of `--data`, or else the simulator's.
    pub fn bars(&self, simulator: Simulator, progress: &Progress) -> Result<Panel> {
        let bars = match &self.data {
            Some(path) => data::load(path)?.into_panel(),
            None => simulator.generate()?,
        };
        let kind = if bars.is_synthetic() { "SYNTHETIC bars" } else { "bars" };
        progress.note(&format!("{} {kind} of {} assets.", bars.rows(), bars.assets()));
        Ok(bars)
    }
}

fn fitted(card: &Selection, device: Device) -> Result<Selection> {
    let opened = runtime::open(device)?;
    if opened.is_software() {
        return Err(format!("{} only emulates a GPU", opened.name()).into());
    }
    let profile = card.for_device(device, Some(opened.name()))?;
    println!("\nOn {}, with the profile {}.", opened.name(), profile.profile().key());
    Ok(profile)
}
