//! Tables that give each symbol its sector and other labels.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use super::folder::file_name;
use crate::{
    LoadOptions, NoteKind, Panel, Result,
    account::Notes,
    error::{Fault, excerpt, invalid},
    read::{
        layout, names,
        saved::Saved,
        source::{self, Source, read_more},
        table::Row,
    },
};

pub(crate) struct Table {
    file: String,
    header: Row,
    symbol: usize,
    /// By [`key`] of the symbol.
    rows: HashMap<String, Row>,
}

/// Lists write `$BRK.B` where files are called `BRK-B`.
fn key(symbol: &str) -> String {
    symbol.trim_start_matches('$').replace(['.', '/', '_', ' '], "-").to_uppercase()
}

pub(crate) fn group_key(label: &str) -> String {
    label.split_whitespace().collect::<String>().to_lowercase()
}

/// Gives labels that differ only in case or spaces the spelling of the first.
pub(super) fn spelled_alike(
    mut labels: Vec<Option<String>>,
    notes: &mut Notes,
) -> Vec<Option<String>> {
    let mut spellings = HashMap::new();
    for label in labels.iter_mut().flatten() {
        let key = group_key(label);
        let first = spellings.entry(key).or_insert_with(|| label.clone());
        if first != label {
            notes.guessed(format!("the group `{}` is `{}`", excerpt(&*label), excerpt(&*first)));
            label.clone_from(first);
        }
    }
    labels
}

/// Adds the groups that saved panels carry.
pub(super) fn restore(mut panel: Panel, saved: &[Saved]) -> Result<Panel> {
    for name in saved.iter().flat_map(|saved| saved.groups.keys()).collect::<BTreeSet<_>>() {
        let label =
            |symbol| saved.iter().find_map(|saved| saved.groups.get(name)?.get(symbol)).cloned();
        let labels = panel.symbols().iter().map(label).collect();
        panel = panel.with_group(name, labels)?;
    }
    Ok(panel)
}

impl Table {
    pub fn read(path: &Path, options: &LoadOptions) -> Result<Self, Fault> {
        const LARGEST: usize = 32 << 20;
        let input = Source::of(path, options.limits)?.open(options.limits)?;
        let mut text = Vec::new();
        if read_more(&mut source::text(input, options.encoding.as_deref())?.0, &mut text, LARGEST)?
        {
            return Err(Fault::new(
                "a table of groups may have 32 MiB at most",
                "keep one row a symbol",
            ));
        }
        std::str::from_utf8(&text).map_err(|_| crate::read::cells::not_text())?;
        let symbol_column = |row: &Row| {
            let fits = row
                .cells
                .iter()
                .enumerate()
                .filter_map(|(at, name)| Some((names::symbol_fit(name)?, at)));
            fits.min().map(|(_, at)| at).filter(|_| row.width() > 1)
        };
        let header_with = |separator| {
            let top = layout::rows(&text, separator, 20).into_iter().enumerate();
            { top }.find_map(|(at, row)| Some((separator, at, symbol_column(&row)?, row)))
        };
        let (separator, at, symbol, header) =
            b",\t;|".iter().copied().find_map(header_with).ok_or_else(|| {
                Fault::new(
                    "there is no symbol column with groups beside it",
                    "give it a header such as `symbol,sector`",
                )
            })?;

        let mut rows: HashMap<String, Row> = HashMap::new();
        for row in layout::rows(&text, separator, usize::MAX).into_iter().skip(at + 1) {
            let name = row.cell(symbol);
            if row.width() > header.cells.len() {
                let remedy = "put quotes around any value that holds the separator";
                return Err(
                    Fault::new("the row has more fields than the header", remedy).at(row.line)
                );
            }
            if rows
                .get(&key(name))
                .is_some_and(|known| known.cells != row.cells && !name.is_empty())
            {
                let cause = format!("`{}` is listed twice, with different groups", excerpt(name));
                return Err(Fault::new(cause, "keep one row a symbol").at(row.line));
            }
            rows.insert(key(name), row);
        }
        Ok(Self { file: file_name(path), header, symbol, rows })
    }

    /// A folder's file that is not market data, if it is a table of sectors or the like.
    pub fn in_folder(path: &Path, options: &LoadOptions) -> Option<Self> {
        let has =
            |table: &Self, test: fn(&str) -> bool| table.header.cells.iter().any(|name| test(name));
        let is_groups = |table: &Self| {
            has(table, names::is_group) && !has(table, |n| names::time_fit(n).is_some())
        };
        Self::read(path, options).ok().filter(is_groups)
    }

    pub fn apply(&self, mut panel: Panel, notes: &mut Notes) -> Result<Panel> {
        let rows: Vec<Option<&Row>> =
            panel.symbols().iter().map(|symbol| self.rows.get(&key(symbol))).collect();
        let unlisted = rows.iter().filter(|row| row.is_none()).count();
        if unlisted == rows.len() {
            invalid!(
                "{} lists none of the data's symbols, such as `{}`",
                self.file,
                excerpt(&panel.symbols()[0])
            );
        }
        let first =
            rows.iter().position(Option::is_none).map(|asset| excerpt(&panel.symbols()[asset]));
        notes.add(
            NoteKind::Suspicious,
            format!("symbols that {} does not list", self.file),
            unlisted,
            first,
        );
        for (column, name) in self.header.cells.iter().enumerate() {
            if column != self.symbol && !name.is_empty() {
                let label = |row: &Option<&Row>| {
                    Some((*row)?.cell(column).to_owned()).filter(|label| !label.is_empty())
                };
                let labels = spelled_alike(rows.iter().map(label).collect(), notes);
                panel = panel.with_group(&names::plain(name), labels)?;
            }
        }
        Ok(panel)
    }
}
