//! Finding the cards in this machine.

mod amd;
mod card;
#[cfg(test)]
pub(crate) mod fake;
mod kfd;
mod machine;
mod nvidia;
mod nvml;
mod sysfs;
#[cfg(test)]
mod tests;
mod visible;

pub use card::{Card, Reading};
pub(crate) use machine::{Machine, SystemMemory};
use quantkiln_core::Device;
use serde::Serialize;

use crate::names::{has_word, same_model};

/// What [`detect`] found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Detection {
    cards: Vec<Card>,
    nvidia_driver: Option<String>,
    cuda_driver: Option<String>,
    notes: Vec<String>,
}

/// Finds NVIDIA cards through NVML, which is loaded now if it is there, and AMD cards through
/// Linux's sysfs. It cannot fail: what went wrong is in the [notes](Detection::notes).
pub fn detect() -> Detection {
    Detection::of(&Machine::local())
}

impl Detection {
    pub(crate) fn of(machine: &Machine) -> Self {
        let mut found = Self::default();
        nvidia::add_cards(machine, &mut found);
        amd::add_cards(machine, &mut found);
        found.cards.sort_by_key(|card| card.device.is_none());
        found
    }

    /// The cards in the order of their devices, NVIDIA's first, and then the hidden ones.
    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    /// The version of NVIDIA's driver.
    pub fn nvidia_driver(&self) -> Option<&str> {
        self.nvidia_driver.as_deref()
    }

    /// The newest CUDA version that NVIDIA's driver can run, such as `12.8`.
    pub fn cuda_driver(&self) -> Option<&str> {
        self.cuda_driver.as_deref()
    }

    /// Why cards may be missing or out of order.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The card behind a device. The name that an opened device gives for itself wins over CUDA's
    /// numbering, and is all that there is to go by for WGPU.
    pub fn card(&self, device: Device, adapter_name: Option<&str>) -> Option<&Card> {
        let numbered = self.cards.iter().find(|card| card.device == Some(device));
        let is_named = |card: &&Card| adapter_name.is_some_and(|name| same_model(&card.name, name));
        let named: Vec<_> = self.cards.iter().filter(is_named).collect();
        match device {
            Device::Auto => self.cards.iter().find(|card| card.device.is_some()),
            Device::Cuda(_) => numbered.filter(is_named).or(named.first().copied()).or(numbered),
            // HIP's order is known, and it gives a partition the name of the whole card.
            Device::Rocm(_) => numbered.or(named.first().copied()),
            Device::Wgpu(number) => named
                .get(number)
                .or(named.first())
                .copied()
                .or_else(|| self.only_amd(adapter_name?)),
            _ => None,
        }
    }

    /// Sysfs rarely has the name that Vulkan gives an AMD card, but with one card there is no doubt.
    fn only_amd(&self, adapter_name: &str) -> Option<&Card> {
        let is_amd = |name: &str| has_word(name, &["amd", "radeon", "radv"]);
        let mut cards = self.cards.iter().filter(|card| is_amd(&card.name));
        cards.next().filter(|_| is_amd(adapter_name) && cards.next().is_none())
    }

    /// Adds one vendor's cards, of which `visible` lists those that get a device, in order.
    fn add(&mut self, mut cards: Vec<Card>, visible: &[usize], device: fn(usize) -> Device) {
        for (number, &index) in visible.iter().enumerate() {
            cards[index].device = Some(device(number));
        }
        cards.sort_by_key(|card| card.device.and_then(Device::card));
        self.cards.extend(cards);
    }
}
