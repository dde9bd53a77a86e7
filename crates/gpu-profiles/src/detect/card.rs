use std::{
    fmt::{self, Debug},
    sync::Arc,
};

use quantkiln_core::Device;
use serde::Serialize;

use crate::{Precision, units::size};

/// A card's state at one moment. Any driver may withhold any of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Reading {
    /// The recent share of time in which a kernel ran, from 0 to 1.
    pub utilisation: Option<f64>,
    /// The memory in use by all processes.
    pub used_bytes: Option<u64>,
    /// The memory that can still be allocated.
    pub free_bytes: Option<u64>,
    /// The power drawn.
    pub watts: Option<f64>,
    /// The temperature.
    pub celsius: Option<f64>,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = [
            self.utilisation.map(|share| format!("{:.0}% busy", share * 100.0)),
            self.used_bytes.map(|bytes| format!("{} used", size(bytes))),
            self.watts.map(|watts| format!("{watts:.0} W")),
            self.celsius.map(|celsius| format!("{celsius:.0} °C")),
        ];
        let known: Vec<_> = figures.into_iter().flatten().collect();
        f.write_str(&if known.is_empty() { "no figures".into() } else { known.join(", ") })
    }
}

pub(crate) trait Sensor: Debug + Send + Sync {
    fn read(&self) -> Reading;
}

/// A GPU, or a MIG slice or partition of one.
#[derive(Clone, Debug, Serialize)]
pub struct Card {
    pub(crate) name: String,
    pub(crate) device: Option<Device>,
    pub(crate) uuid: Option<String>,
    pub(crate) total_bytes: Option<u64>,
    pub(crate) unified_memory: bool,
    pub(crate) precision: Option<Precision>,
    #[serde(skip)]
    pub(crate) sensor: Arc<dyn Sensor>,
}

impl Card {
    /// What the driver calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The CUDA or ROCm device that reaches it; `None` if it is hidden from this process.
    pub fn device(&self) -> Option<Device> {
        self.device
    }

    /// Its identifier, as a list of visible devices takes it.
    pub fn uuid(&self) -> Option<&str> {
        self.uuid.as_deref()
    }

    /// Its memory, if the driver tells.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    /// Whether it shares the system's memory instead of having its own.
    pub fn has_unified_memory(&self) -> bool {
        self.unified_memory
    }

    /// The best precision of its hardware, if the driver tells.
    pub fn precision(&self) -> Option<Precision> {
        self.precision
    }

    /// Asks the driver for its state now.
    pub fn read(&self) -> Reading {
        self.sensor.read()
    }
}
