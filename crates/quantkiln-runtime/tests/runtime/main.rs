//! Devices, networks, the tuner and the workers, through the public API.

mod devices;
mod networks;
mod tuning;
mod workers;
