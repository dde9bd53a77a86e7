use quantkiln::{
    Progress,
    data::{Panel, TimeSplit, format_time},
    runtime::Tuner,
    volatility::{self, Quantity, SeriesConfig, Target},
};

use super::{Flags, stopped, with_training_flags};
use crate::{MEASURING, SERIES_MODEL, common::Result, data::JoinFlags};

const VARIANCES: [&str; 12] = [
    "rv",
    "rv_subsampled",
    "bipower",
    "medrv",
    "rs_up",
    "rs_down",
    "kernel",
    "overnight",
    "parkinson",
    "garman_klass",
    "rogers_satchell",
    "yang_zhang",
];

#[derive(clap::Args)]
pub struct SeriesFlags {
    /// Use the series model although the data is ticks
    #[arg(long)]
    series: bool,
    /// The column to forecast [default: rv]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// Another column as an input (repeats)
    #[arg(long, value_name = "COLUMN")]
    input: Vec<String>,
    #[command(flatten)]
    join: JoinFlags,
    /// Train afresh for each of this many parts of the test period [default: 1]
    #[arg(long, value_name = "N")]
    folds: Option<usize>,
}

impl SeriesFlags {
    pub fn is_used(&self) -> bool {
        self.series
            || self.target.is_some()
            || self.folds.is_some()
            || !self.input.is_empty()
            || !self.join.join.is_empty()
    }
}

pub fn run(flags: &Flags, progress: &Progress) -> Result {
    flags.start(progress)?;
    flags.common.check()?;
    let measured = flags.data.measure(flags.measuring.measuring()?, progress)?;
    let (measures, joined) = flags.series.join.apply(measured.panel().clone())?;

    let test_start =
        flags.test_from.map_or(measures.rows() - measures.rows() / 5, |time| measures.row_at(time));
    if test_start == 0 || test_start == measures.rows() {
        let [first, last] = [0, measures.rows() - 1].map(|row| format_time(measures.times()[row]));
        return Err(format!(
            "the test period must start within the data, which runs from {first} to {last}"
        )
        .into());
    }
    let mut target = flags.target(Target::year_of(&measures.slice_rows(0..test_start)?))?;
    if let Some(column) = &flags.series.target {
        target = target.with_column(column, quantity_of(column, &measures)?);
    }
    let split = match flags.no_validation {
        true => TimeSplit::without_validation(measures.rows(), test_start, target.horizon())?,
        false => TimeSplit::at(
            measures.rows(),
            test_start - test_start / 5,
            test_start,
            target.horizon(),
        )?,
    };

    let inputs = flags.series.input.iter().map(String::as_str).chain(joined);
    let config = inputs.fold(SeriesConfig::default().with_target(target), SeriesConfig::with_input);
    let config = flags.channels.into_iter().fold(config, SeriesConfig::with_channels);
    let config = flags.blocks.into_iter().fold(config, SeriesConfig::with_blocks);
    let config = with_training_flags!(
        flags.batch.into_iter().fold(config, SeriesConfig::with_batch_size),
        flags
    );
    let samples = split.train().len() * measures.assets();
    let opened = config.open(samples, flags.common.backend)?;
    let (mut config, device) =
        (config.with_profile(&flags.common.select(&opened, progress)?), opened.device());
    if flags.tune {
        let tuned = config.tune(samples, &Tuner::default(), device, progress)?;
        progress.note(&tuned.to_string());
        config = config.with_batch_size(tuned.batch());
    }

    let folds = flags.series.folds.unwrap_or(1);
    let (trained, evaluation) =
        match volatility::walk_forward(&measures, &split, folds, &config, device, progress) {
            Err(volatility::Error::Stopped) => return Err(stopped()),
            result => result?,
        };
    measured.measuring().save(flags.out.join(MEASURING))?;
    trained.model().save(flags.out.join(SERIES_MODEL))?;
    flags.keep_only(&[MEASURING, SERIES_MODEL])?;
    flags.finish(&trained, Some(&evaluation))
}

fn quantity_of(column: &str, measures: &Panel) -> Result<Quantity> {
    Ok(match measures.require(column)?.iter().any(|&value| value <= 0.0) {
        _ if VARIANCES.contains(&column.to_lowercase().as_str()) => Quantity::Variance,
        true => Quantity::Signed,
        false => Quantity::Positive,
    })
}
