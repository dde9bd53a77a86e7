//! From price files to trading environments.

use std::{ops::Range, path::Path};

use quantkiln::{
    Progress,
    data::{Interval, LoadOptions, Panel, Simulator},
    factors::Engine,
    ppo::BatchEnv,
    trading::{Market, agents::Agent},
};

use crate::common::{self, Result};

pub const ENVIRONMENTS: usize = 32;

/// Adjusted bars from files, or else from the simulator.
pub fn bars(
    data: Option<&Path>,
    resampling: Option<Interval>,
    seed: u64,
    progress: &Progress,
) -> Result<Panel> {
    let Some(path) = data else {
        progress.note("The market is SYNTHETIC, so the results say nothing about any real one.");
        return Ok(Simulator::new(1260, 8).with_seed(seed).generate()?);
    };
    common::bars::load(path, &LoadOptions::default(), resampling, progress)
}

/// An agent on a market, with its features.
pub struct Prepared {
    pub agent: Agent,
    pub market: Market,
    features: Panel,
}

impl Prepared {
    pub fn new(agent: Agent, market: Market, engine: &Engine) -> Result<Self> {
        Ok(Self { features: agent.features(market.bars(), engine)?.to_panel(), agent, market })
    }

    /// The rows for training, after the factors' warm-up, and the last fifth for the test.
    pub fn split(&self) -> Result<[Range<usize>; 2]> {
        let (rows, warm_up) = (self.market.bars().rows(), self.agent.factors().warm_up());
        if rows < 2 * warm_up {
            return Err(format!(
                "the data has {rows} bars, and training and testing need at least {}",
                2 * warm_up
            )
            .into());
        }
        Ok([warm_up..rows - rows / 5, rows - rows / 5..rows])
    }

    pub fn envs(&self, rows: Range<usize>, count: usize) -> Result<Box<dyn BatchEnv>> {
        Ok(Box::new(self.agent.env(&self.market, &self.features, rows)?.batched(count)?))
    }
}
