//! PPO on classic control tasks and on markets: `cargo run --release --example ppo -- --help`.

#[path = "../common/mod.rs"]
mod common;
mod eval;
mod markets;
mod tasks;
mod train;

use std::process::ExitCode;

/// The files in a model's folder.
const POLICY: &str = "policy.safetensors";
const BEST_POLICY: &str = "best-policy.safetensors";
const TASK: &str = "task.json";
const BUNDLE: &str = "strategy.json";

/// Trains and evaluates PPO policies.
#[derive(clap::Parser)]
#[command(name = "ppo")]
enum Command {
    /// Train a policy, and evaluate it on fresh episodes
    Train(Box<train::Flags>),
    /// Evaluate a saved policy
    Eval(eval::Flags),
}

fn main() -> ExitCode {
    common::main(|command, progress| match command {
        Command::Train(flags) => train::run(*flags, progress),
        Command::Eval(flags) => eval::run(flags, progress),
    })
}
