//! A bundle's file.

use std::{path::Path, sync::Arc};

use base64::prelude::*;
use factor_engine::FactorSet;
use quantkiln_core::files::Format;
use quantkiln_data::Zone;
use quantkiln_scores::Scorer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Bundle, Setting};
use crate::{
    FUNDING, OwnCode, Playbook, Portfolio, Result, Style,
    playbook::{ForecastModel, Logic, SavedEncoder},
};

const FORMAT: Format = Format::new("quantkiln-strategy", 4);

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
    fn keep_the_fills_of_version_3(&mut self) {
        self.costs = self.costs.as_in_version_3(self.rules.terms.cash);
        self.rules = self.rules.clone().with_price_limits(false);
    }

    fn keep_the_costs_of_version_2(&mut self) {
        self.costs = self.costs.with_impact(0.0).with_volume_share(0.0);
        if self.columns.iter().any(|name| name == FUNDING) {
            self.costs = self.costs.with_funding(false);
        }
    }
}

impl Bundle {
    pub(super) fn encode(playbook: &Playbook, setting: Setting) -> Result<Self> {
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

    pub(crate) fn decode(file: Vec<u8>, path: &Path, code: Code<'_>) -> Result<Self> {
        let Contents { mut setting, formulas, last_seen, logic, forecast, scorers, encoder } =
            FORMAT.decode(path, &file)?;
        if scorers.is_none() {
            setting.keep_the_costs_of_version_2();
        }
        if setting.timing.is_none() {
            setting.keep_the_fills_of_version_3();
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
                        Playbook::as_saved(style, formulas).map_err(|cause| malformed(&cause))?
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
        let whole = setting.columns.iter().any(|name| name == "close");
        if !whole || setting.symbols.is_empty() || playbook.formulas.is_empty() {
            return Err(FORMAT.malformed(path, "it lacks its symbols, prices or formulas").into());
        }
        Ok(Self { playbook, setting, file: file.into() })
    }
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
    Err(crate::Error::Invalid("the bundle has a policy, which needs the `agents` feature".into()))
}

#[cfg(not(feature = "agents"))]
fn decode_forecast(_: Value, _: &[u8]) -> Result<Arc<dyn ForecastModel>> {
    Err(crate::Error::Invalid(
        "the bundle has a forecast model, which needs the `agents` feature".into(),
    ))
}
