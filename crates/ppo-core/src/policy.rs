use std::path::Path;

use quantkiln_core::{Device, RunFolder, files::Format, run_folder::names::POLICY};
use quantkiln_runtime::{
    Weights,
    internal::{Effort, open_for},
};
use serde::{Deserialize, Serialize};

use crate::{
    ActionSpace, Actor, Error, Result,
    error::require,
    nn::{ActorCriticConfig, DynFactory, NetworkFactory, Shape, network_on_a_gpu},
    normalize::RunningMoments,
};

const FORMAT: Format = Format::new("ppo-policy", 1);

/// A trained policy with its observation normaliser. It belongs to no backend.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(crate) description: Description,
    pub(crate) weights: Weights,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Description {
    pub shape: Shape,
    pub architecture: Architecture,
    pub normalizer: Option<RunningMoments>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Architecture {
    BuiltIn(ActorCriticConfig),
    /// A [`NetworkFactory`]'s, by its name.
    Own(String),
}

impl Architecture {
    /// The values that the network carries from one step to the next.
    pub fn memory_width(&self) -> usize {
        match self {
            Self::BuiltIn(network) => network.memory_width(),
            Self::Own(_) => 0,
        }
    }

    pub fn in_words(&self) -> String {
        match self {
            Self::BuiltIn(network) => format!(
                "{} {:?} layers of {:?} and a memory of {}",
                if network.shared { "shared" } else { "separate" },
                network.activation,
                network.hidden,
                network.memory_width()
            ),
            Self::Own(name) => format!("the network `{name}`"),
        }
    }
}

impl Policy {
    /// The number of values in the observations that it takes.
    pub fn observation_len(&self) -> usize {
        self.description.shape.observation_len
    }

    /// The actions that it gives.
    pub fn action_space(&self) -> &ActionSpace {
        &self.description.shape.action_space
    }

    /// The parameters of its network.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// Puts the policy on a device, ready to act. [`Device::Auto`] is the CPU, as it cannot know
    /// whether the policy will act often enough to repay a GPU's start.
    pub fn actor(&self, device: Device) -> Result<Actor> {
        match &self.description.architecture {
            Architecture::BuiltIn(network) => self.actor_from(network, device),
            Architecture::Own(name) => Err(Error::Invalid(format!(
                "the policy has its own network, `{name}`; give its factory to `actor_with`"
            ))),
        }
    }

    /// As [`actor`](Self::actor), for a policy that was trained with a network of your own.
    pub fn actor_with(&self, factory: &impl NetworkFactory, device: Device) -> Result<Actor> {
        let same = self.description.architecture == Architecture::Own(factory.name());
        require(
            same,
            &format!("the policy was not trained with the network `{}`", factory.name()),
        )?;
        self.actor_from(factory, device)
    }

    pub(crate) fn actor_from(&self, factory: &dyn DynFactory, device: Device) -> Result<Actor> {
        let (opened, Description { shape, architecture, .. }) =
            (open_for(device, Effort::default())?, &self.description);
        let network = match architecture {
            Architecture::BuiltIn(own) if opened.device() != Device::Cpu && own.lstm.is_none() => {
                network_on_a_gpu(&opened, own, shape, &self.weights)?
            }
            _ => factory.network(&opened, shape, &self.weights)?,
        };
        Ok(Actor::new(self.description.clone(), network, opened.device()))
    }

    /// Writes one safetensors file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.weights.save(path.as_ref(), FORMAT, &self.description)?)
    }

    /// What [`save`](Self::save) would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.weights.to_bytes(FORMAT, &self.description)?)
    }

    /// Reads what [`save`](Self::save) wrote, or the policy in a run's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::checked(Weights::load(&RunFolder::find(path, &[POLICY], "policy")?, FORMAT)?)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::checked(Weights::from_bytes(bytes, FORMAT)?)
    }

    fn checked((weights, description): (Weights, Description)) -> Result<Self> {
        match &description.architecture {
            Architecture::BuiltIn(network) => network.validate(&description.shape)?,
            Architecture::Own(_) => description.shape.validate()?,
        }
        let fits = description
            .normalizer
            .iter()
            .all(|moments| moments.width() == description.shape.observation_len);
        require(fits, "the saved normaliser does not fit the saved network")?;
        Ok(Self { description, weights })
    }
}
