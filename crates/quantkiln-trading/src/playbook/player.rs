//! A playbook in a backtest.

use std::{borrow::Cow, ops::Range};

use factor_engine::{Engine, Factors};
use quantkiln_core::Device;

use super::{Decider, Logic, Playbook};
use crate::{Accounts, Error, Market, Result, Strategy, Turn, error::require};

pub(crate) struct Player<'a> {
    playbook: Playbook,
    engine: Option<Engine>,
    /// Those that were computed for it, if it is not to do that itself.
    given: Option<&'a Factors>,
    /// Each factor's values, in the set's order.
    columns: Vec<Cow<'a, [f64]>>,
    decider: Option<Decider>,
}

impl<'a> Player<'a> {
    pub fn new(playbook: Playbook, engine: Option<Engine>) -> Self {
        Self { playbook, engine, given: None, columns: Vec::new(), decider: None }
    }

    pub fn on(playbook: Playbook, factors: &'a Factors) -> Self {
        Self { given: Some(factors), ..Self::new(playbook, None) }
    }

    /// For a search, which knows that the factors fit.
    pub fn started(
        playbook: Playbook,
        factors: &'a Factors,
        market: &Market,
        first_row: usize,
    ) -> Result<Self> {
        let columns = factors.names().filter_map(|name| factors.values(name)).collect();
        let mut player = Self { columns, ..Self::new(playbook, None) };
        player.get_ready(market, first_row)?;
        Ok(player)
    }

    fn get_ready(&mut self, market: &Market, first_row: usize) -> Result<()> {
        let (assets, calendar) = (market.bars().assets(), market.calendar());
        let mut decider = Decider::new(&self.playbook, assets)?;
        if let Logic::Policy(policy) = &self.playbook.logic {
            let reach =
                |asset| calendar.row_before(asset, first_row, policy.lookback()).unwrap_or(0);
            let rows = (0..assets).map(reach).min().unwrap_or(0)..first_row;
            for row in rows.filter(|&row| calendar.open_rows(row..row + 1) > 0) {
                let value =
                    |factor: usize, asset: usize| self.columns[factor][row * assets + asset];
                decider.observe(&value, &|asset| market.has_close(row, asset));
            }
        }
        self.decider = Some(decider);
        Ok(())
    }
}

impl Strategy for Player<'_> {
    fn start(&mut self, market: &Market, rows: Range<usize>) -> Result<()> {
        if let Some(factors) = self.given {
            let (own, bars) = (factors.panel(), market.bars());
            let fits = factors.names().eq(self.playbook.formulas.names())
                && own.symbols() == bars.symbols()
                && own.times().get(..rows.end) == bars.times().get(..rows.end);
            require(fits, "the factors are of other formulas or other bars")?;
            *self = Self {
                given: self.given,
                ..Self::started(self.playbook.clone(), factors, market, rows.start)?
            };
            return Ok(());
        }
        let engine = self.engine.clone().map_or_else(|| Engine::new(Device::Cpu), Ok)?;
        let factors = engine.run(&self.playbook.formulas, &self.playbook.inputs(market.bars())?)?;
        let owned = |name| Some(Cow::Owned(factors.values(name)?.into_owned()));
        self.columns = factors.names().filter_map(owned).collect();
        self.get_ready(market, rows.start)
    }

    fn decide(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let (assets, columns) = (turn.symbols().len(), &self.columns);
        let (first, end) = (turn.row * assets, (turn.row + 1) * assets);
        let Some(decider) = self.decider.as_mut().filter(|_| end <= columns[0].len()) else {
            return Err(Error::Invalid(
                "a playbook's strategy must first be started on the market".into(),
            ));
        };
        decider.decide(&|factor, asset| columns[factor][first + asset], turn.book)
    }

    fn rests_until(&self, turn: &Turn<'_>) -> usize {
        let (assets, next) = (turn.symbols().len(), turn.row + 1);
        let alarm = self.decider.as_ref().and_then(|decider| decider.alarm(turn.book));
        let ahead = alarm.and_then(|alarm| self.columns[alarm].get(next * assets..));
        next + ahead.map_or(0, quiet_cells) / assets
    }

    fn accounts(&self) -> Accounts {
        self.playbook.accounts()
    }

    fn last_seen(&self) -> Option<i64> {
        self.playbook.last_seen()
    }
}

/// How many values at the start are zero or missing. Whole blocks are tested at once, which vectorises.
fn quiet_cells(values: &[f64]) -> usize {
    const BLOCK: usize = 16;
    let is_loud = |value: &f64| value.abs() > 0.0;
    let is_quiet =
        |block: &&[f64; BLOCK]| !block.iter().fold(false, |any, value| any | is_loud(value));
    let skipped = BLOCK * values.as_chunks().0.iter().take_while(is_quiet).count();
    skipped + values[skipped..].iter().take_while(|value| !is_loud(value)).count()
}
