//! The factor engine on the CPU, in batch and bar by bar.

mod analysis;
mod calendars;
mod language;
mod operators;
mod planner;
mod sets;
mod streaming;
#[path = "../support/mod.rs"]
mod support;
mod ties;
mod universe;

use factor_engine::{Device, Dtype, Engine, FactorSet, Factors, Panel};

fn run_in(dtype: Dtype, set: &FactorSet, panel: &Panel) -> Factors {
    Engine::new(Device::Cpu).unwrap().with_dtype(dtype).run(set, panel).unwrap()
}
