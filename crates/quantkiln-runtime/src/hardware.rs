use gpu_profiles::Selection;
use quantkiln_core::{Device, Maybe, Progress};

use crate::{Opened, Result, effort::Effort, open::open_for};

/// What a job may run on: a device, a profile, and a cap on its memory.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    device: Device,
    profile: Option<String>,
    memory_gb: Option<f64>,
}

impl Hardware {
    /// Sets the device ([`Device::Auto`]).
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Takes batch sizes from this profile, not from `GPU_PROFILE` or the detected card.
    pub fn with_profile(self, key: impl Into<String>) -> Self {
        Self { profile: Some(key.into()), ..self }
    }

    /// Caps the memory that a job plans to take on its device.
    pub fn with_memory_gb(self, gb: f64) -> Self {
        Self { memory_gb: Some(gb), ..self }
    }

    /// The device that was asked for.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Refuses a device or a profile that cannot be used, before any data is read. `auto` opens no GPU
    /// for this, as it has not seen the job.
    pub fn check(&self) -> Result<Selection> {
        self.select(&open_for(self.device, Effort::default())?, &Progress::default())
    }

    /// The profile for an opened device, with the cap. It says which, and why.
    pub fn select(&self, opened: &Opened, progress: &Progress) -> Result<Selection> {
        let profile = opened.select_profile(self.profile.as_deref(), progress)?;
        Ok(profile.maybe(self.memory_gb, Selection::with_memory_gb))
    }
}
