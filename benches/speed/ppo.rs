//! Whole PPO training loops on CartPole: acting, stepping the environments and learning.

use quantkiln::{
    Device, Progress,
    ppo::{self, Batched, CartPole, Preset},
};
use serde_json::{Value, json};

use crate::{Case, Result, Scale};

/// `large` has shorter rollouts than its preset, which leaves the work of a step the same.
pub fn cases(device: Device, scale: Scale) -> Vec<Case> {
    let (small, fast, large) = (Preset::CartPole, Preset::Throughput, Preset::Large);
    // Each preset with its steps in a rollout, and the rollouts that are timed.
    let work = match scale {
        Scale::Tiny => vec![(small, 4, 2)],
        Scale::Processor => vec![(small, 32, 40), (fast, 128, 20), (large, 32, 2)],
        Scale::Card => vec![(large, 256, 2), (fast, 128, 10), (small, 32, 10)],
    };
    let case = |(preset, rollout_steps, rollouts)| {
        Case::new(format!("ppo/{preset}"), device, move || {
            time(preset, rollout_steps, rollouts, device)
        })
    };
    work.into_iter().map(case).collect()
}

fn time(preset: Preset, rollout_steps: usize, rollouts: usize, device: Device) -> Result<Value> {
    let mut envs = Batched::new(vec![CartPole::default(); preset.envs()])?;
    let mut train = |rollouts: usize| {
        let steps = (rollouts * rollout_steps * preset.envs()) as u64;
        let config = preset.config().with_rollout_steps(rollout_steps).with_total_steps(steps);
        ppo::train(&mut envs, &config, device, &Progress::default())
    };
    // This run compiles a GPU's kernels.
    train(1)?;
    let trained = train(rollouts)?;
    Ok(json!({
        "preset": preset.to_string(),
        "rollout_steps": rollout_steps,
        "steps": trained.steps(),
        "steps_per_second": trained.steps_per_second(),
        "summary": format!("{:10.0} steps/s", trained.steps_per_second()),
    }))
}
