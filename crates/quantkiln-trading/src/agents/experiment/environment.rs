//! The environments by name, and what a run's folder records of them.

use std::str::FromStr;

use ppo_core::{Acrobot, BatchEnv, Batched, CartPole, Env, MountainCar, Pendulum, Preset};
use quantkiln_core::files::Format;
use quantkiln_data::Interval;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, error::by_name};

pub(super) const FORMAT: Format = Format::new("ppo-task", 1);

/// What an [`Experiment`](super::Experiment) trains on. As text it is in lower case, with hyphens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Environment {
    /// [`CartPole`].
    Cartpole,
    /// [`CartPole::without_velocities`].
    CartpoleNoVelocity,
    /// [`Pendulum`].
    Pendulum,
    /// [`Acrobot`].
    Acrobot,
    /// [`MountainCar`].
    MountainCar,
    /// Short, flat or long in one asset at a time.
    Trading,
    /// Long-only weights over all assets and cash.
    Portfolio,
}

impl Environment {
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

    pub(super) fn classic(self, count: usize) -> Result<Box<dyn BatchEnv>> {
        match self {
            Self::Cartpole => batch(CartPole::default(), count),
            Self::CartpoleNoVelocity => batch(CartPole::without_velocities(), count),
            Self::Pendulum => batch(Pendulum::default(), count),
            Self::Acrobot => batch(Acrobot::default(), count),
            Self::MountainCar => batch(MountainCar::default(), count),
            Self::Trading | Self::Portfolio => {
                Err(Error::Invalid("a market needs its bars".into()))
            }
        }
    }
}

pub(super) fn batch<E: Env + Clone + 'static>(env: E, count: usize) -> Result<Box<dyn BatchEnv>> {
    Ok(Box::new(Batched::new(vec![env; count])?))
}

impl FromStr for Environment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choices = [
            ("cartpole", Self::Cartpole),
            ("cartpole-no-velocity", Self::CartpoleNoVelocity),
            ("pendulum", Self::Pendulum),
            ("acrobot", Self::Acrobot),
            ("mountain-car", Self::MountainCar),
            ("trading", Self::Trading),
            ("portfolio", Self::Portfolio),
        ];
        by_name("environment", text, &choices)
    }
}

/// What a policy was trained on.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedTask {
    pub env: Environment,
    pub market: Option<MarketTask>,
}

/// What the folder's strategy bundle does not hold.
#[derive(Serialize, Deserialize)]
pub(super) struct MarketTask {
    pub resampling: Option<Interval>,
    /// The seed of the simulator, if the market was synthetic.
    pub synthetic_seed: Option<u64>,
    /// The time of the first bar that training did not see.
    pub unseen_from: i64,
    /// Why its training was too little to judge it by, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
}
