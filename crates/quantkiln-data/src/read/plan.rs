//! What each column of a table means and how its cells are read, whatever the file's format.

use std::collections::{HashMap, HashSet};

use super::{
    batch::Batch,
    conventions::{Columns, Conventions},
    names::{self, Rivals},
    number::MarkEvidence,
    table::{Header, Rescan, Row, Table, falls},
    time_columns::TimeColumns,
    vendors::Vendor,
};
use crate::{
    DateOrder, LoadOptions, Zone,
    account::Notes,
    error::{Fault, excerpt, list},
    time::{DAY, MINUTE, spelled::Fields, stamps::StampFormat},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Time,
    TimePart,
    Clock,
    Symbol,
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
        let header = table.header.names.clone();
        let chosen = rename(&mut table, options)?;
        let vendor = Vendor::of(&header);
        if let Some(vendor) = vendor {
            notes.guessed(vendor.reading);
            vendor.rename(&mut table.header.names, &chosen);
        }
        let codes = vendor.iter().flat_map(|vendor| vendor.missing).map(|&code| code.into());
        let time = TimeColumns::find(&table, &chosen, options, rescan, notes)?;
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
        plan.slots[plan.time.column] = Slot::Time;
        plan.time.parts.iter().for_each(|&column| plan.slots[column] = Slot::TimePart);
        plan.time.clock.into_iter().for_each(|column| plan.slots[column] = Slot::Clock);
        if options.wide.is_none() {
            plan.find_symbol(&table, notes);
        }

        let free = |&column: &usize| {
            let name = &table.header.names[column];
            let other_time = names::time_fit(name).is_some_and(|fit| !fit.weak);
            plan.slots[column] == Slot::Skip && !name.is_empty() && !other_time
        };
        let columns: Vec<usize> = (0..plan.slots.len()).filter(free).collect();
        plan.name_values(&table, &columns, &chosen, options, notes)?;
        plan.note_unused(&table, notes);
        if plan.values.is_empty() {
            let cause = format!("no column holds numbers (the columns: {})", list(&plan.header));
            return Err(table.fault(cause, "check the file, or set `separator=;`"));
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
        // The nth time that a symbol has a name starts its nth set of rows, so repeats are compared.
        let mut repeats: HashMap<(u32, usize), usize> = HashMap::new();
        let mut starts: HashMap<(u32, usize), usize> = HashMap::new();
        for (at, (value, id)) in self.values.iter().zip(ids).enumerate() {
            let column = names.iter().position(|name| *name == value.name).unwrap_or_default();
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
            let likely = is_code || table.is_text(column) && (repeats || !is_id);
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
            table.fault(cause, "remove one, or name them all with `header=A,B,C`")
        };
        let mut meanings = names::bar_meanings(&distinct).map_err(refuse)?;
        if options.ticks != Some(false) && symbols.is_empty() {
            let has_range =
                meanings.iter().flatten().any(|name| ["open", "high", "low"].contains(name));
            if has_range && options.ticks == Some(true) {
                let remedy =
                    "read it with `load`, or leave out the open, high and low with `column=NAME:`";
                return Err(table.fault("it holds bars, not ticks".into(), remedy));
            }
            if !has_range {
                let mut of_ticks = names::tick_meanings(&distinct).map_err(refuse)?;
                // Currencies have quotes, and a column for the last trade that stays empty.
                let price = of_ticks.iter().position(|&meaning| meaning == Some("price"));
                let is_zero = |cell: &&str| cell.bytes().all(|byte| b"0.,".contains(&byte));
                if let Some(at) = price.filter(|&at| !chosen[columns[at]])
                    && ["bid", "ask"].iter().all(|&side| of_ticks.contains(&Some(side)))
                    && table.filled(columns[at]).iter().all(is_zero)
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

    /// Ticks have a price, and either a size or times too irregular for bars.
    fn are_ticks(
        &self,
        table: &Table,
        columns: &[usize],
        meanings: &[Option<&str>],
        options: &LoadOptions,
    ) -> Result<bool, Fault> {
        let name_of = |meaning| {
            let at = meanings.iter().position(|&found| found == Some(meaning))?;
            Some(names::key(&table.header.names[columns[at]]))
        };
        let (price, has_quotes) = (name_of("price"), name_of("bid").and(name_of("ask")).is_some());
        if options.ticks == Some(true) && price.is_none() && !has_quotes {
            let cause = format!(
                "ticks need a price, or a bid and an ask (the columns: {})",
                list(&self.header)
            );
            return Err(table.fault(cause, "name the price column with `column=NAME:price`"));
        }
        let times: Vec<i64> = table.sample.iter().filter_map(|row| self.time.of_row(row)).collect();
        let symbol = |row: &'_ Row| self.column_of(Slot::Symbol).map(|at| row.cell(at).to_owned());
        let repeats = table.sample.windows(2).any(|pair| {
            let same_time = self.time.of_row(&pair[0]) == self.time.of_row(&pair[1]);
            same_time && symbol(&pair[0]) == symbol(&pair[1])
        });
        if options.ticks == Some(true) && repeats && times.iter().all(|time| time % DAY == 0) {
            let cause =
                format!("the ticks have no time of day (the columns: {})", list(&self.header));
            return Err(table.fault(cause, "give them times such as 2024-03-01 09:30:00.123"));
        }
        let off_minutes = times.iter().any(|time| time % MINUTE != 0);
        let off_seconds = times.iter().any(|time| time % crate::time::SECOND != 0);
        let within_a_day = times.windows(2).any(|pair| pair[0].abs_diff(pair[1]) < DAY as u64 / 2)
            && times.iter().any(|time| time % DAY != 0);
        let sized =
            name_of("size").is_some_and(|name| ["size", "qty", "quantity", "s"].contains(&&*name));
        let traded = has_quotes || price.as_ref().is_some_and(|name| name != "close");
        let named = price.is_some_and(|name| name.contains("price") || name == "last");
        let irregular = off_minutes && repeats || named && (off_seconds || sized && within_a_day);
        let is_sampled = self.vendor.is_some_and(|vendor| vendor.are_quotes);
        Ok(options
            .ticks
            .unwrap_or(traded && (irregular || has_quotes && (off_seconds || is_sampled))))
    }

    fn note_unused(&self, table: &Table, notes: &mut Notes) {
        let unused = (0..self.slots.len())
            .filter(|&column| self.slots[column] == Slot::Skip && !table.filled(column).is_empty());
        let name = |column: usize| match self.header[column].as_str() {
            "" => format!("no. {}", column + 1),
            name => format!("`{name}`"),
        };
        let names: Vec<String> = unused.map(name).collect();
        if !names.is_empty() {
            notes.dropped(
                format!("column{} {}", if names.len() > 1 { "s" } else { "" }, list(names)),
                None,
            );
        }
    }

    fn guess_decimal_comma(
        &self,
        table: &Table,
        rescan: Rescan,
        notes: &mut Notes,
    ) -> Result<bool, Fault> {
        let mut evidence = MarkEvidence::default();
        let mut first_unclear = None;
        let mut see = |row: &Row, evidence: &mut MarkEvidence| {
            let cells = self.slots.iter().zip(&row.cells).enumerate();
            cells
                .filter(|(_, (slot, _))| matches!(slot, Slot::Value(_)))
                .for_each(|(column, (_, cell))| evidence.see(column, cell));
            first_unclear = first_unclear.or(evidence.example.as_ref().map(|_| row.line));
            evidence.comma().is_some()
        };
        // A few rows that agree are enough.
        for (seen, row) in table.sample.iter().enumerate() {
            if see(row, &mut evidence) && seen >= 20 {
                break;
            }
        }
        let usual_point = matches!(table.separator, None | Some(b','));
        let is_open = match &evidence.example {
            Some(example) => example.contains(',') || !usual_point,
            None => table.separator == Some(b';'),
        };
        if evidence.comma().is_none() && is_open {
            rescan(&mut |row| see(row, &mut evidence))?;
        }
        if let Some(comma) = evidence.comma() {
            comma.then(|| notes.guessed("decimal commas"));
            return Ok(comma);
        }
        let Some(example) = &evidence.example else { return Ok(false) };
        // Dates such as 14.03.2024 come from countries that write decimal commas.
        let date = Fields::of(table.sample[0].cell(self.time.column).as_bytes());
        let is_european = date.is_some_and(|date| date.dotted && date.needs_order());
        let doubtful =
            table.separator == Some(b';') || is_european || evidence.crosses_a_thousand();
        match example.contains(',') {
            false if usual_point => {}
            false if !doubtful => {
                notes.guessed(format!("the point in `{}` is decimal", excerpt(example)))
            }
            true if table.separator == Some(b',') && !is_european => {
                notes.guessed(format!("the comma in `{}` marks thousands", excerpt(example)));
            }
            _ => {
                let cause = format!(
                    "`{}` could have decimals or thousands, and no other number settles it",
                    excerpt(example)
                );
                let remedy =
                    "export it without thousands separators, or set `decimal-comma=true|false`";
                return Err(Fault { line: first_unclear, ..Fault::new(cause, remedy) });
            }
        }
        Ok(false)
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
