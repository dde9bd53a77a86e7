//! What a live session computes from each row: its models' columns, its factors and its orders.

use factor_engine::{Dtype, Stream, StreamState};
use quantkiln_data::{IN_UNIVERSE, Panel, Zone};
use quantkiln_scores::ScoreStream;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{members::Members, own::Hosted};
use crate::{
    Bundle, FORECAST, FUNDING, Result,
    book::Book,
    error::require,
    market::Selector,
    playbook::{Decider, LiveForecast, Logic, is_read},
};

pub(super) struct Mind {
    members: Option<Members>,
    /// The latest row of the column `in_universe`; empty with no universe.
    flags: Vec<f64>,
    forecast: Option<Box<dyn LiveForecast>>,
    scorers: Vec<ScoreStream>,
    stream: Stream,
    own: Option<Hosted>,
    pub decider: Decider,
}

/// All that a [`Mind`] has taken in.
#[derive(Serialize, Deserialize)]
pub(super) struct Memory {
    factors: StreamState,
    policy: Option<Value>,
    forecast: Option<Value>,
    #[serde(default)]
    scorers: Vec<StreamState>,
    #[serde(default)]
    universe: Option<StreamState>,
}

impl Mind {
    pub fn new(bundle: &Bundle, layout: &Panel, intraday: bool) -> Result<Self> {
        let playbook = bundle.playbook();
        let is_sure = |asset| layout.zone_of(asset).is_none_or(Zone::knows_future_changes);
        let mut sets =
            playbook.scorers().map(|(_, own)| own.features()).chain([&playbook.formulas]);
        require(
            !intraday
                || !sets.any(|set| set.reads_the_clock())
                || (0..layout.assets()).all(is_sure),
            "the bars give only offsets, so the time of day would be wrong after a change of clocks; \
            make the strategy from bars read with `zone=NAME`",
        )?;
        // A history's own universe does not count, as later bars would not bring it.
        let inputs = layout.only_columns(|name| {
            name != IN_UNIVERSE || bundle.columns().iter().any(|known| known == name)
        });
        let add = |inputs: Panel, name| inputs.with_column(name, []);
        let inputs = bundle.derived_prices().try_fold(inputs, add)?;
        let members = Members::of(bundle, &inputs)?;
        let inputs = members
            .iter()
            .map(|_| IN_UNIVERSE)
            .chain(playbook.columns_added())
            .try_fold(inputs, add)?;
        Ok(Self {
            members,
            flags: Vec::new(),
            forecast: playbook
                .forecast
                .as_ref()
                .map(|model| model.live(layout, intraday))
                .transpose()?,
            scorers: playbook
                .scorers()
                .map(|(_, own)| own.stream(&inputs))
                .collect::<Result<_, _>>()?,
            stream: Stream::new(&playbook.formulas, &inputs, Dtype::F64)?,
            own: if let Logic::Own(own) = &playbook.logic {
                Some(Hosted::new(own.fresh()))
            } else {
                None
            },
            decider: Decider::new(playbook, layout)?,
        })
    }

    /// Takes in a row of the bundle's columns and derived prices, all adjusted.
    pub fn compute<'a>(
        &mut self,
        bundle: &'a Bundle,
        layout: &Panel,
        time: i64,
        mut columns: Vec<(&'a str, Vec<f64>)>,
        known_forecast: Option<&[f64]>,
    ) -> Result<()> {
        let playbook = bundle.playbook();
        if let Some(members) = &mut self.members {
            let flags = members.push(layout, time, &borrowed(&columns))?;
            columns.push((IN_UNIVERSE, flags));
        }
        if let Some((_, flags)) = columns.iter().find(|(name, _)| *name == IN_UNIVERSE) {
            self.flags.clone_from(flags);
        }
        if let Some(forecast) = &mut self.forecast {
            let values = forecast.push(time, &borrowed(&columns), known_forecast)?;
            columns.push((FORECAST, values));
        }
        for (name, scorer) in playbook.scorers.names().zip(&mut self.scorers) {
            let values = scorer.push(time, &borrowed(&columns))?;
            columns.push((name, values));
        }
        let mut columns = borrowed(&columns);
        let is_read = |name: &str| is_read(&playbook.formulas, name);
        let read: Vec<_> = columns.iter().copied().filter(|(name, _)| is_read(name)).collect();
        self.stream.push(time, &read)?;
        if let Some(own) = &mut self.own {
            columns.retain(|&(name, _)| name != FUNDING || is_read(name));
            columns.extend(playbook.formulas.names().zip(latest_factors(bundle, &self.stream)));
            own.observe(time, &columns);
        }
        Ok(())
    }

    pub fn has_universe(&self) -> bool {
        self.members.is_some() || !self.flags.is_empty()
    }

    /// Whether the asset was in the universe in the latest row, if there is a universe.
    pub fn is_member(&self, asset: usize) -> Option<bool> {
        self.flags.get(asset).map(|flag| flag.abs() > 0.0)
    }

    /// The date after which its list of members has none, if that list has ended.
    pub fn last_member_date(&self) -> Option<i64> {
        if let Some(Members::Listed(.., last)) = &self.members { *last } else { None }
    }

    /// Leaves an asset out of later cross-sections.
    pub fn delist(&mut self, asset: usize) {
        let condition = self.members.as_mut().and_then(Members::stream);
        condition.into_iter().chain([&mut self.stream]).for_each(|stream| stream.delist(asset));
    }

    /// On the latest row: places orders if it `trades`, and otherwise takes it as history.
    pub fn decide(
        &mut self,
        bundle: &Bundle,
        layout: &Panel,
        time: i64,
        book: &mut Book,
        trades: bool,
    ) -> Result<()> {
        let factors = latest_factors(bundle, &self.stream);
        let value = |factor: usize, asset: usize| factors[factor][asset];
        if !trades {
            self.decider.observe(time, &value, &|asset| book.holding(asset).priced);
            return Ok(());
        }
        self.own
            .iter_mut()
            .try_for_each(|own| own.decide(layout, bundle.costs(), bundle.rules(), book))?;
        self.decider.decide(time, &value, book)
    }

    /// Each factor's latest values, in the set's order.
    pub fn factors(&self, bundle: &Bundle) -> Vec<&[f64]> {
        latest_factors(bundle, &self.stream)
    }

    pub fn memory(&self) -> Memory {
        let controller = self.decider.controller.as_ref().map(|controller| controller.state());
        Memory {
            factors: self.stream.state(),
            policy: controller.or_else(|| self.own.as_ref().map(Hosted::state)),
            forecast: self.forecast.as_ref().map(|forecast| forecast.state()),
            scorers: self.scorers.iter().map(ScoreStream::state).collect(),
            universe: self.members.as_ref().and_then(Members::state),
        }
    }

    pub fn restore(&mut self, bundle: &Bundle, memory: Memory) -> Result<()> {
        let stream = Stream::restore(&bundle.playbook().formulas, memory.factors)?;
        let fits =
            stream.symbols() == self.stream.symbols() && memory.scorers.len() == self.scorers.len();
        require(fits, "its parts do not fit its symbols")?;
        self.stream = stream;
        if let (Some(Selector::Condition(set)), Some(stream)) =
            (bundle.selector(), self.members.as_mut().and_then(Members::stream))
        {
            let restored = memory.universe.map(|state| Stream::restore(set, state)).transpose()?;
            let restored = restored.filter(|restored| restored.symbols() == stream.symbols());
            *stream = restored
                .ok_or(crate::Error::Invalid("its universe does not fit its symbols".into()))?;
        }
        self.scorers
            .iter_mut()
            .zip(memory.scorers)
            .try_for_each(|(own, state)| own.restore(state))?;
        match (&mut self.decider.controller, &mut self.own, memory.policy.unwrap_or_default()) {
            (Some(controller), _, state) => controller.restore(state)?,
            (_, Some(own), state) => own.restore(state, self.stream.symbols().len())?,
            _ => {}
        }
        self.forecast
            .as_mut()
            .map_or(Ok(()), |model| model.restore(memory.forecast.unwrap_or_default()))
    }
}

fn borrowed<'a>(columns: &'a [(&str, Vec<f64>)]) -> Vec<(&'a str, &'a [f64])> {
    columns.iter().map(|(name, values)| (*name, &values[..])).collect()
}

fn latest_factors<'a>(bundle: &Bundle, stream: &'a Stream) -> Vec<&'a [f64]> {
    bundle.playbook().formulas.names().filter_map(|name| stream.values(name)).collect()
}
