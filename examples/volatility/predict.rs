use std::{collections::BTreeMap, path::PathBuf};

use quantkiln::{
    Progress,
    runtime::Opened,
    volatility::{Forecaster, Measuring, ticks::TickForecaster},
};
use serde_json::json;

use crate::{
    MEASURING, SERIES_MODEL, TICK_MODEL,
    common::{CommonFlags, Result},
    data::{DataFlags, JoinFlags},
};

#[derive(clap::Args)]
pub struct Flags {
    /// The folder that `train` wrote
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    join: JoinFlags,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(flags: Flags, progress: &Progress) -> Result {
    flags.common.check()?;
    let announced =
        |opened: Opened| flags.common.select(&opened, progress).map(|_| opened.device());
    let device;
    let (forecasts, target, synthetic) = if flags.model.join(TICK_MODEL).exists() {
        let model = TickForecaster::load(flags.model.join(TICK_MODEL))?;
        let store = flags.data.ticks(Some(&model.encoding().session()?), progress)?;
        let last_day = &store.dates()[store.dates().len() - 1..];
        device = announced(model.open(&store, last_day, flags.common.backend)?)?;
        (model.predict(&store, last_day, device, progress)?, model.target().clone(), false)
    } else {
        let model = Forecaster::load(flags.model.join(SERIES_MODEL))?;
        let measured =
            flags.data.measure(Measuring::load(flags.model.join(MEASURING))?, progress)?;
        let (measures, _) = flags.join.apply(measured.into_panel())?;
        device = announced(model.open(&measures, flags.common.backend)?)?;
        let forecasts = model.predict(&measures, device)?;
        let short = measures.assets() - forecasts.latest().len();
        if short > 0 && short < measures.assets() {
            progress
                .warn(&format!("{short} of the assets have under 22 days, and get no forecast"));
        }
        (forecasts, model.target().clone(), model.is_synthetic() || measures.is_synthetic())
    };
    let latest = forecasts.latest();
    if latest.is_empty() {
        return Err("no asset has enough data: the series model needs 22 days, and the tick model a tick in the last day's session".into());
    }
    let lines: Vec<String> = latest.iter().map(ToString::to_string).collect();
    let assets: BTreeMap<_, _> =
        latest.iter().map(|forecast| (&forecast.symbol, forecast)).collect();
    let json = json!({ "backend": device.backend(), "target": target.to_string(), "synthetic": synthetic, "assets": assets });
    let label = if synthetic { "SYNTHETIC data: " } else { "" };
    flags
        .common
        .print_either(&json, format_args!("{label}Forecasts of {target}:\n{}", lines.join("\n")))
}
