use std::path::PathBuf;

use quantkiln_cli::{CommonFlags, Result};
use quantkiln_core::Progress;
use tcn_rv::SavedModel;

use super::data::DataFlags;

#[derive(clap::Args)]
pub struct Flags {
    /// A run's folder with a volatility model
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(flags: Flags, progress: &Progress) -> Result {
    let hardware = flags.common.hardware();
    hardware.check()?;
    let latest = match SavedModel::load(&flags.model)? {
        SavedModel::Ticks(model) => model.latest(
            &flags.data.ticks(Some(model.encoding().session()?), progress)?,
            &hardware,
            progress,
        )?,
        SavedModel::Series(model, measuring) => {
            model.latest(flags.data.measure(measuring, progress)?.panel(), &hardware, progress)?
        }
    };
    flags.common.print(&latest)
}
