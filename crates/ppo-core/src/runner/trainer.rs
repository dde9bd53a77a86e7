use std::{fmt, ops::ControlFlow};

use gpu_profiles::{PhaseUsage, Plan};
use quantkiln_core::{Device, Progress, run_folder::names};
use quantkiln_runtime::{Identity, RunFolder};

use super::session;
use crate::{BatchEnv, Policy, PpoConfig, Result, Update};

/// Trains a policy with clipped PPO. On the CPU the same seed gives the same policy.
///
/// If `progress` is asked to stop, the result is the policy so far. [`Trainer`] has more options.
pub fn train(
    env: &mut dyn BatchEnv,
    config: &PpoConfig,
    device: Device,
    progress: &Progress,
) -> Result<Trained> {
    Trainer::new(env, config).with_device(device).with_progress(progress.clone()).run()
}

pub(super) type Callback<'a> = Box<dyn FnMut(&Status<'_>) -> ControlFlow<()> + 'a>;

pub(super) struct Evaluation<'a> {
    pub env: &'a mut dyn BatchEnv,
    pub every: u64,
    pub episodes: usize,
}

/// A training run, with checkpoints, logs, evaluation and callbacks as wanted.
pub struct Trainer<'a> {
    pub(super) env: &'a mut dyn BatchEnv,
    pub(super) config: &'a PpoConfig,
    pub(super) device: Device,
    pub(super) progress: Progress,
    pub(super) folder: Option<RunFolder>,
    pub(super) identity: Identity,
    pub(super) evaluation: Option<Evaluation<'a>>,
    pub(super) callbacks: Vec<Callback<'a>>,
}

impl<'a> Trainer<'a> {
    /// A run on [`Device::Auto`] that writes no file.
    pub fn new(env: &'a mut dyn BatchEnv, config: &'a PpoConfig) -> Self {
        let (progress, identity) = Default::default();
        Self {
            env,
            config,
            device: Device::Auto,
            progress,
            folder: None,
            identity,
            evaluation: None,
            callbacks: Vec::new(),
        }
    }

    /// Sets where the network runs; see [`PpoConfig::open`].
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Sends progress to a listener, which can also ask the run to stop. A stop lets the update in
    /// hand finish, unless that has already taken five seconds.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Writes checkpoints, `metrics.jsonl` and TensorBoard's events to this folder, or resumes from
    /// it. A checkpoint is written on the folder's timer, on a stop and at the end, and then the policy.
    pub fn with_folder(self, folder: RunFolder) -> Self {
        Self { folder: Some(folder), ..self }
    }

    /// Describes the environments and their data, so that a checkpoint from others is refused.
    pub fn with_identity(self, identity: Identity) -> Self {
        Self { identity, ..self }
    }

    /// Plays the same `episodes` episodes in other environments after each `every` steps and at the
    /// end, and keeps the [best](Trained::best) policy. That choice uses up these episodes, so test
    /// on others.
    pub fn with_evaluation(self, env: &'a mut dyn BatchEnv, every: u64, episodes: usize) -> Self {
        Self { evaluation: Some(Evaluation { env, every, episodes }), ..self }
    }

    /// Calls `callback` after each update. It can end the run.
    pub fn with_callback(
        mut self,
        callback: impl FnMut(&Status<'_>) -> ControlFlow<()> + 'a,
    ) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }

    /// Checks the settings and the environments, and trains.
    pub fn run(self) -> Result<Trained> {
        session::run(self)
    }
}

impl fmt::Debug for Trainer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer")
            .field("config", self.config)
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}

/// What a callback is shown.
pub struct Status<'a> {
    pub(super) update: &'a Update,
    pub(super) policy: &'a dyn Fn() -> Result<Policy>,
}

impl Status<'_> {
    /// The latest figures.
    pub fn update(&self) -> &Update {
        self.update
    }

    /// A copy of the policy as it is now.
    pub fn policy(&self) -> Result<Policy> {
        (self.policy)()
    }
}

/// The result of a run.
#[derive(Clone, Debug)]
pub struct Trained {
    pub(super) policy: Policy,
    pub(super) best: Option<(Policy, f64)>,
    pub(super) updates: Vec<Update>,
    pub(super) steps: u64,
    pub(super) seconds: f64,
    pub(super) device: Device,
    pub(super) stopped: bool,
    pub(super) plan: Plan,
    pub(super) usage: Vec<PhaseUsage>,
}

impl Trained {
    /// The policy after the last update.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The policy that did best in periodic evaluation, with its mean return there.
    pub fn best(&self) -> Option<(&Policy, f64)> {
        self.best.as_ref().map(|(policy, mean_return)| (policy, *mean_return))
    }

    /// The learning curves: every update, or in a long run 1,024 to 2,048 evenly spaced ones.
    pub fn updates(&self) -> &[Update] {
        &self.updates
    }

    /// The environment steps taken, also before any resumption.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Those steps over the time of the training loop, less evaluation, callbacks and checkpoints.
    pub fn steps_per_second(&self) -> f64 {
        self.steps as f64 / self.seconds
    }

    /// Where the network ran.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The sizes that it trained with, and why.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What the card did while acting and while learning. Time in the environments counts as waiting
    /// for data.
    pub fn usage(&self) -> &[PhaseUsage] {
        &self.usage
    }

    /// Writes the policy, and the best one if there is one, under their names in a run's folder.
    #[doc(hidden)]
    pub fn save_policies(&self, folder: &std::path::Path) -> Result<()> {
        self.best.iter().try_for_each(|(best, _)| best.save(folder.join(names::BEST_POLICY)))?;
        self.policy.save(folder.join(names::POLICY))
    }

    /// Whether a request to stop, or a callback, ended the run early.
    pub fn was_stopped(&self) -> bool {
        self.stopped
    }
}
