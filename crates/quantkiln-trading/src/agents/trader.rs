//! A trained policy in a playbook.

use std::{path::Path, sync::Arc};

use ppo_core::{Action, Actor, Policy};
use quantkiln_core::{Device, run_folder::names::POLICY};
use quantkiln_data::Panel;
use serde_json::{Value, json};

use super::{
    Agent, from_json,
    task::{self, Task},
};
use crate::{
    Accounts, Playbook, Result,
    book::Book,
    error::require,
    ledger::Holding,
    playbook::{Controller, Logic, PolicyModel},
};

#[derive(Debug)]
pub(crate) struct Trader {
    pub(super) task: Task,
    pub(super) policy: Policy,
}

impl Trader {
    pub fn decode(settings: Value, weights: &[u8]) -> Result<Self> {
        let task: Task = from_json(settings)?;
        task.validate()?;
        Ok(Self { task, policy: Policy::from_bytes(weights)? })
    }
}

impl Playbook {
    /// With another policy for the same task, if it has one.
    pub(super) fn with_policy(&self, policy: &Policy) -> Self {
        let mut playbook = self.clone();
        if let Some((agent, _)) = Agent::of(self) {
            playbook.logic =
                Logic::Policy(Arc::new(Trader { task: agent.task, policy: policy.clone() }));
        }
        playbook
    }
}

impl PolicyModel for Trader {
    fn accounts(&self) -> Accounts {
        self.task.accounts()
    }

    fn needs_its_symbols(&self) -> bool {
        self.accounts() == Accounts::Shared
    }

    fn describe(&self) -> String {
        let what = if self.needs_its_symbols() { "a portfolio" } else { "each asset's position" };
        format!("a PPO policy sets {what} from its factors")
    }

    fn lookback(&self) -> usize {
        self.task.lookback
    }

    fn controller(&self, like: &Panel, features: usize) -> Result<Box<dyn Controller>> {
        let (Self { task, policy }, assets) = (self, like.assets());
        let fits = policy.observation_len() == task.observation_len(assets, features)
            && *policy.action_space() == task.action_space(assets);
        require(
            fits,
            "the policy was trained with other features, actions, lookback or number of assets",
        )?;
        let windows = vec![task::unknown(task.lookback, features); assets];
        // One bar's few rows never repay a GPU, and the CPU gives the same actions on any machine.
        Ok(Box::new(PolicyController {
            task: task.clone(),
            actor: policy.actor(Device::Cpu)?,
            features,
            windows,
        }))
    }

    fn encode(&self) -> Result<(Value, Vec<u8>)> {
        Ok((json!(self.task), self.policy.to_bytes()?))
    }

    fn save(&self, folder: &Path, label: &str) -> Result<()> {
        Ok(self.policy.save(folder.join(format!("{label}{POLICY}")))?)
    }
}

struct PolicyController {
    task: Task,
    actor: Actor,
    features: usize,
    /// Each asset's latest bars.
    windows: Vec<Vec<f32>>,
}

impl Controller for PolicyController {
    fn observe(
        &mut self,
        _: i64,
        value: &dyn Fn(usize, usize) -> f64,
        has_close: &dyn Fn(usize) -> bool,
    ) {
        let is_portfolio = self.task.accounts() == Accounts::Shared;
        for (asset, window) in self.windows.iter_mut().enumerate() {
            let is_open = has_close(asset);
            if is_open || is_portfolio {
                window.rotate_left(self.features + 1);
                let newest = window.len() - self.features - 1;
                let value = |feature| if is_open { value(feature, asset) } else { f64::NAN };
                task::encode(value, &mut window[newest..]);
            }
        }
    }

    fn decide(&mut self, book: &mut Book) -> Result<()> {
        let (len, count) =
            (self.task.observation_len(self.windows.len(), self.features), book.ledgers.len());
        let mut observations = vec![0.0; count * len];
        let accounts = book.ledgers.iter().zip(self.windows.chunks(book.width()));
        for ((ledger, windows), observation) in accounts.zip(observations.chunks_mut(len)) {
            self.task.observe(ledger, |asset| &windows[asset], observation);
        }
        let before = self.actor.memory().to_vec();
        let actions = self.actor.act(&observations)?;
        let mut memory = self.actor.memory().to_vec();
        let (indices, values) = (actions.as_action().indices(), actions.as_action().values());
        for (account, ledger) in book.ledgers.iter_mut().enumerate() {
            if !ledger.holdings().iter().any(Holding::is_tradable) {
                // For a closed market no time passes.
                let own = account * memory.len() / count..(account + 1) * memory.len() / count;
                own.for_each(|at| memory[at] = before.get(at).copied().unwrap_or(0.0));
                continue;
            }
            let action = match indices.get(account..=account) {
                Some(choice) => Action::discrete(choice),
                None => Action::continuous(
                    &values[account * values.len() / count..][..values.len() / count],
                ),
            };
            self.task.act(ledger, action);
        }
        self.actor.remember(memory);
        Ok(())
    }

    fn state(&self) -> Value {
        json!((&self.windows, self.actor.memory()))
    }

    fn restore(&mut self, state: Value) -> Result<()> {
        let (windows, memory): (Vec<Vec<f32>>, _) = from_json(state)?;
        let fits = windows.iter().map(Vec::len).eq(self.windows.iter().map(Vec::len));
        require(fits, "the saved state does not fit the policy")?;
        self.windows = windows;
        self.actor.remember(memory);
        Ok(())
    }
}
