//! What each column of a table means and how its cells are read, whatever the file's format.

mod decimal_mark;
mod ticks;

use std::collections::{HashMap, HashSet};

use super::{
    batch::Batch,
    conventions::{Columns, Conventions},
    names::{self, Rivals},
    number,
    table::{Declared, Header, Rescan, Row, Table, falls},
    time_columns::TimeColumns,
    vendors::{Codes, SERIES, Vendor},
};
use crate::{
    DateOrder, LoadOptions, Zone,
    account::Notes,
    error::{Fault, excerpt, list},
    time::stamps::StampFormat,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Time,
    TimePart,
    Clock,
    Symbol,
    /// Tells the instruments of one symbol apart.
    Series,
    /// Its codes mark rows to leave out.
    Flag(&'static Codes),
    Group(usize),
    Value(usize),
    Skip,
}

#[derive(Clone, Debug)]
pub(crate) struct ValueColumn {
    pub name: String,
    /// In a table with a column for each asset.
    pub symbol: Option<String>,
    /// Text in a required column is an error; in another it drops the column.
    pub required: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub header: Vec<String>,
    pub slots: Vec<Slot>,
    pub time: TimeColumns,
    pub values: Vec<ValueColumn>,
    pub groups: Vec<String>,
    /// The names of the columns that are left out.
    pub unused: Vec<String>,
    pub decimal_comma: bool,
    pub missing: Vec<String>,
    /// Rows may end in an empty cell, so one more cell may be half of an unquoted `1,001.5`.
    pub exact_width: bool,
    pub ticks: bool,
    pub newest_first: bool,
    pub vendor: Option<&'static Vendor>,
    pub conventions: Conventions,
    /// The clock that times with no offset are on, and whose midnight begins a day.
    pub zone: Option<Zone>,
}

impl Plan {
    pub fn new(
        mut table: Table,
        options: &LoadOptions,
        rescan: Rescan,
        notes: &mut Notes,
    ) -> Result<Self, Fault> {
        options.limits.check_columns(table.header.names.len())?;
        if let Some(names) = &options.header
            && table.separator.is_none()
            && names.len() == table.header.names.len()
        {
            table.header = Header { types: table.header.types, ..Header::of(names.clone()) };
        }
        let header = table.header.names.clone();
        let vendor = Vendor::of(&table);
        let chosen = rename(&mut table, options)?;
        if let Some(vendor) = vendor {
            notes.guessed(vendor.reading);
            vendor.rename(&mut table.header.names, &chosen);
        }
        let codes = vendor.iter().flat_map(|vendor| vendor.missing).map(|&code| code.into());
        let time = match TimeColumns::find(&table, &chosen, options, rescan, notes) {
            Ok(time) => time,
            Err(fault) => {
                TimeColumns::of_one_day(&table, vendor, options, rescan, notes)?.ok_or(fault)?
            }
        };
        let mut plan = Self {
            slots: vec![Slot::Skip; header.len()],
            header,
            missing: options.missing.iter().cloned().chain(codes).collect(),
            zone: options.zone.clone().or_else(|| time.implied_zone(&table, notes)),
            time,
            vendor,
            ..Self::default()
        };
        let ends_empty =
            |row: &Row| row.cells.len() == plan.slots.len() && row.width() < row.cells.len();
        plan.exact_width = table.sample.iter().any(ends_empty);
        if plan.time.day.is_none() {
            plan.slots[plan.time.column] = Slot::Time;
        }
        plan.time.parts.iter().for_each(|&column| plan.slots[column] = Slot::TimePart);
        plan.time.clock.into_iter().for_each(|column| plan.slots[column] = Slot::Clock);
        if options.wide.is_none() {
            plan.find_symbol(&table, notes);
            plan.find_series(&table, &chosen, notes);
        }
        for (key, codes) in vendor.iter().flat_map(|vendor| vendor.flags) {
            let column = table.header.names.iter().position(|name| names::key(name) == *key);
            column.into_iter().for_each(|column| plan.slots[column] = Slot::Flag(codes));
        }

        let free = |&column: &usize| {
            let name = &table.header.names[column];
            let other_time = names::time_fit(name).is_some_and(|fit| !fit.weak);
            plan.slots[column] == Slot::Skip && !name.is_empty() && !other_time
        };
        let columns: Vec<usize> = (0..plan.slots.len()).filter(free).collect();
        plan.name_values(&table, &columns, &chosen, options, notes)?;
        if plan.ticks && plan.column_of(Slot::Symbol).is_none() {
            let series = plan.slots.iter_mut().filter(|slot| **slot == Slot::Series);
            series.for_each(|slot| *slot = Slot::Skip);
        }
        if plan.ticks {
            plan.doubt_trades(&table, notes);
        }
        plan.unused = plan.note_unused(&table, notes);
        if plan.values.is_empty() {
            let cause = format!("no column holds numbers (the columns: {})", list(&plan.header));
            return Err(table.fault(cause, "check that it is the right file"));
        }
        plan.decimal_comma = match options.decimal_comma {
            Some(comma) => comma,
            None => plan.guess_decimal_comma(&table, rescan, notes)?,
        };
        let times: Vec<i64> = table.sample.iter().filter_map(|row| plan.time.of_row(row)).collect();
        plan.newest_first = options.newest_first.unwrap_or(falls(&times));
        if plan.newest_first && options.newest_first.is_none() {
            notes.guessed("newest row first");
        }
        let values = plan.slots.iter().enumerate().filter_map(|(column, slot)| match slot {
            Slot::Value(index) => Some((column, plan.values[*index].name.as_str())),
            _ => None,
        });
        let columns = Columns {
            header: &plan.header,
            vendor,
            values: values.collect(),
            ticks: plan.ticks,
            newest_first: plan.newest_first,
        };
        plan.conventions = Conventions::find(&columns, &table, options, notes)?;
        Ok(plan)
    }

    /// For a file of this crate's own: a time, a symbol and values.
    #[cfg(feature = "parquet")]
    pub fn exact(header: Vec<String>, zone: Option<Zone>) -> Self {
        let value =
            |name: &String| ValueColumn { name: name.clone(), symbol: None, required: true };
        let values: Vec<_> = header.iter().skip(2).map(value).collect();
        let slots = [Slot::Time, Slot::Symbol]
            .into_iter()
            .chain((0..values.len()).map(Slot::Value))
            .collect();
        Self { header, slots, values, zone, ..Self::default() }
    }

    /// The value columns' names, each once.
    pub fn names(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.values
            .iter()
            .map(|value| &value.name)
            .filter(|name| seen.insert(*name))
            .cloned()
            .collect()
    }

    /// A row for each time and asset, also where the file has a column for each asset and value.
    pub fn unpivot(&self, wide: Batch, names: &[String]) -> Batch {
        if self.values.iter().all(|value| value.symbol.is_none()) {
            return wide;
        }
        let mut long = Batch::new(names.len(), 0);
        let ids: Vec<u32> = self
            .values
            .iter()
            .map(|value| long.symbols.id(value.symbol.as_deref().unwrap_or_default()))
            .collect();
        let places: HashMap<&String, usize> = names.iter().zip(0..).collect();
        // The nth time that a symbol has a name starts its nth set of rows, so repeats are compared.
        let mut repeats: HashMap<(u32, usize), usize> = HashMap::new();
        let mut starts: HashMap<(u32, usize), usize> = HashMap::new();
        for (at, (value, id)) in self.values.iter().zip(ids).enumerate() {
            let column = places[&value.name];
            let repeat = *repeats.entry((id, column)).and_modify(|count| *count += 1).or_default();
            let start = *starts.entry((id, repeat)).or_insert_with(|| {
                let start = long.len();
                wide.stamps()
                    .zip(&wide.lines)
                    .for_each(|(stamp, &line)| long.push(stamp, line.into()));
                long.ids.resize(start + wide.len(), id);
                long.values
                    .iter_mut()
                    .for_each(|values| values.resize(start + wide.len(), f64::NAN));
                start
            });
            long.values[column][start..][..wide.len()].copy_from_slice(&wide.values[at]);
            long.spoiled[column] |= wide.spoiled[at];
        }
        long.notes = wide.notes;
        long
    }

    pub fn date_order(&self) -> Option<DateOrder> {
        match self.time.format {
            StampFormat::Spelled(order) => order,
            _ => None,
        }
    }

    pub fn column_of(&self, slot: Slot) -> Option<usize> {
        self.slots.iter().position(|&known| known == slot)
    }

    /// Whether rows name their series, and leave the symbol to the file.
    pub fn has_only_series(&self) -> bool {
        self.column_of(Slot::Series).is_some() && self.column_of(Slot::Symbol).is_none()
    }

    fn find_symbol(&mut self, table: &Table, notes: &mut Notes) {
        let names = &table.header.names;
        let candidate = |column: usize| {
            let fit = names::symbol_fit(&names[column])?;
            // `id` or `code` may be a row number or a quantity; a symbol repeats or is text.
            let cells = table.filled(column);
            let is_code =
                names::key(&names[column]) == "code" && cells.iter().all(|c| !c.contains('.'));
            let repeats = cells.iter().collect::<HashSet<_>>().len() < cells.len();
            let is_id = names::key(&names[column]) == "id";
            let is_text = table.is_text(column) || table.declared(column) == Declared::Text;
            let likely = is_code || is_text && (repeats || !is_id);
            (self.slots[column] == Slot::Skip && (!fit.weak || likely)).then_some((fit, column))
        };
        let Some((fit, column)) = (0..names.len()).filter_map(candidate).min() else { return };
        if table.header.symbols.is_empty() {
            self.slots[column] = Slot::Symbol;
            if fit.weak {
                notes.guessed(format!("`{}` is the symbol", excerpt(&names[column])));
            }
        }
    }

    fn find_series(&mut self, table: &Table, chosen: &[bool], notes: &mut Notes) {
        let has_symbol = self.column_of(Slot::Symbol).is_some();
        for (column, name) in table.header.names.iter().enumerate() {
            if self.slots[column] != Slot::Skip || !SERIES.contains(&names::key(name).as_str()) {
                continue;
            }
            let cells: HashSet<&str> = table.filled(column).into_iter().collect();
            let is_code = |cell: &&str| {
                cell.len() <= 6 && !cell.contains(char::is_lowercase) && !number::is_number(cell)
            };
            if chosen[column] || cells.iter().all(is_code) && (has_symbol || cells.len() > 1) {
                self.slots[column] = Slot::Series;
                if !chosen[column] {
                    let name = excerpt(name);
                    notes.guessed(format!(
                        "`{name}` is part of the symbol, unless it is the share's"
                    ));
                }
            }
        }
    }

    fn name_values(
        &mut self,
        table: &Table,
        columns: &[usize],
        chosen: &[bool],
        options: &LoadOptions,
        notes: &mut Notes,
    ) -> Result<(), Fault> {
        let Header { names, symbols, .. } = &table.header;
        if let Some(name) = options.wide.as_ref().filter(|_| symbols.is_empty()) {
            for &column in columns {
                self.add_value(column, name.clone(), Some(names[column].clone()), true);
            }
            return Ok(());
        }
        // With a column for each asset, a name repeats for each of them.
        let mut seen = HashSet::new();
        let mut distinct: Vec<&str> =
            columns.iter().map(|&column| names[column].as_str()).collect();
        distinct.retain(|name| symbols.is_empty() || seen.insert(*name));
        let refuse = |Rivals(meaning, [a, b])| {
            let (a, b) = (excerpt(distinct[a]), excerpt(distinct[b]));
            let cause = format!("two columns, `{a}` and `{b}`, could both be the {meaning}");
            match a.eq_ignore_ascii_case(&b) {
                true => table.fault(cause, "remove one, or name them all with `header=A,B,C`"),
                false => table.fault(cause, &format!("leave one out, as with `column={b}:`")),
            }
        };
        let mut meanings = names::bar_meanings(&distinct).map_err(refuse)?;
        if options.ticks != Some(false) && symbols.is_empty() {
            let has_range =
                meanings.iter().flatten().any(|name| ["open", "high", "low"].contains(name));
            if has_range && self.are_ticks_as_bars(table, columns, &meanings, options) {
                self.ticks = true;
                let of_tick = |meaning: Option<&str>| match meaning? {
                    "close" => Some("price"),
                    "volume" => Some("size"),
                    _ => None,
                };
                meanings = meanings.into_iter().map(of_tick).collect();
            } else if has_range && options.ticks == Some(true) {
                let remedy = "read it with `load` and without `ticks=true`";
                return Err(table.fault("it holds bars, not ticks".into(), remedy));
            }
            if !has_range {
                let mut of_ticks = names::tick_meanings(&distinct).map_err(refuse)?;
                // Currencies have quotes, and a column for the last trade that stays empty.
                let price = of_ticks.iter().position(|&meaning| meaning == Some("price"));
                if let Some(at) = price.filter(|&at| !chosen[columns[at]])
                    && ["bid", "ask"].iter().all(|&side| of_ticks.contains(&Some(side)))
                    && table.filled(columns[at]).iter().all(ticks::is_zero)
                {
                    of_ticks[at] = None;
                }
                self.ticks = self.are_ticks(table, columns, &of_ticks, options)?;
                meanings = if self.ticks { of_ticks } else { meanings };
            }
        }
        if self.ticks && !meanings.contains(&Some("price")) {
            notes.guessed("prices are the middle of the bid and the ask");
        }
        let has_prices = meanings.iter().flatten().any(|&name| name == "close");
        let meanings: HashMap<&str, &str> = distinct
            .iter()
            .zip(meanings)
            .filter_map(|(name, meaning)| Some((*name, meaning?)))
            .collect();

        let mut taken: HashSet<String> = meanings.values().map(|&name| name.into()).collect();
        for &column in columns {
            let (name, meaning) = (&names[column], meanings.get(names[column].as_str()));
            let symbol = symbols.get(column).cloned();
            let plain = names::plain(name);
            match meaning {
                _ if symbol.as_ref().is_some_and(String::is_empty) => {}
                Some(_) if let Declared::Other(name_of_type) = table.declared(column) => {
                    return Err(table.unreadable(column, &name_of_type));
                }
                None if !chosen[column] && table.declared(column).is_no_number() => {}
                Some(&meaning) => {
                    if names::key(name) != names::key(meaning) && !chosen[column] {
                        notes.guessed(format!("`{}` is {meaning}", excerpt(name)));
                    }
                    self.add_value(column, meaning.into(), symbol, true);
                }
                None if self.ticks || plain.is_empty() || is_row_number(&plain) => {}
                None if names::is_group(name) && !self.groups.contains(&plain) => {
                    self.slots[column] = Slot::Group(self.groups.len());
                    self.groups.push(plain);
                }
                None if table.is_text(column) && !chosen[column] => {}
                None => {
                    let mut unique = plain.clone();
                    for number in 2.. {
                        if symbol.is_some() || taken.insert(unique.clone()) {
                            break;
                        }
                        unique =
                            format!("{plain}_{}", if number == 2 { 2 } else { column + number });
                    }
                    let required =
                        chosen[column] || !has_prices && !table.filled(column).is_empty();
                    self.add_value(column, unique, symbol, required);
                }
            }
            if matches!(self.slots[column], Slot::Value(_))
                && table.filled(column).iter().any(|c| c.ends_with('%'))
            {
                notes.guessed(format!("percentages in `{}` are divided by 100", excerpt(name)));
            }
        }
        Ok(())
    }

    fn add_value(&mut self, column: usize, name: String, symbol: Option<String>, required: bool) {
        self.slots[column] = Slot::Value(self.values.len());
        self.values.push(ValueColumn { name, symbol, required });
    }

    /// Gives the names of the columns that hold something and are left out.
    fn note_unused(&self, table: &Table, notes: &mut Notes) -> Vec<String> {
        let unused = (0..self.slots.len())
            .filter(|&column| self.slots[column] == Slot::Skip && !table.filled(column).is_empty());
        let name = |column: usize| match (self.header[column].as_str(), table.declared(column)) {
            ("", _) => format!("no. {}", column + 1),
            (name, Declared::Other(name_of_type)) => format!("`{name}` ({name_of_type})"),
            (name, _) => format!("`{name}`"),
        };
        let names: Vec<String> = unused.map(name).collect();
        if !names.is_empty() {
            notes.dropped(
                format!("column{} {}", if names.len() > 1 { "s" } else { "" }, list(&names)),
                None,
            );
        }
        names
    }
}

/// What pandas calls an index that has no name.
fn is_row_number(name: &str) -> bool {
    name.starts_with("unnamed_") || name.starts_with("__index_level_")
}

/// Applies the user's names, and says which columns have one.
fn rename(table: &mut Table, options: &LoadOptions) -> Result<Vec<bool>, Fault> {
    let original: Vec<String> = table.header.names.iter().map(|name| name.to_lowercase()).collect();
    let mut chosen = vec![false; original.len()];
    for (from, to) in &options.renames {
        if !original.contains(from) {
            let cause = format!(
                "there is no column `{}` (the columns: {})",
                excerpt(from),
                list(&table.header.names)
            );
            return Err(table.fault(cause, "correct the name given to `column`"));
        }
        for (column, name) in table.header.names.iter_mut().enumerate() {
            if original[column] == *from {
                (*name, chosen[column]) = (to.clone(), true);
            } else if !chosen[column] && !to.is_empty() && names::key(name) == names::key(to) {
                name.push_str(" in file");
            }
        }
    }
    Ok(chosen)
}
