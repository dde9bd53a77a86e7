//! The fast path: rows with nothing unusual in them, parsed in one pass with no field splitting.

use super::{
    batch::Batch,
    fields, number,
    plan::{Plan, Slot},
};
use crate::time::{
    spelled::{self, Stamp},
    stamps::StampFormat,
};

pub(super) struct PlainRows<'a> {
    plan: &'a Plan,
    separator: u8,
    values: Vec<f64>,
    labels: Vec<&'a str>,
}

impl<'a> PlainRows<'a> {
    /// None if no row of this table can be plain.
    pub fn new(plan: &'a Plan, separator: u8) -> Option<Self> {
        let special = plan.decimal_comma || !plan.missing.is_empty();
        (!special && b",;\t|".contains(&separator)).then(|| Self {
            plan,
            separator,
            values: vec![0.0; plan.values.len()],
            labels: vec![""; plan.groups.len()],
        })
    }

    /// Adds the row at the start of `text` and gives its length, or adds nothing and leaves it to
    /// [`Plan::read_row`], with which it must agree.
    #[inline]
    pub fn read(&mut self, text: &'a [u8], line: u64, batch: &mut Batch) -> Option<usize> {
        let (mut date, mut clock, mut symbol) = (self.plan.time.day.map(Stamp::naive), None, None);
        let mut rest = text;
        for (column, slot) in self.plan.slots.iter().enumerate() {
            if column > 0 {
                rest = rest.split_first().filter(|(first, _)| **first == self.separator)?.1;
            }
            let used = match *slot {
                Slot::Value(index) => {
                    // A field that is not empty fails the test for the separator or the line end.
                    let (value, used) = number::plain_prefix(rest).unwrap_or((f64::NAN, 0));
                    self.values[index] = value;
                    used
                }
                Slot::Time => {
                    let format = self.plan.time.format;
                    let iso = matches!(format, StampFormat::Spelled(_))
                        .then(|| spelled::iso_prefix(rest));
                    let ends = |(_, used): &(_, usize)| {
                        rest.get(*used).is_none_or(|&b| self.ends_field(b))
                    };
                    let (stamp, used) = iso.flatten().filter(ends).or_else(|| {
                        let field = self.field(rest)?;
                        Some((format.parse(field)?, field.len()))
                    })?;
                    date = Some(stamp);
                    used
                }
                Slot::Clock => clock.insert(self.field(rest)?).len(),
                Slot::Symbol => {
                    let field = self
                        .field(rest)
                        .filter(|field| field.first().is_some_and(u8::is_ascii_alphanumeric))?;
                    symbol.insert(field).len()
                }
                Slot::TimePart | Slot::Series => return None,
                Slot::Flag(codes) => self.field(rest).filter(|field| !codes.any_in(field))?.len(),
                Slot::Group(group) => {
                    let field = self.field(rest).filter(|field| !field.starts_with(b"'"))?;
                    self.labels[group] = std::str::from_utf8(field).ok()?;
                    field.len()
                }
                Slot::Skip => self.field(rest)?.len(),
            };
            rest = &rest[used..];
        }
        let end = fields::line_end(rest)?;
        let stamp = self.plan.time.finish(date?, clock)?;
        if let Some(symbol) = symbol {
            let id = match batch.symbols.expected(symbol) {
                Some(id) => id,
                None => batch.symbols.id(std::str::from_utf8(symbol).ok()?),
            };
            batch.ids.push(id);
        }
        let row = batch.len();
        for (group, label) in self.labels.iter().enumerate() {
            batch.labels_of(group).set(row, label);
        }
        batch.push(stamp, line);
        batch.values.iter_mut().zip(&self.values).for_each(|(values, &value)| values.push(value));
        Some(text.len() - rest.len() + end)
    }

    #[inline]
    fn ends_field(&self, byte: u8) -> bool {
        byte == self.separator || byte == b'\n' || byte == b'\r'
    }

    /// The field at the start of `text`, if it has no quotes and needs no trimming.
    #[inline]
    fn field<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        let length = text.iter().position(|&byte| self.ends_field(byte) || byte == b'"');
        let field = &text[..length.unwrap_or(text.len())];
        let is_bare = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_graphic);
        (is_bare(field.first()) && is_bare(field.last()) && text.get(field.len()) != Some(&b'"'))
            .then_some(field)
    }
}
