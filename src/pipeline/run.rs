//! The stages, in order.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    time::Instant,
};

use factor_engine::Engine;
use gpu_profiles::Selection;
use ppo_core::{Policy, PpoConfig};
use quantkiln_core::{Device, Progress};
use quantkiln_data::{Panel, TimeSplit};
use quantkiln_runtime::{
    Opened,
    internal::{Effort, open_for},
};
use quantkiln_trading::{
    Bundle, Comparison, Market,
    agents::{Agent, Forecast, ppo_config},
    backtest,
};
use tcn_rv::{Evaluation, Forecaster, RangeEstimator, SeriesConfig, Target};

use super::{Outcome, Pipeline, outcome::Stage, prices};
use crate::{Error, Result};

const VALIDATION_SHARE: f64 = 0.2;
const TEST_SHARE: f64 = 0.2;
const HORIZON: usize = 21;
const ESTIMATOR: RangeEstimator = RangeEstimator::GarmanKlass;
const ENVIRONMENTS: usize = 64;
/// More passes over the same bars would only teach the agent their noise.
const STEPS_A_BAR: u64 = 8;
const MOST_STEPS: u64 = 500_000;

impl Pipeline {
    /// Runs every stage.
    pub fn run(&self) -> Result<Outcome> {
        let mut clock = Clock { since: Instant::now(), stages: Vec::new() };
        // A device that is named, and the profile, are checked first. `auto` waits to see each job.
        let opened = open_for(self.device, Effort::default())?;
        self.select(&opened, &Progress::default())?;
        clock.lap("Open the backend", opened.device());

        let (bars, data_notes) = prices::prepare(&self.source, self.interval, self.seed)?;
        data_notes.iter().for_each(|note| self.progress.note(note));
        let market = Market::new(&bars, self.costs)?;
        let split = TimeSplit::by_fraction(bars.rows(), VALIDATION_SHARE, TEST_SHARE, HORIZON)?;
        if let Some(folder) = &self.output {
            // Now, so that a bad path does not cost a whole run.
            std::fs::create_dir_all(folder)
                .map_err(|cause| Error::Output { path: folder.clone(), cause })?;
        }
        clock.lap("Load the data", Device::Cpu);

        self.stop_if_asked(&bars, None, None)?;

        let measures = ESTIMATOR.measure(&bars, true)?;
        let config = self.volatility_config(&bars, &split)?;
        let mut opened = config.open(split.train().len() * bars.assets(), self.device)?;
        let mut profile = self.select(&opened, &self.progress)?;
        let config = config.with_profile(&profile);
        let volatility =
            tcn_rv::train(&measures, &split, &config, opened.device(), &self.progress)?;
        let forecaster = volatility.model();
        self.stop_if_asked(&bars, Some(forecaster), None)?;
        let forecasts = forecaster.predict(&measures, volatility.device())?;
        let evaluation = Evaluation::new(&measures, &forecasts, split.test())?;
        clock.lap("Train and score the TCN", volatility.device());

        let forecast = Forecast::new(forecaster, ESTIMATOR, true)?;
        let trader = Agent::standard(&bars)?.with_forecast(&forecast)?;
        let factors = trader.features(&bars, &Engine::new(self.device)?.with_profile(&profile))?;
        self.progress.note(&format!("{} factors: {}", trader.factors().len(), factors.placement()));
        clock.lap("Compute the factors", factors.device());

        let (features, test) = (factors.to_panel(), split.test());
        let agent_rows = trader.factors().warm_up()..test.start;
        let mut envs = trader.env(&market, &features, agent_rows.clone())?.batched(ENVIRONMENTS)?;
        let config = self.policy_config(&agent_rows, bars.assets()).with_profile(&profile);
        let own = config.open(&envs, self.device)?;
        let agent_device = own.device();
        if opened.device() == Device::Cpu && agent_device != Device::Cpu {
            (profile, opened) = (self.select(&own, &self.progress)?, own);
        }
        let agent = ppo_core::train(&mut envs, &config, agent_device, &self.progress)?;
        self.stop_if_asked(&bars, Some(forecaster), Some(agent.policy()))?;
        clock.lap("Train the policy", agent.device());

        let playbook = trader.playbook(agent.policy(), &market.before(test.start)?)?;
        let run = backtest(&market, test.clone(), &mut playbook.strategy())?;
        let comparison = Comparison::new(&market, test, vec![run], self.seed)?;
        let bundle = Bundle::new(&playbook, &market)?;
        clock.lap("Backtest", Device::Cpu);

        let outcome = Outcome {
            opened,
            profile,
            seed: self.seed,
            market,
            data_notes,
            split,
            agent_rows,
            bundle,
            factor_placement: factors.placement().to_owned(),
            features,
            volatility,
            forecasts,
            evaluation,
            agent,
            comparison,
            stages: clock.stages,
            report_path: self.output.as_ref().map(|folder| folder.join("report.html")),
        };
        if let (Some(folder), Some(report_path)) = (&self.output, outcome.report_path()) {
            save_models(folder, &bars, outcome.forecaster(), Some(outcome.policy()))?;
            outcome.bundle.save(folder)?;
            outcome.report().save(report_path)?;
        }
        Ok(outcome)
    }

    fn select(&self, opened: &Opened, progress: &Progress) -> Result<Selection> {
        let profile = opened.select_profile(self.profile.as_deref(), progress)?;
        Ok(self.memory_gb.into_iter().fold(profile, Selection::with_memory_gb))
    }

    fn volatility_config(&self, bars: &Panel, split: &TimeSplit) -> Result<SeriesConfig> {
        let year = Target::year_of(&bars.slice_rows(0..split.test().start)?);
        let target = Target::new(HORIZON, year)?.with_own_years(true);
        let config = SeriesConfig::default().with_target(target).with_seed(self.seed);
        Ok(match self.epochs {
            Some(epochs) => config.with_epochs(epochs),
            None => config,
        })
    }

    fn policy_config(&self, rows: &Range<usize>, assets: usize) -> PpoConfig {
        let steps =
            self.steps.unwrap_or(MOST_STEPS.min(STEPS_A_BAR * (rows.len() * assets) as u64));
        ppo_config().with_total_steps(steps).with_seed(self.seed)
    }

    fn stop_if_asked(
        &self,
        bars: &Panel,
        forecaster: Option<&Forecaster>,
        policy: Option<&Policy>,
    ) -> Result<()> {
        if !self.progress.stop_requested() {
            return Ok(());
        }
        let mut saved_in: Option<PathBuf> = None;
        if let (Some(output), Some(forecaster)) = (&self.output, forecaster) {
            save_models(saved_in.insert(output.join("stopped")), bars, forecaster, policy)?;
        }
        Err(Error::Stopped { saved_in })
    }
}

fn save_models(
    folder: &Path,
    bars: &Panel,
    forecaster: &Forecaster,
    policy: Option<&Policy>,
) -> Result<()> {
    let label = if bars.is_synthetic() { "synthetic-" } else { "" };
    forecaster.save(folder.join(format!("{label}forecaster.safetensors")))?;
    if let Some(policy) = policy {
        policy.save(folder.join(format!("{label}policy.safetensors")))?;
    }
    Ok(())
}

struct Clock {
    since: Instant,
    stages: Vec<Stage>,
}

impl Clock {
    fn lap(&mut self, name: &'static str, backend: Device) {
        let started = std::mem::replace(&mut self.since, Instant::now());
        self.stages.push(Stage { name, backend, seconds: started.elapsed().as_secs_f64() });
    }
}
