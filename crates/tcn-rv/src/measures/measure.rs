//! Choosing the measures that the data allows.

use quantkiln_data::{Interval, LoadOptions, Panel, Session, TickStore};
use rayon::prelude::*;

use super::{
    Cleaned, Measured, Measuring, Path, RangeEstimator, Removed,
    range::LastClose,
    session_guess,
    table::{Day, Table},
    yang_zhang,
};
use crate::Result;

const YANG_ZHANG_BARS: usize = 21;

impl Measuring {
    /// Reads and measures a file or a folder, whether it holds ticks, bars or measures.
    pub fn of_files(
        &self,
        path: impl AsRef<std::path::Path>,
        options: &LoadOptions,
    ) -> Result<Measured> {
        let mut options = options.clone();
        let holds_ticks = options.holds_ticks(&path)?;
        if let (true, Some(session)) = (holds_ticks, &self.session) {
            // Only the reader can give a session that runs past midnight the right date.
            let session: Session = session.parse()?;
            if session.crosses_midnight() {
                options = options.with_session(session);
            }
        }
        let (account, mut measured) = if holds_ticks && self.resampling.is_none() && !self.each_bar
        {
            let store = options.scan_ticks(path)?;
            (store.account().to_string(), self.of_ticks(&store)?)
        } else {
            let loaded = options.load(path)?;
            (loaded.account().to_string(), self.of_bars(loaded.panel())?)
        };
        measured.notes.splice(..0, account.lines().map(str::to_owned));
        Ok(measured)
    }

    /// Cleans and measures ticks, a day at a time.
    pub fn of_ticks(&self, store: &TickStore) -> Result<Measured> {
        let (session, guess) = session_guess::for_ticks(self.session.as_deref(), store)?;
        let (mut table, mut removed) = (Table::default(), Removed::default());
        for day in store.stream(store.dates(), 1) {
            let day = day?;
            let hours = session.hours_on(day.date(), day.zone());
            let measured: Vec<_> = (day.instruments().par_iter())
                .map(|ticks| {
                    let cleaned = Cleaned::new(ticks, hours.clone(), self.remove_outliers);
                    (
                        cleaned.removed,
                        cleaned
                            .path()
                            .map(|path| Day::new(&path, self.sampling.map(Interval::nanos))),
                    )
                })
                .collect();
            for (ticks, (own, measures)) in day.instruments().iter().zip(measured) {
                removed += own;
                measures
                    .into_iter()
                    .for_each(|measures| table.insert(ticks.symbol(), day.date(), measures));
            }
        }
        let notes = guess.into_iter().chain([removed.to_string()]).collect();
        Ok(Measured { removed, ..self.finish(table, &session, notes)? })
    }

    /// Measures bars of any length. Prices are adjusted first if there is an adjusted close.
    pub fn of_bars(&self, bars: &Panel) -> Result<Measured> {
        let mut measured = Measured {
            panel: bars.clone(),
            notes: Vec::new(),
            removed: Removed::default(),
            measuring: self.clone(),
        };
        if bars.column("rv").is_some() || bars.column("close").is_none() {
            let unchanged = self.resampling.is_none() && !self.overnight;
            crate::error::require(
                unchanged,
                "this data is used as it is, so it cannot be resampled or given an overnight part",
            )?;
            return Ok(measured);
        }
        let mut bars =
            if bars.column("adj_close").is_some() { bars.adjusted()? } else { bars.clone() };
        let mut session = Session::all_day();
        if !bars.is_daily() {
            let guess;
            (session, guess) = session_guess::for_bars(self.session.as_deref(), &bars)?;
            measured.notes.extend(guess);
            measured.measuring = self.clone().with_session(&session);
            bars = bars.in_session(&session)?;
        }
        if let Some(interval) = self.resampling {
            bars = bars.resample_in(interval, &session)?;
        }
        if bars.is_daily() || self.each_bar {
            measured.panel = self.of_each_bar(&bars, &mut measured.notes)?;
            return Ok(measured);
        }
        let own = bars.interval().map_or(1, Interval::nanos);
        let table =
            days_of_bars(&bars, &session, self.sampling.map(|interval| interval.nanos().max(own)))?;
        let measured = self.finish(table, &session, measured.notes)?;
        Ok(Measured { panel: measured.panel.with_synthetic(bars.is_synthetic()), ..measured })
    }

    fn finish(&self, table: Table, session: &Session, mut notes: Vec<String>) -> Result<Measured> {
        if let [first, others @ ..] = &table.short_last_days()[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" and {} more", others.len())
            };
            notes.push(format!("The last day of {first}{more} is short. If it is unfinished, its variance is too low."));
        }
        let measuring = self.clone().with_session(session);
        Ok(Measured {
            panel: table.into_panel(self.overnight)?,
            notes,
            removed: Removed::default(),
            measuring,
        })
    }

    fn of_each_bar(&self, bars: &Panel, notes: &mut Vec<String>) -> Result<Panel> {
        let mut panel = if ["open", "high", "low"].iter().all(|name| bars.column(name).is_some()) {
            let mut panel = self.estimator.measure(bars, self.overnight)?;
            for (name, estimator) in [
                ("parkinson", RangeEstimator::Parkinson),
                ("garman_klass", RangeEstimator::GarmanKlass),
                ("rogers_satchell", RangeEstimator::RogersSatchell),
            ] {
                panel = panel
                    .with_column(name, estimator.measure(bars, self.overnight)?.require("rv")?)?;
            }
            panel.with_column("yang_zhang", yang_zhang(bars, YANG_ZHANG_BARS)?)?
        } else {
            notes.push("There is no open, high and low, so `rv` is the squared return, which is much noisier.".into());
            squared_returns(bars)?
        };
        for name in bars.column_names() {
            if panel.column(name).is_none() {
                panel = panel.with_column(name, bars.require(name)?)?;
            }
        }
        Ok(panel)
    }
}

fn squared_returns(bars: &Panel) -> Result<Panel> {
    let mut last = vec![LastClose::default(); bars.assets()];
    let of_cell = |(cell, &close): (usize, &f64)| match close.is_finite() && close > 0.0 {
        true => (close / last[cell % bars.assets()].replace(cell / bars.assets(), close)).ln(),
        false => f64::NAN,
    };
    let returns: Vec<f64> = bars.require("close")?.iter().enumerate().map(of_cell).collect();
    let panel = bars
        .without_columns()
        .with_column("rv", returns.iter().map(|r| r * r).collect::<Vec<_>>())?;
    Ok(panel.with_column("return", returns)?)
}

fn days_of_bars(bars: &Panel, session: &Session, step: Option<i64>) -> Result<Table> {
    let (closes, opens, dates) =
        (bars.require("close")?, bars.column("open"), bars.trading_dates(session));
    let usable = |price: &f64| price.is_finite() && *price > 0.0;
    let (mut table, mut next) = (Table::default(), 0);
    for day in dates.chunk_by(|a, b| a == b) {
        let rows = next..next + day.len();
        next = rows.end;
        let Some(date) = day[0] else { continue };
        for (asset, symbol) in bars.symbols().iter().enumerate() {
            let cells = rows.clone().map(|row| row * bars.assets() + asset);
            let cells: Vec<usize> = cells.filter(|&cell| usable(&closes[cell])).collect();
            let [first, _, ..] = cells[..] else { continue };
            let path = Path {
                anchor: session.hours_on(date, bars.zone()).start,
                open: opens.map(|opens| opens[first]).filter(usable).unwrap_or(closes[first]).ln(),
                times: cells.iter().map(|cell| bars.times()[cell / bars.assets()]).collect(),
                prices: cells.iter().map(|&cell| closes[cell].ln()).collect(),
            };
            table.insert(symbol, date, Day::new(&path, step));
        }
    }
    Ok(table)
}
