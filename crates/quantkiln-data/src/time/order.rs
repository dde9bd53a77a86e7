//! Which number of a date such as `03/02/24` is the day, the month and the year.

use super::{DateOrder, spelled::Fields};
use crate::error::{Fault, excerpt};

const ORDERS: [DateOrder; 3] = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];

/// What a column of dates shows of their order.
#[derive(Default)]
pub(crate) struct OrderEvidence {
    /// The first date that needs an order.
    pub example: Option<String>,
    first_settled: Option<DateOrder>,
    dotted: bool,
    short_years: bool,
    previous: Option<Fields>,
    /// How often each of the three numbers changed from one date to the next.
    changes: [usize; 3],
    /// For each of [`ORDERS`], how often the dates rose and fell.
    turns: [[usize; 2]; 3],
    year_first_fails: bool,
}

impl OrderEvidence {
    pub fn see(&mut self, text: &str) {
        let Some(fields) = Fields::of(text.as_bytes()).filter(Fields::needs_order) else { return };
        self.example.get_or_insert_with(|| excerpt(text));
        self.dotted = fields.dotted;
        self.short_years = fields.numbers[2].1 < 4;
        let previous = self.previous.replace(fields).unwrap_or(fields);
        for (place, changes) in self.changes.iter_mut().enumerate() {
            *changes += usize::from(previous.numbers[place].0 != fields.numbers[place].0);
        }
        let dates = ORDERS.map(|order| fields.date(Some(order)));
        for ((order, date), [rises, falls]) in ORDERS.into_iter().zip(dates).zip(&mut self.turns) {
            if let Some((before, date)) = previous.date(Some(order)).zip(date) {
                *rises += usize::from(date > before);
                *falls += usize::from(date < before);
            }
        }
        self.year_first_fails |= dates[2].is_none();
        let settled = match dates.map(|date| date.is_some()) {
            [true, false, _] => Some(DateOrder::DayFirst),
            [false, true, _] => Some(DateOrder::MonthFirst),
            [false, false, _] if self.short_years && fields.numbers[0].0 > 31 => {
                Some(DateOrder::YearFirst)
            }
            _ => None,
        };
        self.first_settled = self.first_settled.or(settled);
    }

    /// Whether more dates would add nothing. With short years, it takes a few to see which is one.
    pub fn is_settled(&self) -> bool {
        self.order().is_some()
            && (!self.short_years || self.changes.iter().any(|&count| count >= 3))
    }

    fn first_number(&self) -> i64 {
        self.previous.map_or(0, |fields| fields.numbers[0].0)
    }

    /// Whether the year is first, if the dates show it.
    fn is_year_first(&self) -> Option<bool> {
        let [first, second, last] = self.changes;
        let [day_first, month_first, year_first] =
            self.turns.map(|[rises, falls]| rises.min(falls));
        let other = match self.first_settled {
            Some(DateOrder::YearFirst) => return Some(true),
            Some(DateOrder::MonthFirst) => month_first,
            _ => day_first,
        };
        match () {
            _ if !self.short_years || self.year_first_fails => Some(false),
            // Years change less often than months and days do, unless rows are the ends of years.
            _ if last > first.max(second) => {
                (second > 0 || self.first_number() < 28).then_some(true)
            }
            // Such as the ends of months, which only run in one direction with the year first.
            _ if 2 * year_first < other => None,
            _ => Some(false),
        }
    }

    fn order(&self) -> Option<DateOrder> {
        if self.is_year_first()? { Some(DateOrder::YearFirst) } else { self.first_settled }
    }

    /// The order once every date has been seen.
    pub fn conclude(&self) -> Option<DateOrder> {
        self.is_year_first()?;
        // Points go with day.month.year, unless that has the months race past some fixed day.
        let is_usual = self.changes[1] <= self.changes[0] || self.first_number() == 1;
        self.order().or((self.dotted && is_usual).then_some(DateOrder::DayFirst))
    }
}

/// `24-Mar-14` has its day first, but not if `24-Mar-15` follows it.
pub(crate) fn refuse_leading_years(dates: &[&str]) -> Result<(), Fault> {
    let fields: Vec<Fields> = dates
        .iter()
        .filter_map(|date| Fields::of(date.as_bytes()).filter(Fields::is_short_with_month))
        .collect();
    let changes = |place: usize| {
        fields.windows(2).filter(|pair| pair[0].numbers[place] != pair[1].numbers[place]).count()
    };
    let starts_with_a_number = |date: &&&str| date.starts_with(|c: char| c.is_ascii_digit());
    // Monthly rows keep their day too, but change their year only once in twelve.
    let are_days = 2 * changes(1) > dates.windows(2).filter(|pair| pair[0] != pair[1]).count();
    match dates.first().filter(starts_with_a_number) {
        Some(date) if are_days && changes(1) > changes(0) => Err(unclear_order(&excerpt(date))),
        _ => Ok(()),
    }
}

pub(crate) fn unclear_order(shown: &str) -> Fault {
    let rivals = match Fields::of(shown.as_bytes()) {
        Some(fields) if fields.numbers[2].1 < 4 => "day first, month first or year first",
        _ => "day first or month first",
    };
    Fault {
        unclear_order: true,
        ..Fault::new(
            format!("the date `{shown}` could be {rivals}, and no other date settles it"),
            "write dates like 2024-03-01, or set `date-order=dmy`, `mdy` or `ymd`",
        )
    }
}
