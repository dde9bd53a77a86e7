//! A strategy of the user's own in a live session.

use quantkiln_data::Panel;
use serde_json::{Value, json};

use crate::{
    Costs, Market, Result, Rules, Strategy, Turn,
    book::Book,
    error::{from_json, require},
};

type SavedColumn = (String, Vec<Option<f64>>);

/// A [`Turn`] shows all the past, so that is kept.
pub(super) struct Hosted {
    strategy: Box<dyn Strategy + Send>,
    times: Vec<i64>,
    columns: Vec<(String, Vec<f64>)>,
}

impl Hosted {
    pub fn new(strategy: Box<dyn Strategy + Send>) -> Self {
        Self { strategy, times: Vec::new(), columns: Vec::new() }
    }

    pub fn observe(&mut self, time: i64, row: &[(&str, &[f64])]) {
        if self.times.is_empty() {
            self.columns = row.iter().map(|&(name, _)| (name.into(), Vec::new())).collect();
        }
        self.times.push(time);
        self.columns.iter_mut().zip(row).for_each(|((_, all), (_, new))| all.extend(*new));
    }

    /// Decides on the latest row.
    pub fn decide(
        &mut self,
        layout: &Panel,
        costs: Costs,
        rules: &Rules,
        book: &mut Book,
    ) -> Result<()> {
        let bars = Panel::new(self.times.clone(), layout.symbols().to_vec())?;
        let bars = bars.with_zone(layout.zone().cloned()).with_groups_of(layout);
        let add =
            |bars: Panel, (name, values): &(String, Vec<f64>)| bars.with_column(name, &values[..]);
        let market = Market::new(&self.columns.iter().try_fold(bars, add)?, costs)?.keeping(rules);
        let (row, state) = (self.times.len() - 1, self.strategy.state());
        self.strategy.start(&market, row..row + 1)?;
        // A strategy may clear itself when it starts.
        if book.turns > 0 && !state.is_empty() {
            self.strategy.restore(&state)?;
        }
        self.strategy.decide(&mut Turn { market: &market, row, book })
    }

    pub fn state(&self) -> Value {
        json!((self.strategy.state(), &self.times, &self.columns))
    }

    pub fn restore(&mut self, state: Value, assets: usize) -> Result<()> {
        let (own, times, columns): (String, Vec<i64>, Vec<SavedColumn>) = from_json(state)?;
        let fits = columns.iter().all(|(_, values)| values.len() == times.len() * assets);
        require(fits, "the saved bars do not fit the session's symbols")?;
        let whole = |values: Vec<Option<f64>>| {
            values.into_iter().map(|own| own.unwrap_or(f64::NAN)).collect()
        };
        self.columns = columns.into_iter().map(|(name, values)| (name, whole(values))).collect();
        self.times = times;
        if own.is_empty() { Ok(()) } else { self.strategy.restore(&own) }
    }
}
