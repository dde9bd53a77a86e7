//! The flags that say what to read, and how to measure it.

use std::path::{Path, PathBuf};

use quantkiln::{
    Progress,
    data::{Interval, LoadOptions, Panel, Session, TickStore},
    volatility::{self, Measured, Measuring},
};

use crate::common::Result;

#[derive(clap::Args)]
pub struct DataFlags {
    /// A file or a folder of ticks, bars or daily measures
    #[arg(long, value_name = "PATH")]
    pub data: PathBuf,
    /// Make bars of this length first, as in 15m
    #[arg(long, value_name = "INTERVAL")]
    pub resample: Option<Interval>,
    /// Override a guess of the reader, as in zone=America/New_York (repeats)
    #[arg(long, value_name = "SETTING")]
    read: Vec<String>,
    /// Skip damaged files, with a report
    #[arg(long)]
    skip_damaged: bool,
}

#[derive(clap::Args)]
pub struct MeasuringFlags {
    /// Trading hours, as in 09:30-16:00 or 24h [default: US hours if the data shows them, else 24h]
    #[arg(long, value_name = "HOURS")]
    pub session: Option<Session>,
    /// Time between sampled prices, or `tick` [default: 5m]
    #[arg(long, value_name = "INTERVAL")]
    pub sampling: Option<String>,
    /// Add the move from the previous close to the open
    #[arg(long)]
    pub overnight: bool,
    /// Keep ticks that are far from their neighbours
    #[arg(long)]
    pub keep_outliers: bool,
    /// Work on the intraday bars themselves, not on days
    #[arg(long)]
    pub per_bar: bool,
}

#[derive(clap::Args)]
pub struct JoinFlags {
    /// Add a market-wide series as an input, as in vix=vix.csv (repeats)
    #[arg(long, value_name = "NAME=FILE")]
    pub join: Vec<String>,
}

impl MeasuringFlags {
    pub fn measuring(&self) -> Result<Measuring> {
        let mut measuring = Measuring::default()
            .with_overnight(self.overnight)
            .with_outlier_removal(!self.keep_outliers)
            .with_each_bar(self.per_bar);
        if let Some(session) = &self.session {
            measuring = measuring.with_session(session);
        }
        if let Some(sampling) = &self.sampling {
            measuring = measuring
                .with_sampling((sampling != "tick").then(|| sampling.parse()).transpose()?);
        }
        Ok(measuring)
    }
}

impl DataFlags {
    pub fn options(&self) -> Result<LoadOptions> {
        let options = LoadOptions::default().with_skip_damaged(self.skip_damaged);
        Ok(self.read.iter().try_fold(options, |options, setting| options.with_setting(setting))?)
    }

    pub fn measure(&self, measuring: Measuring, progress: &Progress) -> Result<Measured> {
        let measuring = self.resample.into_iter().fold(measuring, Measuring::with_resampling);
        let measured = measuring.of_files(&self.data, &self.options()?)?;
        measured.notes().iter().for_each(|note| progress.note(note));
        Ok(measured)
    }

    pub fn ticks(&self, session: Option<&Session>, progress: &Progress) -> Result<TickStore> {
        if self.resample.is_some() {
            return Err("the tick model reads raw ticks, so --resample does not go with it".into());
        }
        // A session that runs past midnight decides which date a tick belongs to.
        let overnight = session.filter(|session| session.crosses_midnight());
        let store = overnight
            .cloned()
            .into_iter()
            .fold(self.options()?, LoadOptions::with_session)
            .scan_ticks(&self.data)?;
        progress.note(&store.account().to_string());
        Ok(store)
    }
}

impl JoinFlags {
    /// The measures with each series added, and the series' names.
    pub fn apply(&self, mut measures: Panel) -> Result<(Panel, Vec<&str>)> {
        let mut names = Vec::new();
        for setting in &self.join {
            let (name, file) = setting.split_once('=').ok_or("give --join as NAME=FILE")?;
            let source = quantkiln::data::load(Path::new(file))?.into_panel();
            let only = source.column_names().next().filter(|_| source.column_names().count() == 1);
            let column = source.column(name).map(|_| name).or(only).unwrap_or("close");
            measures = volatility::join_series(measures, name, &source, column)?;
            names.push(name);
        }
        Ok((measures, names))
    }
}
