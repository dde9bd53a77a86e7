//! The flags that every command takes.

use std::{
    fmt::Display,
    io::{self, Write},
};

use factor_engine::Engine;
use gpu_profiles::Selection;
use quantkiln_core::{Device, Maybe, Progress};
use quantkiln_runtime::{Hardware, Opened};

use crate::Result;

#[derive(clap::Args, Debug)]
pub struct CommonFlags {
    /// auto, cpu, cuda, rocm or wgpu; add a card number as in cuda:1
    #[arg(long, default_value = "auto")]
    pub backend: Device,
    /// GPU profile, such as rtx_4090 [default: GPU_PROFILE, else the card in use, else cpu]
    #[arg(long, value_name = "KEY")]
    pub profile: Option<String>,
    /// The most memory to plan for on the device [default: most of what is free]
    #[arg(long, value_name = "GB", value_parser = positive)]
    pub memory_gb: Option<f64>,
    /// Seed of everything random
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Print one JSON object on standard output
    #[arg(long)]
    pub json: bool,
}

impl CommonFlags {
    /// Prints a result as JSON or as text, whichever was asked for.
    pub fn print(&self, result: &(impl serde::Serialize + Display)) -> Result {
        self.print_either(result, result)
    }

    pub fn print_either(&self, json: &impl serde::Serialize, text: impl Display) -> Result {
        let text = if self.json { serde_json::to_string_pretty(json)? } else { text.to_string() };
        Ok(writeln!(io::stdout(), "{text}")?)
    }

    pub fn hardware(&self) -> Hardware {
        let hardware = Hardware::default().with_device(self.backend);
        hardware
            .maybe(&self.profile, Hardware::with_profile)
            .maybe(self.memory_gb, Hardware::with_memory_gb)
    }

    /// Opens the backend and picks the profile, and says which and why.
    pub fn open(&self, progress: &Progress) -> Result<(Opened, Selection)> {
        let opened = quantkiln_runtime::open(self.backend)?;
        let profile = self.hardware().select(&opened, progress)?;
        Ok((opened, profile))
    }

    /// A factor engine on the backend, within the profile's memory and the cap.
    pub fn engine(&self) -> Result<Engine> {
        let engine = Engine::new(self.backend)?;
        if self.profile.is_none() && self.memory_gb.is_none() {
            // It then asks for the device's own profile, and only for a job large enough to need it.
            return Ok(engine);
        }
        Ok(engine.with_profile(&self.hardware().check()?))
    }
}

/// Parses a size such as `1260x24`.
pub fn rows_by_assets(text: &str) -> std::result::Result<(usize, usize), &'static str> {
    let parts = text.split_once(['x', 'X']);
    let size = parts.and_then(|(rows, assets)| Some((rows.parse().ok()?, assets.parse().ok()?)));
    size.ok_or("give ROWSxASSETS, such as 1260x24")
}

/// Parses a number above zero.
pub fn positive(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|&value: &f64| value > 0.0 && value.is_finite());
    number.ok_or("give a number above zero")
}
