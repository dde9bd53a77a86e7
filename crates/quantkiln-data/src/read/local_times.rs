//! Times on a zone's clock, turned into UTC.

use std::collections::HashMap;

use super::{batch::Batch, plan::Plan};
use crate::{
    error::Fault,
    format_time,
    time::{DAY, LocalTime, Offsets, SECOND, spelled::Stamp},
};

/// Remembers each symbol's last time in an hour that the clocks repeat, as only the order of the
/// rows tells the first such hour from the second.
#[derive(Debug, Default)]
pub(crate) struct LocalTimes {
    in_repeated_hour: HashMap<String, i64>,
}

impl LocalTimes {
    pub fn convert(&mut self, batch: &mut Batch, plan: &Plan) -> Result<(), Fault> {
        let Some(zone) = &plan.zone else { return Ok(()) };
        let mut offsets = Offsets::new(Some(zone));
        let mut last_offset = 0;
        for row in 0..batch.len() {
            let Stamp { nanos: local, offset: None } = batch.stamp(row) else { continue };
            // Days away from any change of the clocks, the last offset still holds.
            let guess = local - last_offset;
            let utc = if offsets.is_steady_at(guess, last_offset) {
                guess
            } else {
                match zone.resolve(local) {
                    LocalTime::Once(utc) => utc,
                    // Some zones skip midnight, and a date is still a date.
                    LocalTime::Skipped(utc) if local % DAY == 0 => utc,
                    LocalTime::Skipped(_) => {
                        let cause = format!(
                            "{} never happened in {zone}, as the clocks went forward",
                            format_time(local)
                        );
                        let fault = Fault::new(cause, "check the setting `zone`");
                        return Err(fault.at(batch.lines[row].into()));
                    }
                    LocalTime::Twice(early, late) => {
                        let symbol =
                            batch.symbols.names.get(batch.id(row)).cloned().unwrap_or_default();
                        self.choose(symbol, early, late, plan)
                    }
                }
            };
            last_offset = local - utc;
            batch.set_stamp(row, Stamp { nanos: utc, offset: Some((last_offset / SECOND) as i32) });
        }
        Ok(())
    }

    fn choose(&mut self, symbol: String, early: i64, late: i64, plan: &Plan) -> i64 {
        let (first, second, direction) =
            if plan.newest_first { (late, early, -1) } else { (early, late, 1) };
        let previous =
            self.in_repeated_hour.get(&symbol).filter(|time| time.abs_diff(first) < DAY as u64);
        // Ticks may share a time, and bars may not.
        let is_past =
            previous.is_some_and(|time| (first - time) * direction < i64::from(!plan.ticks));
        let utc = if is_past { second } else { first };
        self.in_repeated_hour.insert(symbol, utc);
        utc
    }
}
