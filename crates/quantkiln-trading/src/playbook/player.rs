//! A playbook in a backtest.

use std::{borrow::Cow, ops::Range};

use factor_engine::{Engine, Factors};
use quantkiln_core::Device;
use quantkiln_data::{IN_UNIVERSE, Panel};

use super::{Decider, Logic, Playbook, only_what_is_read};
use crate::{Accounts, Error, Market, OHLC, Result, Strategy, Turn, error::require};

pub(crate) struct Player<'a> {
    playbook: Playbook,
    engine: Option<Engine>,
    /// Those that were computed for it, if it is not to do that itself.
    given: Option<&'a Factors>,
    /// Each factor's values, in the set's order.
    columns: Vec<Cow<'a, [f64]>>,
    decider: Option<Decider>,
    /// A strategy of the user's own, and the market as it is shown to that.
    own: Option<(Box<dyn Strategy + Send>, Market)>,
}

impl<'a> Player<'a> {
    pub fn new(playbook: Playbook, engine: Option<Engine>) -> Self {
        Self { playbook, engine, given: None, columns: Vec::new(), decider: None, own: None }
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

    /// Starts any strategy of the user's own, on the columns that a live session would have.
    fn host(
        &mut self,
        market: &Market,
        bars: &Panel,
        factors: &Factors,
        rows: Range<usize>,
    ) -> Result<()> {
        let Logic::Own(own) = &self.playbook.logic else { return Ok(()) };
        let read = self.playbook.columns_read().chain(self.playbook.columns_added());
        let shown: Vec<&str> = read.chain(OHLC).chain(["volume", IN_UNIVERSE]).collect();
        let add =
            |bars: Panel, name| bars.with_column(name, factors.values(name).unwrap_or_default());
        let bars =
            factors.names().try_fold(bars.only_columns(|name| shown.contains(&name)), add)?;
        let (strategy, market) = self.own.insert((own.fresh(), market.showing(bars)));
        strategy.start(market, rows)
    }

    fn get_ready(&mut self, market: &Market, first_row: usize) -> Result<()> {
        let (assets, calendar) = (market.bars().assets(), market.calendar());
        let mut decider = Decider::new(&self.playbook, market.bars())?;
        if let Logic::Policy(policy) = &self.playbook.logic {
            let reach =
                |asset| calendar.row_before(asset, first_row, policy.lookback()).unwrap_or(0);
            let rows = (0..assets).map(reach).min().unwrap_or(0)..first_row;
            for row in rows.filter(|&row| calendar.open_rows(row..row + 1) > 0) {
                let value =
                    |factor: usize, asset: usize| self.columns[factor][row * assets + asset];
                decider.observe(market.bars().times()[row], &value, &|asset| {
                    market.has_close(row, asset)
                });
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
            require(
                !matches!(self.playbook.logic, Logic::Own(_)),
                "a strategy of your own computes its factors itself; use `strategy`",
            )?;
            *self = Self {
                given: self.given,
                ..Self::started(self.playbook.clone(), factors, market, rows.start)?
            };
            return Ok(());
        }
        let engine = self.engine.clone().map_or_else(|| Engine::new(Device::Cpu), Ok)?;
        self.playbook = self.playbook.clone().for_market(market)?;
        let bars = self.playbook.with_model_columns(market.bars())?;
        let factors = engine.run(
            &self.playbook.formulas,
            &only_what_is_read(&self.playbook.formulas, bars.clone()),
        )?;
        self.host(market, &bars, &factors, rows.clone())?;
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
        if let Some((strategy, market)) = &mut self.own {
            strategy.decide(&mut Turn { market, row: turn.row, book: turn.book })?;
        }
        decider.decide(turn.time(), &|factor, asset| columns[factor][first + asset], turn.book)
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
