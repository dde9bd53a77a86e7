use std::{ops::Range, sync::Arc};

use ppo_core::{Action, ActionSpace, Batched, Env, Step};
use quantkiln_data::Panel;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::{
    Agent, BarOutcome, Reward,
    prefetch::prefetch,
    reward::Moments,
    task::{self, Task},
};
use crate::{Generator, Ledger, Market, Result, book::Book, error::require, ledger::is_price};

/// Ruin is rewarded as if this much of the starting equity were left, since zero has no logarithm.
const RUIN_FLOOR: f64 = 1e-3;

/// An [`Agent`]'s episodes on a market. Each starts in cash on a random row and, unless it holds a
/// portfolio, a random asset. Ruin is termination; an episode's length and the end of the rows are
/// truncation. Clones share the data.
#[derive(Clone, Debug)]
pub struct TradingEnv {
    world: Arc<World>,
    episode: Episode,
}

#[derive(Debug)]
struct World {
    market: Market,
    task: Task,
    reward: Reward,
    features: usize,
    /// For each asset its bars in time order, so that a lookback is one slice.
    pasts: Vec<Vec<f32>>,
    /// The rows and first assets that an episode may start on.
    starts: Vec<(u32, u32)>,
    rows: Range<usize>,
    episode_bars: usize,
    fresh: Ledger,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Episode {
    rng: Generator,
    ledger: Ledger,
    first_asset: usize,
    row: usize,
    end: usize,
    /// The log of the equity's growth so far, and its highest.
    growth: f64,
    peak: f64,
    moments: Moments,
}

impl TradingEnv {
    pub(super) fn new(
        agent: &Agent,
        market: &Market,
        features: &Panel,
        rows: Range<usize>,
    ) -> Result<Self> {
        market.require_rows(&rows)?;
        let (bars, task) = (market.bars(), agent.task.clone());
        let aligned = features.symbols() == bars.symbols()
            && features.times().get(..rows.end) == Some(&bars.times()[..rows.end]);
        require(aligned, "the features must have the times and symbols of the bars")?;
        let columns = agent
            .feature_names()
            .map(|name| features.require(&name.to_lowercase()))
            .collect::<Result<Vec<_>, _>>()?;
        let (assets, width, closes) =
            (bars.assets(), task.width(bars.assets()), bars.require("close")?);
        let past = |asset: usize| {
            let mut past = task::unknown(task.lookback - 1 + rows.end, columns.len());
            for (row, bar) in past.chunks_mut(columns.len() + 1).skip(task.lookback - 1).enumerate()
            {
                task::encode(|feature| columns[feature][row * assets + asset], bar);
            }
            past
        };
        let cells = (rows.start * assets..(rows.end - 1) * assets).step_by(width);
        let priced = cells.filter(|&cell| closes[cell..cell + width].iter().copied().any(is_price));
        let starts: Vec<_> =
            priced.map(|cell| ((cell / assets) as u32, (cell % assets) as u32)).collect();
        require(!starts.is_empty(), "no asset has a price in the rows to train on")?;
        let fresh = Book::new(assets, task.accounts(), market.costs(), market.rules())?
            .ledgers
            .swap_remove(0);
        let world = World {
            market: market.before(rows.end)?,
            reward: agent.reward.clone(),
            features: columns.len(),
            pasts: (0..assets).map(past).collect(),
            episode_bars: agent.episode_bars,
            task,
            starts,
            rows,
            fresh,
        };
        Ok(Self { episode: world.episode(Generator::seed_from_u64(0)), world: world.into() })
    }

    /// This many copies, which step together.
    pub fn batched(self, count: usize) -> Result<Batched<Self>> {
        Ok(Batched::new(vec![self; count])?)
    }

    fn observe(&self, observation: &mut [f32]) {
        let (World { task, pasts, features, .. }, episode) = (&*self.world, &self.episode);
        let (start, len) = (episode.row * (features + 1), task.window_len(*features));
        task.observe(
            &episode.ledger,
            |asset| &pasts[episode.first_asset + asset][start..][..len],
            observation,
        );
        if episode.row < episode.end {
            let assets = episode.first_asset..episode.first_asset + episode.ledger.holdings().len();
            prefetch(&self.world.market.bars().times()[episode.row + 1..][..1]);
            prefetch(self.world.market.prices(episode.row + 1, assets.clone()));
            pasts[assets].iter().for_each(|past| prefetch(&past[start + len..][..features + 1]));
        }
    }
}

impl World {
    fn episode(&self, mut rng: Generator) -> Episode {
        let (row, asset) = self.starts[rng.random_range(0..self.starts.len())];
        let (row, first_asset, mut ledger) = (row as usize, asset as usize, self.fresh.clone());
        self.market.step(&mut ledger, first_asset, row, drop);
        let end = row.saturating_add(self.episode_bars).min(self.rows.end - 1);
        let moments = Moments::new(self.market.periods_per_year());
        Episode { rng, ledger, first_asset, row, end, growth: 0.0, peak: 0.0, moments }
    }
}

impl Env for TradingEnv {
    fn observation_len(&self) -> usize {
        self.world.task.observation_len(self.world.pasts.len(), self.world.features)
    }

    fn action_space(&self) -> ActionSpace {
        self.world.task.action_space(self.world.pasts.len())
    }

    fn reset(&mut self, seed: Option<u64>, observation: &mut [f32]) {
        self.episode =
            self.world.episode(seed.map_or(self.episode.rng.clone(), Generator::seed_from_u64));
        self.observe(observation);
    }

    /// An action outside the space keeps the positions, and a step past the episode's end does nothing.
    fn step(&mut self, action: Action<'_>, observation: &mut [f32]) -> Step {
        let (world, episode) = (&*self.world, &mut self.episode);
        let (ledger, cash) = (&mut episode.ledger, world.fresh.cash());
        let (before, traded) = (ledger.equity().max(RUIN_FLOOR * cash), ledger.value_traded());
        if episode.row < episode.end {
            world.task.act(ledger, action);
            episode.row += 1;
            world.market.step(ledger, episode.first_asset, episode.row, drop);
        }
        let equity = ledger.equity();
        let growth = (equity / cash).max(RUIN_FLOOR).ln();
        let mut outcome = BarOutcome {
            log_return: growth - episode.growth,
            drawdown_before: episode.peak - episode.growth,
            drawdown: (episode.peak - growth).max(0.0),
            turnover: 0.0,
            exposure: 0.0,
        };
        if matches!(world.reward, Reward::Own(_)) {
            outcome.turnover = (ledger.value_traded() - traded) / before;
            outcome.exposure = ledger.gross_value() / before;
        }
        (episode.growth, episode.peak) = (growth, episode.peak.max(growth));
        let step = Step::new(world.reward.of(&outcome, &mut episode.moments) as f32);
        let step = step.with_terminated(equity <= 0.0).with_truncated(episode.row >= episode.end);
        self.observe(observation);
        step
    }

    fn save_state(&self) -> Option<String> {
        serde_json::to_string(&self.episode).ok()
    }

    fn restore_state(&mut self, state: &str) -> bool {
        let (world, width) = (&self.world, self.world.fresh.holdings().len());
        let fits = |saved: &Episode| {
            saved.ledger.holdings().len() == width
                && saved.first_asset <= world.pasts.len() - width
                && saved.row <= saved.end
                && saved.end < world.rows.end
        };
        serde_json::from_str(state).ok().filter(fits).map(|saved| self.episode = saved).is_some()
    }
}
