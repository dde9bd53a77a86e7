use super::stepper::Stepper;
use crate::{Actor, BatchEnv, Result, error::require, nn::Shape};

/// The most that [`evaluate`] plays.
pub const MOST_EPISODES: usize = 1_000_000;

/// The raw returns of `episodes` episodes, which must end by themselves.
///
/// Each environment gets a fixed share of them. Taking the first to finish would favour short ones.
pub fn evaluate(
    env: &mut dyn BatchEnv,
    actor: &mut Actor,
    episodes: usize,
    seed: u64,
) -> Result<Vec<f64>> {
    require(episodes <= MOST_EPISODES, "an evaluation plays at most 1,000,000 episodes")?;
    require_fit(env, &actor.description.shape)?;
    let envs = env.envs();
    let mut owed: Vec<usize> =
        (0..envs).map(|env| episodes / envs + usize::from(env < episodes % envs)).collect();
    let (mut stepper, mut returns) = (Stepper::start(env, seed)?, Vec::new());
    actor.forget_all();
    while returns.len() < episodes {
        let observations = stepper.episodes.observations.clone();
        let actions = match stepper.masks()? {
            Some(masks) => actor.act_masked(&observations, masks)?,
            None => actor.act(&observations)?,
        };
        stepper.step(0..envs, actions.as_action(), |env, total| {
            actor.forget(env);
            if owed[env] > 0 {
                owed[env] -= 1;
                returns.push(total);
            }
        })?;
    }
    actor.forget_all();
    Ok(returns)
}

pub(super) fn require_fit(env: &dyn BatchEnv, shape: &Shape) -> Result<()> {
    require(env.envs() > 0, "a batch needs at least one environment")?;
    let (own, other) = (shape.observation_len, env.observation_len());
    require(
        own == other,
        &format!(
            "the policy takes observations of {own} values, and the environment gives {other}"
        ),
    )?;
    require(
        env.action_space() == shape.action_space,
        "the policy has another action space than the environment",
    )
}
