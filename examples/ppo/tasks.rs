//! The environments by name, and what a model's folder records of them.

use std::path::Path;

use quantkiln::{
    data::Interval,
    ppo::{Acrobot, BatchEnv, Batched, CartPole, Env, MountainCar, Pendulum, Preset},
};
use quantkiln_core::files::Format;
use serde::{Deserialize, Serialize};

use crate::{TASK, common::Result};

const FORMAT: Format = Format::new("ppo-task", 1);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Name {
    Cartpole,
    CartpoleNoVelocity,
    Pendulum,
    Acrobot,
    MountainCar,
    /// Short, flat or long in one asset at a time
    Trading,
    /// Long-only weights over all assets and cash
    Portfolio,
}

impl Name {
    /// The tuned preset of a classic task.
    pub fn preset(self) -> Option<Preset> {
        match self {
            Self::Cartpole => Some(Preset::CartPole),
            Self::CartpoleNoVelocity => Some(Preset::CartPoleLstm),
            Self::Pendulum => Some(Preset::Pendulum),
            Self::Acrobot => Some(Preset::Acrobot),
            Self::MountainCar => Some(Preset::MountainCar),
            Self::Trading | Self::Portfolio => None,
        }
    }

    pub fn classic(self, envs: usize) -> Result<Box<dyn BatchEnv>> {
        match self {
            Self::Cartpole => batch(CartPole::default(), envs),
            Self::CartpoleNoVelocity => batch(CartPole::without_velocities(), envs),
            Self::Pendulum => batch(Pendulum::default(), envs),
            Self::Acrobot => batch(Acrobot::default(), envs),
            Self::MountainCar => batch(MountainCar::default(), envs),
            Self::Trading | Self::Portfolio => Err("a market is not a classic task".into()),
        }
    }
}

fn batch<E: Env + Clone + 'static>(env: E, count: usize) -> Result<Box<dyn BatchEnv>> {
    Ok(Box::new(Batched::new(vec![env; count])?))
}

/// What a policy was trained on.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub env: Name,
    pub market: Option<MarketTask>,
}

/// What the folder's strategy bundle does not hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct MarketTask {
    pub resampling: Option<Interval>,
    /// The seed of the simulator, if the market was synthetic.
    pub synthetic_seed: Option<u64>,
    /// The time of the first bar that training did not see.
    pub unseen_from: i64,
}

impl Task {
    pub fn save(&self, folder: &Path) -> Result {
        Ok(FORMAT.save(folder.join(TASK), self)?)
    }

    pub fn load(folder: &Path) -> Result<Self> {
        Ok(FORMAT.load(folder.join(TASK))?)
    }
}
