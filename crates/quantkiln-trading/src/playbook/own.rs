//! Code of the user's own in a playbook.

use std::{collections::BTreeMap, fmt, sync::Arc};

use factor_engine::FactorSet;
use quantkiln_scores::{Model, OwnModels};

use super::{Logic, Playbook};
use crate::{Error, Result, Strategy};

/// A strategy of the user's own, under its name.
#[derive(Clone)]
pub(crate) struct OwnStrategy {
    pub name: String,
    make: Arc<dyn Fn() -> Box<dyn Strategy + Send> + Send + Sync>,
}

impl OwnStrategy {
    fn new(name: &str, strategy: impl Strategy + Clone + Send + Sync + 'static) -> Self {
        Self { name: name.into(), make: Arc::new(move || Box::new(strategy.clone())) }
    }

    pub fn fresh(&self) -> Box<dyn Strategy + Send> {
        (self.make)()
    }
}

impl fmt::Debug for OwnStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Playbook {
    /// A strategy of your own, so that it can be bundled and traded live. The bundle saves its `name`, and
    /// [`Bundle::load_with`](crate::Bundle::load_with) takes its code again.
    ///
    /// Its [`Turn`](crate::Turn) has the prices, the volume, the models' columns, and the factors of
    /// `formulas` with the columns that they read. The set may be empty. A live session keeps all those
    /// rows, and [starts](Strategy::start) the strategy on them before each decision.
    pub fn own(
        name: &str,
        strategy: impl Strategy + Clone + Send + Sync + 'static,
        formulas: FactorSet,
    ) -> Result<Self> {
        let formulas =
            if formulas.is_empty() { formulas.with("last_price", "close")? } else { formulas };
        let last_seen = strategy.last_seen();
        Ok(Self {
            last_seen,
            ..Self::of(Logic::Own(OwnStrategy::new(name, strategy)), formulas.for_strategy(true)?)
        })
    }
}

/// The strategies and models of your own that a [`Bundle`](crate::Bundle) names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OwnCode {
    strategies: BTreeMap<String, OwnStrategy>,
    pub(crate) models: OwnModels,
}

impl OwnCode {
    /// As it was given to [`Playbook::own`].
    pub fn with_strategy(
        mut self,
        name: &str,
        strategy: impl Strategy + Clone + Send + Sync + 'static,
    ) -> Self {
        self.strategies.insert(name.into(), OwnStrategy::new(name, strategy));
        self
    }

    /// As [`OwnModels::with`], for a scorer's models.
    pub fn with_model(
        self,
        kind: &str,
        read: impl Fn(&[u8]) -> quantkiln_scores::Result<Box<dyn Model>> + Send + Sync + 'static,
    ) -> Self {
        Self { models: self.models.with(kind, read), ..self }
    }

    pub(crate) fn strategy(&self, name: &str) -> Result<OwnStrategy> {
        self.strategies.get(name).cloned().ok_or_else(|| {
            Error::Invalid(format!(
                "the strategy `{name}` is its maker's own code; load it from Rust, and give that with `Bundle::load_with`"
            ))
        })
    }
}
