//! Environments, in Gymnasium's terms.

mod action;
mod batched;
mod check;
mod classic;

pub use action::{Action, ActionSpace, Actions};
pub use batched::{BatchEnv, Batched, Transitions};
pub use check::check_env;
pub(crate) use check::guarded;
pub use classic::{Acrobot, CartPole, MountainCar, Pendulum};
use quantkiln_core::Identity;

/// One environment. It writes observations into the caller's buffer, so a step allocates nothing.
pub trait Env: Send {
    /// The number of values in an observation.
    fn observation_len(&self) -> usize;

    /// The actions that [`step`](Self::step) accepts.
    fn action_space(&self) -> ActionSpace;

    /// Starts an episode. With a seed, what follows must repeat; without, the generator goes on.
    fn reset(&mut self, seed: Option<u64>, observation: &mut [f32]);

    /// Takes one action and writes the next observation, also when the episode ends.
    fn step(&mut self, action: Action<'_>, observation: &mut [f32]) -> Step;

    /// Says which choices are legal now, a value for each of the space's [outputs](ActionSpace::outputs),
    /// and returns true. `mask` starts all true. By default there is no mask.
    fn action_mask(&self, _mask: &mut [bool]) -> bool {
        false
    }

    /// All that decides the rest of the run, the generator included, for a checkpoint. Without it a
    /// resumed run starts new episodes, and so differs from an unbroken one.
    fn save_state(&self) -> Option<String> {
        None
    }

    /// Takes back what [`save_state`](Self::save_state) gave, and says whether it could.
    fn restore_state(&mut self, _state: &str) -> bool {
        false
    }

    /// Its data and settings, so that a checkpoint from other ones is refused.
    fn identity(&self) -> Identity {
        Identity::default()
    }
}

/// What one step earned, and whether it ended the episode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The reward.
    pub reward: f32,
    /// The task itself ended, so nothing more could be earned. This wins over `truncated`.
    pub terminated: bool,
    /// The episode was cut off, as by a time limit, so the value of its last state still counts.
    pub truncated: bool,
}

impl Step {
    /// A step after which the episode goes on.
    pub fn new(reward: f32) -> Self {
        Self { reward, ..Self::default() }
    }

    /// Sets [`terminated`](Self::terminated).
    pub fn with_terminated(self, terminated: bool) -> Self {
        Self { terminated, ..self }
    }

    /// Sets [`truncated`](Self::truncated).
    pub fn with_truncated(self, truncated: bool) -> Self {
        Self { truncated, ..self }
    }

    /// Whether the episode ended, either way.
    pub fn is_last(self) -> bool {
        self.terminated || self.truncated
    }
}
