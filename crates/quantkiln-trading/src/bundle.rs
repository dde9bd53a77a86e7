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
use quantkiln_scores::Scorer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Costs, Error, FUNDING, Market, OHLC, OwnCode, Playbook, Portfolio, Result, Rules, Style,
    playbook::{ForecastModel, Logic, SavedEncoder},
};

const FORMAT: Format = Format::new("quantkiln-strategy", 3);

/// A [`Playbook`] with the kind of bars that it was made for, its costs and its rules.
///
/// It saves as one versioned file that holds the formulas in order, the bar interval, any forecast
/// model, scorers, tick encoder and policy with their scalers, and what the policy's actions mean.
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
    /// The time of each one's first bar. Versions 1 and 2 did not say.
    #[serde(default)]
    listed: Vec<Option<i64>>,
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
    /// Versions 1 and 2 had none, and knew no impact or funding.
    scorers: Option<Vec<Part>>,
    encoder: Option<Part>,
}

/// The settings of a logic that has no weights, and is no [`Style`].
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unweighted {
    Portfolio(Portfolio),
    Own(String),
    #[serde(untagged)]
    Style(Style),
}

/// Settings, and for a model its own file in Base64.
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
            Self::Own(own) => Ok((serde_json::json!({ "own": own.name }), Vec::new())),
        }
    }
}

/// Where the code that a bundle names comes from.
#[derive(Clone, Copy)]
pub(crate) enum Code<'a> {
    Given(&'a OwnCode),
    /// The playbook that has just been encoded.
    Of(&'a Playbook),
}

impl Code<'_> {
    fn logic(self, name: &str) -> Result<Logic> {
        match self {
            Self::Given(own) => own.strategy(name).map(Logic::Own),
            Self::Of(playbook) => Ok(playbook.logic.clone()),
        }
    }
}

impl Setting {
    fn keep_the_costs_of_version_2(&mut self) {
        if self.costs.settled(self.rules.terms.cash).minds_size() {
            self.costs = self.costs.with_impact(0.0).with_volume_share(0.0);
        }
        if self.columns.iter().any(|name| name == FUNDING) {
            self.costs = self.costs.with_funding(false);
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
            playbook.columns_added().any(|own| own == name)
                || adjusted && ["raw_close", "adj_close"].contains(&name)
        };
        let is_own = matches!(playbook.logic, Logic::Own(_));
        let shown = (is_own && bars.column("volume").is_some()).then_some("volume");
        let others = market.cost_columns().chain(shown).map(|name| name as &str);
        for name in playbook.columns_read().filter(|name| !is_derived(name)).chain(others) {
            columns.extend(Some(name).filter(|name| !columns.contains(name)));
        }
        playbook.portfolio().iter().try_for_each(|own| own.require_on(bars))?;
        columns.iter().try_for_each(|name| bars.require(name).map(drop))?;
        let labels = |name: &str| Some((name.to_owned(), bars.group(name)?.to_vec()));
        let setting = Setting {
            symbols: bars.symbols().to_vec(),
            listed: (0..bars.assets()).map(|asset| bars.times_of(asset).next()).collect(),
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
            scorers: Some(playbook.scorers.encode()?.into_iter().map(Part::new).collect()),
            encoder: playbook
                .encoder
                .as_ref()
                .map(|own| Part::new((own.settings.clone(), own.weights.clone()))),
        };
        // Read back now, so that what could not be loaded, such as a custom function, is never saved.
        let path = Path::new("the bundle");
        Self::decode(FORMAT.encode(path, &contents)?.into_bytes(), path, Code::Of(playbook))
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
        Self::load_with(path, &OwnCode::default())
    }

    /// The same for one that names a strategy or a model of your own.
    pub fn load_with(path: impl AsRef<Path>, own: &OwnCode) -> Result<Self> {
        let path = RunFolder::find(path, &[BUNDLE], "strategy")?;
        Self::decode(files::read_text(&path)?.into_bytes(), &path, Code::Given(own))
    }

    pub(crate) fn decode(file: Vec<u8>, path: &Path, code: Code<'_>) -> Result<Self> {
        let Contents { mut setting, formulas, last_seen, logic, forecast, scorers, encoder } =
            FORMAT.decode(path, &file)?;
        if scorers.is_none() {
            setting.keep_the_costs_of_version_2();
        }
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
                let malformed = |cause: &dyn ToString| FORMAT.malformed(path, cause.to_string());
                match Unweighted::deserialize(logic.settings).map_err(|cause| malformed(&cause))? {
                    Unweighted::Style(style) => {
                        Playbook::new(style, formulas).map_err(|cause| malformed(&cause))?
                    }
                    Unweighted::Portfolio(own) => {
                        Playbook::of(Logic::Policy(Arc::new(own.clone())), formulas)
                            .with_portfolio(own)
                            .map_err(|cause| malformed(&cause))?
                    }
                    Unweighted::Own(name) => Playbook::of(code.logic(&name)?, formulas),
                }
            }
            weights => Playbook::of(decode_policy(logic.settings, &weights)?, formulas),
        };
        playbook.last_seen = last_seen;
        if let Some(part) = forecast {
            let weights = weights(&part)?;
            playbook.forecast = Some(decode_forecast(part.settings, &weights)?);
        }
        match code {
            Code::Of(known) => playbook.scorers = known.scorers.clone(),
            Code::Given(own) => {
                for part in scorers.unwrap_or_default() {
                    let scorer = Scorer::from_bytes(&weights(&part)?, &own.models)?;
                    playbook.scorers.insert(part.settings.as_str().unwrap_or_default(), &scorer)?;
                }
            }
        }
        if let Some(part) = encoder {
            playbook.encoder =
                Some(Arc::new(SavedEncoder { weights: weights(&part)?, settings: part.settings }));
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

    /// The prices that a live session works out for itself.
    pub(crate) fn derived_prices(&self) -> impl Iterator<Item = &str> {
        let is_read = |name: &&str| self.playbook.columns_read().any(|own| own == *name);
        let prices = ["raw_close", "adj_close"].into_iter().filter(is_read);
        prices.filter(|name| !self.columns().iter().any(|own| own == name))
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
            let bars = (bundle.columns(), bundle.interval(), bundle.is_adjusted());
            Ok((
                bundle.playbook.model_files()?,
                serde_json::json!((&bundle.playbook.formulas, bars)),
            ))
        };
        Ok(mind(self)? == mind(other)?)
    }

    /// The bars, in the bundle's order of symbols if that matters.
    pub(crate) fn accept(&self, bars: &Panel) -> Result<Panel> {
        let bars = &self.grouped(bars.clone())?;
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
        if !matches!(&self.playbook.logic, Logic::Policy(policy) if policy.needs_its_symbols()) {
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
        let layout = Panel::new(Vec::new(), symbols.to_vec())?.with_zone(self.setting.zone.clone());
        let layout = self.grouped(layout)?;
        Ok(self.columns().iter().try_fold(layout, |layout, name| layout.with_column(name, []))?)
    }

    /// A history of its own symbols, with those that it knows to list only after that has ended.
    pub(crate) fn with_later_listings(&self, history: Panel) -> Result<Panel> {
        let (given, end) = (places(history.symbols()), history.times().last().copied());
        let belongs = |(symbol, listed): &(&String, &Option<i64>)| {
            given.contains_key(symbol) || **listed > end
        };
        let symbols = self.symbols().iter().zip(&self.setting.listed).filter(belongs);
        let symbols: Vec<String> = symbols.map(|(symbol, _)| symbol.clone()).collect();
        let sources: Vec<_> = symbols.iter().map(|own| given.get(own).copied()).collect();
        if symbols.len() == history.assets() || sources.iter().flatten().count() < history.assets()
        {
            return Ok(history);
        }
        let mut wider =
            Panel::new(history.times().to_vec(), symbols)?.with_zone(history.zone().cloned());
        for name in history.column_names() {
            let rows = history.require(name)?.chunks(history.assets());
            let cells =
                rows.flat_map(|row| sources.iter().map(|own| own.map_or(f64::NAN, |own| row[own])));
            wider = wider.with_column(name, cells.collect::<Vec<_>>())?;
        }
        Ok(wider)
    }

    /// The bars with each of its groupings that they lack.
    fn grouped(&self, mut bars: Panel) -> Result<Panel> {
        let places = places(self.symbols());
        for (name, labels) in &self.setting.groups {
            if bars.group(name).is_none() {
                let label = |symbol| labels.get(*places.get(symbol)?)?.clone();
                let labels = bars.symbols().iter().map(label).collect();
                bars = bars.with_group(name, labels)?;
            }
        }
        Ok(bars)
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
