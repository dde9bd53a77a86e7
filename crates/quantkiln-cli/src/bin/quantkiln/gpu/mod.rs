mod cost;
mod memory;
mod models;
mod monitor;
mod plan;
mod profiles;
mod tune;

use quantkiln_cli::{CommonFlags, Result};
use quantkiln_core::Progress;

/// The `backend` in the JSON of a command that opens no device.
const NO_DEVICE: &str = "cpu";

/// Show what a card can do, fit jobs to it, and watch it work
#[derive(clap::Subcommand)]
pub enum Command {
    /// Check what is compiled, detected and working, and give the remedy for each problem
    Doctor(CommonFlags),
    /// List the profiles
    List(CommonFlags),
    /// Print a profile's figures, and where each came from
    Show(profiles::ShowFlags),
    /// Fit a workload into a card's memory; the card need not be in this machine
    Plan(plan::Flags),
    /// Time training steps, and pick the batch size
    Tune(tune::Flags),
    /// Sample the cards' utilisation, memory, power and temperature
    Monitor(monitor::Flags),
    /// Estimate the time and cost of a run on each card
    Cost(cost::Flags),
    /// Compare the planned memory with the measured peak of real training steps
    Memory(memory::Flags),
}

pub fn run(command: Command, progress: &Progress) -> Result {
    match command {
        Command::Doctor(flags) => doctor(flags),
        Command::List(flags) => profiles::list(flags),
        Command::Show(flags) => profiles::show(flags),
        Command::Plan(flags) => plan::run(flags, progress),
        Command::Tune(flags) => tune::run(flags, progress),
        Command::Monitor(flags) => monitor::run(flags, progress),
        Command::Cost(flags) => cost::run(flags),
        Command::Memory(flags) => memory::run(flags, progress),
    }
}

fn doctor(flags: CommonFlags) -> Result {
    let found = quantkiln_runtime::doctor(flags.backend, flags.profile.as_deref());
    flags.print(&found)?;
    match found.is_usable() {
        true => Ok(()),
        false => Err("the backend or the profile cannot be used; see the problems".into()),
    }
}
