//! Another bundle in a running session.

use quantkiln_data::{Panel, format_time};

use super::Live;
use crate::{Bundle, Error, Ledger, Order, Result, error::require, ledger::Holding};

impl Live {
    /// The session under another bundle, with its positions, stops, waiting orders and equity.
    ///
    /// The new factors warm up on `history`, which must reach the session's latest bar; later rows are
    /// left for the feed. Its symbols become the session's, and must include all that are held. A bundle
    /// that differs only in its costs or rules needs no history.
    pub fn taken_over_by(&self, bundle: &Bundle, history: Option<&Panel>) -> Result<Self> {
        self.require_whole()?;
        require(self.state.filling.is_none(), "offered bars are waiting; flush them first")?;
        let mut next = match history {
            Some(history) => self.warmed_up_alike(bundle, history)?,
            None => self.going_on(bundle)?,
        };
        next.state.booked = self.state.booked.clone();
        next.carry_books(self)?;
        (0..next.symbols().len()).try_for_each(|asset| next.protect(asset))?;
        Ok(next)
    }

    fn going_on(&self, bundle: &Bundle) -> Result<Self> {
        let mut layout = bundle.layout(self.symbols())?.with_zone(self.zone().cloned());
        for name in self.layout.group_names() {
            layout =
                layout.with_group(name, self.layout.group(name).unwrap_or_default().to_vec())?;
        }
        let (mut next, playbook) = (Self::on(bundle, bundle.accept(&layout)?)?, bundle.playbook());
        if bundle.thinks_like(&self.bundle)? && next.symbols() == self.symbols() {
            next.mind.restore(bundle, self.mind.memory())?;
        } else {
            require(
                self.last_time().is_none()
                    || playbook.formulas.warm_up() == 0 && !playbook.has_models(),
                "the new strategy has other factors or models; give a history for them to warm up on",
            )?;
        }
        next.state.last_time = self.last_time();
        for (symbol, feed) in self.symbols().iter().zip(&self.state.feeds) {
            let Ok(asset) = next.asset(symbol) else { continue };
            next.state.feeds[asset] = feed.clone();
            if bundle.columns() != self.bundle.columns() {
                next.state.feeds[asset].repeats.forget(feed.last_time);
            }
        }
        Ok(next)
    }

    fn warmed_up_alike(&self, bundle: &Bundle, history: &Panel) -> Result<Self> {
        let Some(latest) = self.last_time() else { return Self::warmed_up(bundle, history) };
        let history = history.slice_rows(0..history.row_at(latest.saturating_add(1)))?;
        let needed = self.state.feeds.iter().filter_map(|feed| feed.last_time).max();
        if let Some(needed) = needed.filter(|needed| history.times().last() < Some(needed)) {
            return Err(Error::Invalid(format!(
                "the history must reach the session's latest bar, of {}",
                format_time(needed)
            )));
        }
        require(
            history.is_daily() || history.zone().is_some() == self.zone().is_some(),
            "of the history and the session only one has UTC offsets, so their times cannot be compared",
        )?;
        let feeds = self.symbols().iter().zip(&self.state.feeds);
        let splits = feeds
            .flat_map(|(symbol, feed)| feed.splits.iter().map(|&split| (symbol.as_str(), split)));
        let mut next = Self::warmed_up_after(bundle, &history, &splits.collect::<Vec<_>>())?;
        next.state.last_time = Some(latest);
        for (symbol, old) in self.symbols().iter().zip(&self.state.feeds) {
            let Ok(asset) = next.asset(symbol) else { continue };
            let feed = &mut next.state.feeds[asset];
            feed.repeats.forget(history.times().first().map(|first| first - 1));
            feed.assumed.clone_from(&old.assumed);
            old.split.into_iter().for_each(|ratio| feed.declare_split(ratio));
        }
        Ok(next)
    }

    fn carry_books(&mut self, old: &Self) -> Result<()> {
        let (from, total) = (&old.state.book, old.state.book.total(Ledger::equity));
        let places: Vec<_> = old.symbols().iter().map(|symbol| self.asset(symbol).ok()).collect();
        let book = &mut self.state.book;
        let is_alike = match (from.ledgers.len(), book.ledgers.len()) {
            (1, 1) => true,
            (before, now) => before == now && places.iter().all(Option::is_some),
        };
        let share = total / book.ledgers.len() as f64;
        let mut equities = vec![share; book.ledgers.len()];
        for (asset, (holding, place)) in from.holdings().zip(places).enumerate() {
            let Some(place) = place else {
                let is_flat =
                    holding.units == 0.0 && holding.order.is_none_or(|own| own.weight == 0.0);
                let symbol = &old.symbols()[asset];
                require(
                    is_flat,
                    &format!("{symbol} is held or ordered, and the new symbols lack it"),
                )?;
                continue;
            };
            let account = &from.ledgers[asset / from.width()];
            // A weight is a share of its account, which may now be another.
            let factor = if is_alike || share <= 0.0 { 1.0 } else { account.equity() / share };
            if is_alike && equities.len() > 1 {
                equities[place] = account.equity();
            }
            let (ledger, own) = book.ledger_of(place);
            ledger.follow(account);
            *ledger.holding_mut(own) = Holding {
                scale: self.state.feeds[place].adjustment.scale,
                stance: holding.stance * factor,
                position: holding.position * factor,
                order: holding.order.map(|order| Order { weight: order.weight * factor, ..order }),
                ..*holding
            };
        }
        for (ledger, equity) in book.ledgers.iter_mut().zip(equities) {
            ledger.deposit(equity - ledger.equity());
        }
        book.turns = from.turns;
        Ok(())
    }
}
