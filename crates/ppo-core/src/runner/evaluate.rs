use rand::{RngExt, SeedableRng, seq::IteratorRandom};

use super::stepper::Stepper;
use crate::{ActionSpace, Actions, Actor, BatchEnv, Generator, Result, error::require, nn::Shape};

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
    require_fit(env, &actor.description.shape)?;
    actor.forget_all();
    let returns = play(env, episodes, seed, |observations, masks, ended| {
        ended.iter().for_each(|&env| actor.forget(env));
        match masks {
            Some(masks) => actor.act_masked(observations, masks),
            None => actor.act(observations),
        }
    });
    actor.forget_all();
    returns
}

/// The same for actions that are drawn evenly from the legal ones, which any policy should beat. A
/// number with no bound is drawn from a range of 2.
pub fn evaluate_random(env: &mut dyn BatchEnv, episodes: usize, seed: u64) -> Result<Vec<f64>> {
    let (space, envs, mut rng) = (env.action_space(), env.envs(), Generator::seed_from_u64(seed));
    space.validate()?;
    require(envs > 0, "a batch needs at least one environment")?;
    play(env, episodes, seed, |_, masks, _| {
        let mut actions = Actions::default();
        for env in 0..envs {
            for group in space.ranges() {
                let first = env * space.outputs() + group.start;
                let legal = (0..group.len()).filter(|own| masks.is_none_or(|all| all[first + own]));
                actions.indices.extend(legal.choose(&mut rng));
            }
            if let ActionSpace::Continuous(bounds) = &space {
                actions.values.extend(bounds.iter().map(|&(low, high)| {
                    let start = if low.is_finite() { low } else { high.min(1.0) - 2.0 };
                    let end = if high.is_finite() { high } else { start + 2.0 };
                    let share = rng.random::<f32>();
                    start * (1.0 - share) + end * share
                }));
            }
        }
        Ok(actions)
    })
}

/// `act` gets the observations, any masks, and the environments whose episodes have just ended.
fn play(
    env: &mut dyn BatchEnv,
    episodes: usize,
    seed: u64,
    mut act: impl FnMut(&[f32], Option<&[bool]>, &[usize]) -> Result<Actions>,
) -> Result<Vec<f64>> {
    require(episodes <= MOST_EPISODES, "an evaluation plays at most 1,000,000 episodes")?;
    let envs = env.envs();
    let mut owed: Vec<usize> =
        (0..envs).map(|env| episodes / envs + usize::from(env < episodes % envs)).collect();
    let (mut stepper, mut returns, mut ended) =
        (Stepper::start(env, seed)?, Vec::new(), Vec::new());
    while returns.len() < episodes {
        let observations = stepper.episodes.observations.clone();
        let actions = act(&observations, stepper.masks()?, &std::mem::take(&mut ended))?;
        stepper.step(0..envs, actions.as_action(), |env, total| {
            ended.push(env);
            if owed[env] > 0 {
                owed[env] -= 1;
                returns.push(total);
            }
        })?;
    }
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
