//! A strategy with all that it needs, in one file.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use base64::prelude::*;
use factor_engine::FactorSet;
use quantkiln_core::{
    RunFolder,
    files::{self, Format},
    run_folder::names::{BUNDLE, SYNTHETIC},
};
use quantkiln_data::{Interval, Panel, Zone};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Accounts, Costs, Error, FORECAST, Market, OHLC, Playbook, Result, Rules, Style,
    playbook::{ForecastModel, Logic},
};

const FORMAT: Format = Format::new("quantkiln-strategy", 2);

/// A [`Playbook`] with the kind of bars that it was made for, its costs and its rules.
///
/// It saves as one versioned file that holds the formulas in order, the bar interval, any forecast
/// model and policy with their scalers, and what the policy's actions mean.
#[derive(Clone, Debug)]
pub struct Bundle {
    playbook: Playbook,
    setting: Setting,
    /// The file as it was made or read, so that its checksum outlasts a release.
    file: Arc<[u8]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Setting {
    symbols: Vec<String>,
    groups: BTreeMap<String, Vec<Option<String>>>,
    columns: Vec<String>,
    interval: Option<Interval>,
    zone: Option<Zone>,
    synthetic: bool,
    /// Whether its prices were adjusted, so that a feed's adjusted close counts. Version 1 did not say.
    #[serde(default)]
    adjusted: Option<bool>,
    costs: Costs,
    rules: Rules,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    #[serde(flatten)]
    setting: Setting,
    formulas: FactorSet,
    last_seen: Option<i64>,
    logic: Part,
    forecast: Option<Part>,
}

/// Settings, and for a model its safetensors file in Base64.
#[derive(Serialize, Deserialize)]
struct Part {
    settings: Value,
    weights: String,
}

impl Part {
    fn new((settings, weights): (Value, Vec<u8>)) -> Self {
        Self { settings, weights: BASE64_STANDARD.encode(weights) }
    }
}

impl Logic {
    pub(crate) fn encode(&self) -> Result<(Value, Vec<u8>)> {
        match self {
            Self::Formulas(style) => Ok((serde_json::json!(style), Vec::new())),
            Self::Policy(policy) => policy.encode(),
        }
    }
}

impl Bundle {
    /// Bundles a playbook with the market that it was made on.
    pub fn new(playbook: &Playbook, market: &Market) -> Result<Self> {
        let (bars, has_forecast) = (market.bars(), playbook.forecast.is_some());
        let mut columns: Vec<&str> =
            OHLC.into_iter().filter(|name| has_forecast || bars.column(name).is_some()).collect();
        let adjusted = bars.column("raw_close").is_some();
        let is_derived = |name: &str| {
            has_forecast && name == FORECAST
                || adjusted && ["raw_close", "adj_close"].contains(&name)
        };
        for name in playbook.formulas.columns().filter(|name| !is_derived(name)) {
            columns.extend(
                Some(name).filter(|name| !OHLC.contains(name) || bars.column(name).is_none()),
            );
        }
        columns.iter().try_for_each(|name| bars.require(name).map(drop))?;
        let labels = |name: &str| Some((name.to_owned(), bars.group(name)?.to_vec()));
        let setting = Setting {
            symbols: bars.symbols().to_vec(),
            groups: bars.group_names().filter_map(labels).collect(),
            columns: columns.into_iter().map(String::from).collect(),
            interval: bars.interval(),
            zone: bars.zone().cloned(),
            synthetic: bars.is_synthetic(),
            adjusted: Some(adjusted),
            costs: market.costs(),
            rules: market.rules().clone(),
        };
        let contents = Contents {
            setting,
            formulas: playbook.formulas.clone(),
            last_seen: playbook.last_seen,
            logic: Part::new(playbook.logic.encode()?),
            forecast: playbook
                .forecast
                .as_ref()
                .map(|model| model.encode())
                .transpose()?
                .map(Part::new),
        };
        // Read back now, so that what could not be loaded, such as a custom function, is never saved.
        let path = Path::new("the bundle");
        Self::decode(FORMAT.encode(path, &contents)?.into_bytes(), path)
    }

    /// Writes `strategy.json` in a folder, whole or not at all.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        Ok(files::write_atomic(folder.as_ref().join(BUNDLE), &self.file)?)
    }

    /// As [`save`](Self::save), with any policy and forecast also in files of their own.
    pub fn save_with_models(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, label) = (folder.as_ref(), if self.is_synthetic() { SYNTHETIC } else { "" });
        if let Logic::Policy(policy) = &self.playbook.logic {
            policy.save(folder, label)?;
        }
        self.playbook.forecast.iter().try_for_each(|forecast| forecast.save(folder, label))?;
        self.save(folder)
    }

    /// Reads what [`save`](Self::save) wrote, from its folder or from the file itself.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = RunFolder::find(path, &[BUNDLE], "strategy")?;
        Self::decode(files::read_text(&path)?.into_bytes(), &path)
    }

    pub(crate) fn decode(file: Vec<u8>, path: &Path) -> Result<Self> {
        let Contents { mut setting, formulas, last_seen, logic, forecast } =
            FORMAT.decode(path, &file)?;
        // Version 1 took hours with no zone as UTC's.
        if let Some(hours) =
            setting.rules.session().filter(|own| own.lacks_zone(setting.zone.as_ref()))
        {
            setting.rules = setting.rules.clone().with_flattening(hours.clone().or_in(Zone::utc()));
        }
        let weights = |part: &Part| {
            BASE64_STANDARD.decode(&part.weights).map_err(|cause| FORMAT.malformed(path, cause))
        };
        let mut playbook = match weights(&logic)? {
            none if none.is_empty() => {
                let style = Style::deserialize(logic.settings)
                    .map_err(|cause| FORMAT.malformed(path, cause))?;
                Playbook::new(style, formulas).map_err(|cause| FORMAT.malformed(path, cause))?
            }
            weights => Playbook::of(decode_policy(logic.settings, &weights)?, formulas),
        };
        playbook.last_seen = last_seen;
        if let Some(part) = forecast {
            let weights = weights(&part)?;
            playbook.forecast = Some(decode_forecast(part.settings, &weights)?);
        }
        setting.rules.validate(setting.costs).map_err(|cause| FORMAT.malformed(path, cause))?;
        let whole =
            ["open", "close"].iter().all(|name| setting.columns.iter().any(|known| known == name));
        if !whole || setting.symbols.is_empty() || playbook.formulas.is_empty() {
            return Err(FORMAT.malformed(path, "it lacks its symbols, prices or formulas").into());
        }
        Ok(Self { playbook, setting, file: file.into() })
    }

    /// The strategy.
    pub fn playbook(&self) -> &Playbook {
        &self.playbook
    }

    /// The symbols that it was made on.
    pub fn symbols(&self) -> &[String] {
        &self.setting.symbols
    }

    /// The columns that its bars must have.
    pub fn columns(&self) -> &[String] {
        &self.setting.columns
    }

    /// The length of its bars, if they had one.
    pub fn interval(&self) -> Option<Interval> {
        self.setting.interval
    }

    /// The zone of its bars, if their times were UTC.
    pub fn zone(&self) -> Option<&Zone> {
        self.setting.zone.as_ref()
    }

    /// The costs that it was made with.
    pub fn costs(&self) -> Costs {
        self.setting.costs
    }

    /// The rules that it trades by.
    pub fn rules(&self) -> &Rules {
        &self.setting.rules
    }

    /// Whether it was made on synthetic bars.
    pub fn is_synthetic(&self) -> bool {
        self.setting.synthetic
    }

    /// A market on other bars, with the bundle's costs and rules. Bars of another length, or without
    /// a column that it needs, are refused. So are other symbols if the policy holds a portfolio.
    pub fn market(&self, bars: &Panel) -> Result<Market> {
        Market::new(&self.accept(bars)?, self.costs())?.with_rules(self.rules().clone())
    }

    pub(crate) fn is_adjusted(&self) -> bool {
        self.setting.adjusted.unwrap_or(true)
    }

    /// The columns that a live session makes for itself.
    pub(crate) fn derived_columns(&self) -> impl Iterator<Item = &str> {
        let is_read = |name: &&str| self.playbook.formulas.columns().any(|own| own == *name);
        let prices = ["raw_close", "adj_close"].into_iter().filter(is_read);
        let prices = prices.filter(|name| !self.columns().iter().any(|own| own == name));
        prices.chain(self.playbook.forecast.as_ref().map(|_| FORECAST))
    }

    /// Its file.
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.file).into_owned()
    }

    /// Whether it is the same strategy, with the same costs and rules.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.checksum() == other.checksum()
    }

    /// Whether its factors and models compute the same from the same bars.
    pub(crate) fn thinks_like(&self, other: &Self) -> Result<bool> {
        let mind = |bundle: &Self| -> Result<_> {
            let Playbook { logic, formulas, forecast, .. } = &bundle.playbook;
            let forecast = forecast.as_ref().map(|model| model.encode()).transpose()?;
            let bars = (bundle.columns(), bundle.interval(), bundle.is_adjusted());
            Ok((logic.encode()?, serde_json::json!((formulas, bars)), forecast))
        };
        Ok(mind(self)? == mind(other)?)
    }

    /// The bars, in the bundle's order of symbols if that matters.
    pub(crate) fn accept(&self, bars: &Panel) -> Result<Panel> {
        self.columns().iter().try_for_each(|name| bars.require(name).map(drop))?;
        bars.require_one_length()?;
        // Two or three rows may lie on either side of a night, which says nothing of their length.
        let given = bars.interval().filter(|_| bars.rows() > 3);
        if let Some((own, given)) = self.interval().zip(given).filter(|(own, given)| own != given) {
            let remedy = if given.nanos() < own.nanos() {
                format!("; resample them to {own}")
            } else {
                String::new()
            };
            return Err(Error::Invalid(format!(
                "the strategy was made for bars of {own}, and these are of {given}{remedy}"
            )));
        }
        let is_portfolio = matches!(self.playbook.logic, Logic::Policy(_))
            && self.playbook.accounts() == Accounts::Shared;
        if !is_portfolio {
            return Ok(bars.clone());
        }
        let places = places(bars.symbols());
        let place = |symbol: &String| {
            places.get(symbol).copied().ok_or_else(|| {
            Error::Invalid(format!("a portfolio policy needs the symbols that it was trained on, and `{symbol}` is missing"))
        })
        };
        Ok(bars.select_assets(&self.symbols().iter().map(place).collect::<Result<Vec<_>>>()?)?)
    }

    /// No rows, but the columns, the zone, and the groups of those symbols that it knows.
    pub(crate) fn layout(&self, symbols: &[String]) -> Result<Panel> {
        let mut layout =
            Panel::new(Vec::new(), symbols.to_vec())?.with_zone(self.setting.zone.clone());
        let places = places(self.symbols());
        for (name, labels) in &self.setting.groups {
            let label = |symbol| labels.get(*places.get(symbol)?)?.clone();
            layout = layout.with_group(name, symbols.iter().map(label).collect())?;
        }
        Ok(self.columns().iter().try_fold(layout, |layout, name| layout.with_column(name, []))?)
    }

    /// Of the file, whatever an editor has done to its blanks.
    pub(crate) fn checksum(&self) -> u32 {
        let text = self.file.iter().copied();
        crc32fast::hash(&text.filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>())
    }
}

fn places(symbols: &[String]) -> BTreeMap<&String, usize> {
    symbols.iter().zip(0..).collect()
}

#[cfg(feature = "agents")]
fn decode_policy(settings: Value, weights: &[u8]) -> Result<Logic> {
    Ok(Logic::Policy(Arc::new(crate::agents::Trader::decode(settings, weights)?)))
}

#[cfg(feature = "agents")]
fn decode_forecast(settings: Value, weights: &[u8]) -> Result<Arc<dyn ForecastModel>> {
    Ok(Arc::new(crate::agents::Forecast::decode(settings, weights)?))
}

#[cfg(not(feature = "agents"))]
fn decode_policy(_: Value, _: &[u8]) -> Result<Logic> {
    Err(Error::Invalid("the bundle has a policy, which needs the `agents` feature".into()))
}

#[cfg(not(feature = "agents"))]
fn decode_forecast(_: Value, _: &[u8]) -> Result<Arc<dyn ForecastModel>> {
    Err(Error::Invalid("the bundle has a forecast model, which needs the `agents` feature".into()))
}
