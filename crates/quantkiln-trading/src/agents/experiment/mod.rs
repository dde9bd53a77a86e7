//! PPO on a named task or a market, scored on fresh episodes and saved as one run.

mod environment;
mod score;

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

pub use environment::Environment;
use environment::{FORMAT, MarketTask, SavedTask, batch};
use factor_engine::{Engine, Universe};
use ppo_core::{
    BatchEnv, Policy, PpoConfig, Preset, Trained, Trainer,
    runtime::{Hardware, Tuner},
};
use quantkiln_core::{
    Identity, Maybe, Progress, RunFolder,
    run_folder::{Kind, Run, names},
};
use quantkiln_data::{Interval, Join, LoadOptions, Panel, Simulator, When, format_time};
pub use score::Score;

use super::{Actions, Agent, ppo_config, ppo_config_for, too_little_training};
use crate::{Bundle, Comparison, Costs, Error, Market, Playbook, Result, backtest, error::require};

const MARKET_ENVIRONMENTS: usize = 32;
const SCORING_ENVIRONMENTS: usize = 20;
const PERIODIC_EPISODES: usize = 20;

/// Trains a policy or evaluates a saved one, as the `ppo` command does.
#[derive(Clone, Debug)]
pub struct Experiment {
    hardware: Hardware,
    data: Option<(PathBuf, LoadOptions)>,
    resampling: Option<Interval>,
    joins: Vec<Join>,
    universe: Option<Universe>,
    episodes: usize,
    evaluation_steps: Option<u64>,
    tunes: bool,
    seed: u64,
    folder: Option<RunFolder>,
}

impl Experiment {
    /// One on this hardware. A market is synthetic until it is given data.
    pub fn new(hardware: Hardware) -> Self {
        Self {
            hardware,
            data: None,
            resampling: None,
            joins: Vec::new(),
            universe: None,
            episodes: 100,
            evaluation_steps: None,
            tunes: false,
            seed: 0,
            folder: None,
        }
    }

    /// Reads a market's bars from a file or a folder. Training keeps the last fifth for the score.
    pub fn with_data(self, path: impl Into<PathBuf>, options: LoadOptions) -> Self {
        Self { data: Some((path.into(), options)), ..self }
    }

    /// Resamples them first. An evaluation does by default as training did.
    pub fn with_resampling(self, interval: Interval) -> Self {
        Self { resampling: Some(interval), ..self }
    }

    /// Joins a column to them. Funding is paid, dividends and splits adjust the prices, and in training
    /// any other column is one more feature.
    pub fn with_join(mut self, join: Join) -> Self {
        self.joins.push(join);
        self
    }

    /// Limits the market to a universe. An evaluation does by default as training did.
    pub fn with_universe(self, universe: Universe) -> Self {
        Self { universe: Some(universe), ..self }
    }

    /// Sets the episodes of the score (100).
    pub fn with_episodes(self, episodes: usize) -> Self {
        Self { episodes, ..self }
    }

    /// Evaluates on the training data after each so many steps, and keeps the best policy too.
    pub fn with_evaluation(self, steps: u64) -> Self {
        Self { evaluation_steps: Some(steps), ..self }
    }

    /// Times a few minibatch sizes first, and takes the best (off).
    pub fn with_tuning(self, tunes: bool) -> Self {
        Self { tunes, ..self }
    }

    /// Seeds the training, the episodes and a synthetic market (0).
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Writes checkpoints and logs there, and in the end the policies and a market's bundle.
    pub fn with_folder(self, folder: RunFolder) -> Self {
        Self { folder: Some(folder), ..self }
    }

    /// Trains with a preset, by default the task's own, whose settings `adjust` may change. A request to
    /// stop leaves a checkpoint, and is an error.
    pub fn train(
        &self,
        env: Environment,
        preset: Option<Preset>,
        adjust: impl FnOnce(PpoConfig) -> PpoConfig,
        progress: &Progress,
    ) -> Result<(Trained, Score)> {
        let (preset, is_market) = (preset.or(env.preset()), env.preset().is_none());
        self.check(is_market)?;
        let open = |folder: &RunFolder| folder.open(Kind::Policy, Identity::default());
        let run = self.folder.as_ref().map(open).transpose()?;
        let world = is_market.then(|| self.standard_world(env, progress)).transpose()?;
        let [training, test] = world.as_ref().map_or(Ok([0..0, 0..0]), World::split)?;
        let envs = |rows, count| {
            world.as_ref().map_or_else(|| env.classic(count), |world| world.envs(rows, count))
        };
        let mut learning = envs(&training, preset.map_or(MARKET_ENVIRONMENTS, Preset::envs))?;
        let (mut periodic, mut fresh) =
            (envs(&training, SCORING_ENVIRONMENTS)?, envs(&test, SCORING_ENVIRONMENTS)?);

        // A run goes on with the network that it began with, whatever the size of its data.
        let is_begun = run.as_ref().is_some_and(|run| ppo_config().has_network_of(run));
        let mut config = match (preset, &world) {
            (Some(preset), _) => preset.config(),
            (None, Some(world)) if env == Environment::Trading && !is_begun => {
                ppo_config_for(&world.market, training.clone())
            }
            _ => ppo_config(),
        }
        .with_seed(self.seed);
        if is_market {
            config = config.with_normalized_observations(true).with_normalized_rewards(true);
        }
        config = adjust(config);
        let opened = config.open(&*learning, self.hardware.device())?;
        config = config.with_profile(&self.hardware.select(&opened, progress)?);
        if self.tunes {
            let tuned =
                config.tune(&mut *learning, &Tuner::default(), opened.device(), progress)?;
            progress.note(&tuned.to_string());
            config = config.with_minibatch(tuned.batch());
        }
        let mut trainer = Trainer::new(&mut *learning, &config)
            .with_device(opened.device())
            .with_progress(progress.clone())
            .with_identity(Identity::default().with("the environment", serde_json::json!(env)))
            .maybe(run.as_ref().map(Run::work_folder), Trainer::with_folder);
        if let Some(steps) = self.evaluation_steps {
            trainer = trainer.with_evaluation(&mut *periodic, steps, PERIODIC_EPISODES);
        }
        let trained = trainer.run()?;
        if trained.was_stopped() {
            return Err(Error::Stopped);
        }

        run.iter().try_for_each(|run| {
            run.commit(|draft| self.save(draft, env, &trained, world.as_ref(), training.clone()))
        })?;
        let compare = |World { agent, market, .. }: World| {
            let playbook = agent.playbook(trained.policy(), &market.before(test.start)?)?;
            let doubt = too_little_training(trained.steps(), &market, training);
            self.compare(&playbook, &market, test, doubt)
        };
        let comparison = world.map(compare).transpose()?;
        let score = Score::new(
            trained.policy(),
            trained.device(),
            &mut *fresh,
            self.episodes,
            self.seed,
            comparison,
        )?;
        Ok((trained, score))
    }

    fn compare(
        &self,
        playbook: &Playbook,
        market: &Market,
        rows: Range<usize>,
        doubt: Option<String>,
    ) -> Result<Comparison> {
        let run = backtest(market, rows.clone(), &mut playbook.strategy())?;
        Ok(Comparison::new(market, rows, vec![run], self.seed)?.of_agent(doubt))
    }

    fn save(
        &self,
        folder: &Path,
        env: Environment,
        trained: &Trained,
        world: Option<&World>,
        training: Range<usize>,
    ) -> Result<()> {
        let test_start = training.end;
        let mut task = SavedTask { env, market: None };
        if let Some(World { agent, market, .. }) = world {
            let (synthetic_seed, unseen_from) =
                (self.data.is_none().then_some(self.seed), market.bars().times()[test_start]);
            let (resampling, doubt) =
                (self.resampling, too_little_training(trained.steps(), market, training));
            task.market = Some(MarketTask { resampling, synthetic_seed, unseen_from, doubt });
            Bundle::new(&agent.playbook(trained.policy(), &market.before(test_start)?)?, market)?
                .save(folder)?;
        }
        FORMAT.save(folder.join(names::TASK), &task)?;
        Ok(trained.save_policies(folder)?)
    }

    /// Scores the policy in a run's folder, or its `best` one. On a market the period starts by default
    /// where training ended.
    pub fn evaluate(
        &self,
        folder: impl AsRef<Path>,
        best: bool,
        [from, to]: [Option<When>; 2],
        progress: &Progress,
    ) -> Result<Score> {
        let (name, what) =
            if best { (names::BEST_POLICY, "best policy") } else { (names::POLICY, "policy") };
        let policy = Policy::load(RunFolder::find(&folder, &[name], what)?)?;
        let score = |mut envs: Box<dyn BatchEnv>, comparison| {
            Score::new(
                &policy,
                self.hardware.device(),
                &mut *envs,
                self.episodes,
                self.seed,
                comparison,
            )
        };
        let task = RunFolder::new(folder.as_ref())
            .file(names::TASK)
            .map(|path| FORMAT.load::<SavedTask>(path))
            .transpose()?;
        self.check(task.as_ref().is_none_or(|task| task.market.is_some()))?;
        let task = match task {
            Some(SavedTask { env, market: None }) => {
                require(from.or(to).is_none(), "dates go only with a trading or portfolio policy")?;
                return score(env.classic(SCORING_ENVIRONMENTS)?, None);
            }
            task => task.and_then(|task| task.market),
        };

        let (bundle, seed) =
            (Bundle::load(&folder)?, task.as_ref().and_then(|task| task.synthetic_seed));
        require(
            self.data.is_some() || seed.is_some(),
            "the policy trades a market, so give it bars (`--data`)",
        )?;
        let bars = self.bars(
            self.resampling.or(task.as_ref().and_then(|task| task.resampling)),
            seed.unwrap_or(0),
            progress,
        )?;
        let (agent, _) = Agent::of(bundle.playbook())
            .ok_or(Error::Invalid("the folder's strategy has no policy".into()))?;
        let (world, seen) = (
            self.world(
                agent,
                self.universe
                    .iter()
                    .try_fold(bundle.clone(), Bundle::with_universe)?
                    .market(&bars)?,
            )?,
            bundle.playbook().last_seen().unwrap_or(i64::MIN),
        );
        let rows = bars.rows_between(from.or(Some(When::exactly(seen + 1))), to)?;
        if bars.times()[rows.start] <= seen {
            progress.warn(&format!(
                "The policy learned from bars up to {}, so this result is not out of sample.",
                format_time(seen)
            ));
        }
        let envs = world.envs(&rows, SCORING_ENVIRONMENTS)?;
        let (playbook, doubt) =
            (bundle.playbook().with_policy(&policy), task.and_then(|own| own.doubt));
        score(envs, Some(self.compare(&playbook, &world.market, rows, doubt)?))
    }

    /// Now, so that a bad setting does not cost a whole run.
    fn check(&self, is_market: bool) -> Result<()> {
        require(
            is_market || self.data.is_none(),
            "bars go only with the trading or portfolio environment",
        )?;
        require(
            self.data.is_some() || self.joins.is_empty() && (is_market || self.universe.is_none()),
            "a join or a universe goes with a market's bars",
        )?;
        require(
            (1..=ppo_core::MOST_EPISODES).contains(&self.episodes),
            "the episodes must be from 1 to 1,000,000",
        )
    }

    fn bars(&self, resampling: Option<Interval>, seed: u64, progress: &Progress) -> Result<Panel> {
        let Some((path, options)) = &self.data else {
            progress
                .note("The market is SYNTHETIC, so the results say nothing about any real one.");
            return Ok(Simulator::new(1260, 8).with_seed(seed).generate()?);
        };
        Ok(options.read(path, progress)?.prepared(resampling, &self.joins, progress)?)
    }

    fn standard_world(&self, env: Environment, progress: &Progress) -> Result<World> {
        let bars = self.bars(self.resampling, self.seed, progress)?;
        let actions = (env == Environment::Portfolio).then_some(Actions::Portfolio);
        let mut agent = Agent::standard(&bars)?.maybe(actions, Agent::with_actions);
        for name in self.joins.iter().filter(|join| !join.adjusts_prices()).map(Join::name) {
            agent.factors =
                agent.factors.with(&format!("joined_{name}"), &format!("ffill(`{name}`)"))?;
        }
        let market = Market::new(&bars, Costs::default())?;
        self.world(
            agent,
            self.universe
                .iter()
                .try_fold(market, |market, universe| market.with_universe(universe, progress))?,
        )
    }

    fn world(&self, agent: Agent, market: Market) -> Result<World> {
        let engine = Engine::new(self.hardware.device())?.with_profile(&self.hardware.check()?);
        Ok(World { features: agent.features(market.bars(), &engine)?.to_panel(), agent, market })
    }
}

/// An agent on a market, with its features.
struct World {
    agent: Agent,
    market: Market,
    features: Panel,
}

impl World {
    /// The rows for training, after the factors' warm-up, and the last fifth for the test.
    fn split(&self) -> Result<[Range<usize>; 2]> {
        let (rows, warm_up) = (self.market.bars().rows(), self.agent.factors().warm_up());
        require(
            rows >= 2 * warm_up,
            &format!(
                "the data has {rows} bars, and training and testing need at least {}",
                2 * warm_up
            ),
        )?;
        Ok([warm_up..rows - rows / 5, rows - rows / 5..rows])
    }

    fn envs(&self, rows: &Range<usize>, count: usize) -> Result<Box<dyn BatchEnv>> {
        batch(self.agent.env(&self.market, &self.features, rows.clone())?, count)
    }
}
