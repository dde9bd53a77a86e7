//! The flags that say what to trade.

use std::{path::PathBuf, time::Duration};

use quantkiln::{
    Progress,
    data::Panel,
    factors::FactorSet,
    trading::{self, Bundle, Parameter, Playbook, Rebalance, Style, agents::Forecast},
    volatility::SeriesConfig,
};

use crate::common::{self, CommonFlags, Result};

const FORECAST: &str = "forecast";
const TARGET: &str = "volatility_target";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").args(["signal", "weights", "strategy", "model"]).required(true))]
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
    /// A folder with a strategy's bundle, as `backtest`, `ppo train` and `quickstart` write
    #[arg(long, value_name = "DIR")]
    pub model: Option<PathBuf>,
    /// Give a name to a number or a formula, or change a setting, as in stop_atr=1 (repeats)
    #[arg(long, value_name = "NAME=FORMULA")]
    define: Vec<String>,
    /// Bars between trades back to the weights [default: 1]
    #[arg(long, value_name = "BARS", conflicts_with_all = ["signal", "strategy", "model", "drift"])]
    rebalance: Option<usize>,
    /// Trade back to the weights only when one is this far from its target
    #[arg(long, value_name = "FRACTION", conflicts_with_all = ["signal", "strategy", "model"])]
    drift: Option<f64>,
    /// Size positions to this yearly volatility, as in 0.1, by a model trained on the bars before --from [default: the first half]
    #[arg(long, value_name = "FRACTION", value_parser = common::positive)]
    vol_target: Option<f64>,
}

impl StrategyFlags {
    /// A formula may use the names of the search's `parameters` without defining them.
    pub fn playbook(
        &self,
        bars: &Panel,
        bundle: Option<&Bundle>,
        parameters: &[Parameter],
    ) -> Result<Playbook> {
        let settings = self.define.iter().map(|setting| {
            let (name, formula) = setting.split_once('=').ok_or("--define takes NAME=FORMULA")?;
            Ok((name.trim(), formula))
        });
        let settings = settings.collect::<Result<Vec<_>>>()?;
        let mut set = FactorSet::new();
        if let Some(interval) = bars.interval() {
            set = set.with_interval(Duration::from_nanos(interval.nanos().unsigned_abs()))?;
        }

        let (style, factor, formula) = match (&self.signal, &self.weights) {
            (Some(formula), _) => (Style::Signal, "signal", formula),
            (_, Some(formula)) => (Style::Weights(self.rebalancing()), "weight", formula),
            _ => {
                let playbook = match bundle {
                    Some(bundle) => bundle.playbook().clone(),
                    None => Playbook::named_in(self.strategy.as_deref().unwrap_or_default(), set)?,
                };
                let change =
                    |playbook: Playbook, (name, formula)| playbook.with_setting(name, formula);
                return Ok(settings.into_iter().try_fold(playbook, change)?);
            }
        };
        let is_defined =
            |name: &str| settings.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
        let mut names = Vec::new();
        for parameter in parameters.iter().filter(|parameter| !is_defined(parameter.name())) {
            if bars.column(parameter.name()).is_some() {
                return Err(format!(
                    "`{}` is a column of the data; give the parameter another name",
                    parameter.name()
                )
                .into());
            }
            // The search reports one that is given twice.
            if !names.contains(&parameter.name()) {
                set = set.with_definition(parameter.name(), &parameter.first().to_string())?;
                names.push(parameter.name());
            }
        }
        for (name, formula) in settings {
            set = set.with_definition(name, formula)?;
        }
        Ok(Playbook::new(style, set.with(factor, formula)?.with_stand_ins(bars)?)?)
    }

    fn rebalancing(&self) -> Rebalance {
        self.drift.map_or(Rebalance::Every(self.rebalance.unwrap_or(1)), Rebalance::Drift)
    }

    /// Whether a volatility model must be trained: neither the bars nor a saved model give a forecast.
    pub fn needs_forecast(&self, playbook: &Playbook, bars: &Panel) -> bool {
        let reads_one = playbook.formulas().columns().any(|column| column == FORECAST);
        let has_one = bars.column(FORECAST).is_some() || (self.model.is_some() && reads_one);
        (self.vol_target.is_some() || reads_one) && !has_one
    }

    /// The playbook with any volatility target, and a forecast that has learned from `known` alone.
    pub fn sized(
        &self,
        playbook: &Playbook,
        known: &Panel,
        common: &CommonFlags,
        progress: &Progress,
    ) -> trading::Result<Playbook> {
        let mut sized = playbook.clone();
        if self.needs_forecast(playbook, known) {
            let config = SeriesConfig::default().with_seed(common.seed);
            sized =
                sized.with_forecast(&Forecast::train(known, &config, common.backend, progress)?);
        }
        match self.vol_target {
            Some(target) if sized.formulas().constant(TARGET).is_some() => {
                sized.with_values([(TARGET, target)])
            }
            Some(target) => sized.with_volatility_target(target),
            None => Ok(sized),
        }
    }
}
