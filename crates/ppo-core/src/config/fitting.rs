//! Fitting a run to the machine.

use gpu_profiles::{Plan, Selection, Workload};
use quantkiln_core::Device;
use quantkiln_runtime::{Opened, internal::open_for_small_job};

use super::{PpoConfig, USUAL_MINIBATCH};
use crate::{BatchEnv, Precision, Result};

/// A CPU takes a few milliseconds over a gradient step of this many multiplications, which is about
/// what a GPU needs to launch its kernels. It is derived, and was not measured on a card.
const WORTH_A_GPU: usize = 1 << 27;

impl PpoConfig {
    /// Opens the device that training would use. [`Device::Auto`] keeps a built-in network on the
    /// CPU while its parameters times the minibatch are under 2^27.
    pub fn open(&self, env: &dyn BatchEnv, device: Device) -> Result<Opened> {
        let parameters = self.network.parameters(&self.validate(env)?);
        let work = parameters.saturating_mul(self.sizing.batch.unwrap_or(1024));
        let small = self.own_network.is_none() && work < WORTH_A_GPU;
        Ok(if small { open_for_small_job(device) } else { quantkiln_runtime::open(device) }?)
    }

    /// Takes the minibatch and the precision from a profile, unless they are set, and keeps to its
    /// memory cap.
    pub fn with_profile(mut self, selection: &Selection) -> Self {
        self.sizing.profile = Some(selection.clone());
        self
    }

    /// Its updates in numbers, on the selection's device. A network of your own is taken to be as
    /// large as the profile's.
    pub fn workload(&self, selection: &Selection, env: &dyn BatchEnv) -> Result<Workload> {
        let (shape, samples) = (self.validate(env)?, self.rollout_steps * env.envs());
        let a_sample = shape.observation_len + shape.action_space.width() + 4 + 2 * self.epochs;
        // On the CPU the rollout as it was collected lies beside its table.
        let rollout = 4 * samples * a_sample * if selection.is_cpu() { 2 } else { 1 };
        let workload = Workload::ppo().with_samples(samples);
        if self.own_network.is_some() {
            return Ok(workload.with_resident_bytes(rollout as u64));
        }
        let on_cpu = selection.is_cpu();
        let fused = on_cpu && self.precision() == Precision::F32;
        let parameters = self.network.parameters(&shape) as u64;
        // The acting network keeps the old weights, and a step writes new ones beside the present.
        // Resident memory was measured at one more, and resuming takes three beyond that.
        let (copies, resuming) = if on_cpu { (3, 3) } else { (2, 0) };
        Ok(workload
            .with_model(parameters, self.network.activations(&shape, fused) as u64)
            .with_resident_bytes(rollout as u64 + 4 * parameters * copies)
            .with_bytes_between_steps(4 * parameters * resuming)
            .with_widest_tensor(self.network.widest(&shape) as u64))
    }

    /// The sizes that training would take from this profile.
    pub fn plan(&self, selection: &Selection, env: &dyn BatchEnv) -> Result<Plan> {
        self.clone().with_profile(selection).plan_on(selection, env)
    }

    fn plan_on(&self, selection: &Selection, env: &dyn BatchEnv) -> Result<Plan> {
        Ok(self.sizing.plan(
            selection.planner(),
            self.workload(selection, env)?,
            USUAL_MINIBATCH,
        )?)
    }

    /// These settings with the sizes of their plan for an opened device.
    pub(crate) fn fitted(
        &self,
        opened: &Opened,
        env: &dyn BatchEnv,
    ) -> Result<(Self, Selection, Plan)> {
        let selection = self.sizing.selection(opened)?;
        let plan = self.plan_on(&selection, env)?;
        opened.require(plan.precision())?;
        let fitted = self.clone().with_minibatch(plan.batch()).with_micro_batch(plan.micro_batch());
        Ok((fitted.with_precision(plan.precision()), selection, plan))
    }
}
