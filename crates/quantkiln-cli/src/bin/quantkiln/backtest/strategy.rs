//! The flags that say what to trade.

use std::path::PathBuf;

use factor_engine::FactorSet;
use quantkiln_cli::Result;
use quantkiln_core::{Maybe, Progress, RunFolder, run_folder::names};
use quantkiln_data::Panel;
use quantkiln_trading::{Bundle, Parameter, Playbook, Rebalance, Style, agents::Forecast};

use crate::flags::pairs;

const USUAL_VOLATILITY_TARGET: f64 = 0.1;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("formula").args(["signal", "weights", "strategy"]))]
#[command(group = clap::ArgGroup::new("what").args(["signal", "weights", "strategy", "model"]).required(true).multiple(true))]
pub struct StrategyFlags {
    /// Fully invested in each asset while this is true or positive, and short while it is negative
    #[arg(long, value_name = "FORMULA", allow_hyphen_values = true)]
    signal: Option<String>,
    /// Each asset's share of one account
    #[arg(long, value_name = "FORMULA", allow_hyphen_values = true)]
    weights: Option<String>,
    /// A built-in strategy: seller_exhaustion
    #[arg(long, value_name = "NAME")]
    strategy: Option<String>,
    /// A run's folder: its strategy, or its volatility model to size another strategy by
    #[arg(long, value_name = "DIR")]
    pub model: Option<PathBuf>,
    /// Give a name to a number or a formula, or change a setting, as in stop_atr=1 (repeats)
    #[arg(long, value_name = "NAME=FORMULA")]
    define: Vec<String>,
    /// Bars between trades back to the weights [default: 1]
    #[arg(long, value_name = "BARS", conflicts_with_all = ["signal", "strategy", "drift"], requires = "weights")]
    rebalance: Option<usize>,
    /// Trade back to the weights only when one is this far from its target
    #[arg(long, value_name = "FRACTION", conflicts_with_all = ["signal", "strategy"], requires = "weights")]
    drift: Option<f64>,
    /// Size positions to this yearly volatility, as in 0.1, by that of --model or by one trained on the bars before --from [default: the first half]
    #[arg(long, value_name = "FRACTION", value_parser = quantkiln_cli::positive)]
    vol_target: Option<f64>,
}

/// What `--model` gives.
#[derive(Default)]
pub struct Model {
    pub bundle: Option<Bundle>,
    forecast: Option<Forecast>,
}

impl StrategyFlags {
    pub fn model(&self) -> Result<Model> {
        let Some(path) = &self.model else { return Ok(Model::default()) };
        let (folder, has_formula) = (
            RunFolder::new(path),
            self.signal.is_some() || self.weights.is_some() || self.strategy.is_some(),
        );
        let only_forecasts = folder.file(names::BUNDLE).is_none()
            && [names::SERIES_MODEL, names::FORECASTER, names::TICK_MODEL]
                .iter()
                .any(|name| folder.file(name).is_some());
        Ok(match has_formula || only_forecasts {
            true => Model { bundle: None, forecast: Some(Forecast::load(path)?) },
            false => Model { bundle: Some(Bundle::load(path)?), forecast: None },
        })
    }

    pub fn playbook(
        &self,
        bars: &Panel,
        model: &Model,
        parameters: &[Parameter],
    ) -> Result<Playbook> {
        let settings = pairs(&self.define, "--define takes NAME=FORMULA")?;
        let changed = |playbook| {
            settings.iter().try_fold(playbook, |own: Playbook, (name, formula)| {
                own.with_setting(name, formula)
            })
        };
        let rebalance =
            self.drift.map_or(Rebalance::Every(self.rebalance.unwrap_or(1)), Rebalance::Drift);
        let playbook = match (&model.bundle, &self.strategy, &self.weights) {
            (Some(bundle), ..) => changed(bundle.playbook().clone()),
            (_, Some(name), _) => {
                changed(Playbook::named_in(name, FactorSet::for_bars(bars.interval())?)?)
            }
            (.., Some(formula)) => {
                Playbook::for_bars(Style::Weights(rebalance), formula, &settings, parameters, bars)
            }
            _ => Playbook::for_bars(
                Style::Signal,
                self.signal.as_deref().unwrap_or("1"),
                &settings,
                parameters,
                bars,
            ),
        };
        Ok(playbook?.maybe(&model.forecast, Playbook::with_forecast))
    }

    /// A volatility model that no formula names is there to size the positions.
    pub fn volatility_target(&self, model: &Model, progress: &Progress) -> Option<f64> {
        let formulas = self.signal.iter().chain(&self.weights).chain(&self.define);
        let sizes = model.forecast.is_some()
            && !{ formulas }.any(|text| text.to_lowercase().contains("forecast"));
        self.vol_target.or_else(|| {
            sizes.then(|| progress.note("The model sizes each position to a yearly volatility of 10%; --vol-target changes that."))?;
            Some(USUAL_VOLATILITY_TARGET)
        })
    }
}
