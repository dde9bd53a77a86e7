//! Polygon's JSON responses, and any other list of records.

use std::{collections::HashMap, io::Read, sync::Arc};

use serde_json::{Map, Value};

use super::{
    Opened,
    batch::Batch,
    cells::Outcome,
    headerless, names,
    plan::Plan,
    source::{Input, io_fault},
    table::{Header, Row, SAMPLE_ROWS, Table},
};
use crate::{
    LoadOptions,
    account::Notes,
    error::{Fault, excerpt},
    time::stamps,
};

type Object = Map<String, Value>;

/// Reads one document or several in a row, such as pages of a response or JSON lines.
pub(super) fn open(
    mut input: Input,
    options: &LoadOptions,
    notes: &mut Notes,
) -> Result<Opened, Fault> {
    let mut records = Records::default();
    let mut is_partial = false;
    let mut text = Vec::new();
    input.read_to_end(&mut text).map_err(io_fault)?;
    text = with_constants_quoted(&text);
    for document in serde_json::Deserializer::from_slice(&text).into_iter() {
        let document: Value = document.map_err(syntax_fault)?;
        is_partial = ["next_url", "next_page_token"].iter().any(|key| document[key].is_string());
        if document.get("adjusted") == Some(&Value::Bool(false)) {
            notes.suspicious("the response says that prices are not adjusted for splits", None);
        }
        records.add_value(&document, None, options)?;
    }
    if is_partial {
        notes.suspicious("the response points to a next page, which is missing", None);
    }
    let Records { mut names, mut rows, list_symbols, .. } = records;
    if rows.is_empty() {
        return Err(Fault::new(
            "the JSON holds no records",
            "check the request's ticker and dates",
        ));
    }
    if !list_symbols.is_empty() {
        let width = rows[0].cells.len();
        if !names.is_empty() || rows.iter().any(|row| row.cells.len() != width) {
            return Err(unknown_shape());
        }
        names = match &options.header {
            Some(names) => names.clone(),
            None => headerless::name_columns(&rows[..rows.len().min(SAMPLE_ROWS)], notes)?,
        };
        if list_symbols.iter().any(|symbol| !symbol.is_empty()) {
            names.insert(0, "symbol".into());
            rows.iter_mut().zip(list_symbols).for_each(|(row, symbol)| row.cells.insert(0, symbol));
        }
    }
    for row in &mut rows {
        row.cells.resize(names.len().max(row.cells.len()), String::new());
    }

    let sample = &rows[..rows.len().min(SAMPLE_ROWS)];
    let table = Table { header: Header::of(names), sample, separator: None };
    let mut rescan = |see: &mut dyn FnMut(&Row) -> bool| {
        rows.iter().any(see);
        Ok(())
    };
    let plan = Plan::new(table, options, &mut rescan, notes).map_err(Fault::in_rows)?;
    let mut batch = Batch::new(plan.values.len(), rows.len());
    for row in &rows {
        if let Outcome::Footer(fault) =
            plan.read_row(&row.cells, row.line, &mut batch).map_err(Fault::in_rows)?
        {
            return Err(fault.in_rows());
        }
    }
    Ok(Opened::new(Arc::new(plan), Some(batch), false))
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow.
fn with_constants_quoted(text: &[u8]) -> Vec<u8> {
    const CONSTANTS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let (mut quoted, mut rest, mut in_string) = (Vec::with_capacity(text.len()), text, false);
    while let Some(&byte) = rest.first() {
        let constant = CONSTANTS.into_iter().find(|word| !in_string && rest.starts_with(word));
        let plain = if in_string && byte == b'\\' { rest.len().min(2) } else { 1 };
        let (taken, after) = rest.split_at(constant.map_or(plain, <[u8]>::len));
        let quote = constant.map(|_| b'"');
        quoted.extend(quote.iter().chain(taken).chain(&quote));
        in_string ^= byte == b'"';
        rest = after;
    }
    quoted
}

fn syntax_fault(error: serde_json::Error) -> Fault {
    let line = error.line() as u64;
    Fault::new(format!("the JSON is not valid, or is cut short ({error})"), "download it again")
        .at(line)
}

#[derive(Default)]
struct Records {
    names: Vec<String>,
    columns: HashMap<String, usize>,
    rows: Vec<Row>,
    /// For each row that is a list of values with no names.
    list_symbols: Vec<String>,
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

/// Whether a value is a list of records or of lists, or has one in it.
fn holds_rows(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.first().is_some_and(is_container),
        Value::Object(object) => object.values().any(holds_rows),
        _ => false,
    }
}

fn is_filled(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
}

fn cell_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    }
}

impl Records {
    fn add_value(
        &mut self,
        value: &Value,
        symbol: Option<&str>,
        options: &LoadOptions,
    ) -> Result<(), Fault> {
        match value {
            Value::Object(object) => self.add_object(object, symbol, options),
            Value::Array(items) if items.iter().all(is_container) => {
                items.iter().try_for_each(|item| self.add_value(item, symbol, options))
            }
            Value::Array(items) => {
                let cells = items.iter().map(cell_text).collect();
                self.rows.push(Row { line: self.rows.len() as u64 + 1, offset: 0, cells });
                self.list_symbols.push(symbol.unwrap_or_default().into());
                options.limits.check_columns(items.len())
            }
            _ => Err(unknown_shape()),
        }
    }

    /// A record, or whatever a response wraps its records in.
    fn add_object(
        &mut self,
        object: &Object,
        symbol: Option<&str>,
        options: &LoadOptions,
    ) -> Result<(), Fault> {
        const LISTS: [&str; 9] = [
            "results",
            "result",
            "data",
            "list",
            "bars",
            "values",
            "candles",
            "historical",
            "trades",
        ];
        const MESSAGES: [&str; 7] =
            ["error", "message", "msg", "retMsg", "Error Message", "Note", "Information"];
        let find = |wanted: &str| {
            object.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|entry| entry.1)
        };
        let list = LISTS.iter().find_map(|key| find(key).filter(|value| is_container(value)));
        let is_time = |(key, value): (&String, &Value)| {
            !is_container(value) && names::time_fit(key).is_some()
        };
        if list.is_none() && object.iter().any(is_time) && !object.values().any(holds_rows) {
            return self.add_record(object, symbol, options);
        }

        let meta = find("meta").or_else(|| find("Meta Data")).and_then(Value::as_object);
        let named = object.iter().chain(meta.into_iter().flatten()).find_map(|(key, value)| {
            value.as_str().filter(|_| names::symbol_fit(key).is_some_and(|fit| !fit.weak))
        });
        let symbol = named.or(symbol);
        let series = object.iter().find(|(key, _)| key.contains("Time Series")).map(|it| it.1);
        let is_empty = |value: &&Value| value.as_object().is_some_and(Object::is_empty);
        // With `columns`, the lists are a frame's rows, and its times are somewhere else.
        if let Some(rows) =
            list.or(series).filter(|rows| !is_empty(rows) && find("columns").is_none())
        {
            return self.add_value(rows, symbol, options);
        }
        if !object.is_empty() && object.keys().all(|key| stamps::is_spelled(key)) {
            return object.iter().try_for_each(|(date, record)| {
                let mut record = record.as_object().ok_or_else(unknown_shape)?.clone();
                record.entry("date").or_insert(date.as_str().into());
                self.add_record(&record, symbol, options)
            });
        }
        let mut assets = object.iter().filter(|(_, value)| holds_rows(value)).peekable();
        if assets.peek().is_some() {
            return assets.try_for_each(|(key, rows)| match key.contains(char::is_lowercase) {
                true => Err(unknown_shape()),
                false => self.add_value(rows, Some(key), options),
            });
        }
        match MESSAGES.iter().find_map(|key| find(key)?.as_str()) {
            Some(message) => Err(Fault::new(
                format!("it is an error response, not data: `{}`", excerpt(message)),
                "correct the request and download it again",
            )),
            // A page with no results.
            None if find("status").or(find("results")).is_some()
                && !object.values().any(is_filled) =>
            {
                Ok(())
            }
            None => Err(unknown_shape()),
        }
    }

    fn add_record(
        &mut self,
        record: &Object,
        symbol: Option<&str>,
        options: &LoadOptions,
    ) -> Result<(), Fault> {
        let mut cells = vec![String::new(); self.names.len()];
        let is_named = record
            .keys()
            .any(|key| key == "T" || names::symbol_fit(key).is_some_and(|fit| !fit.weak));
        let symbol = symbol.filter(|_| !is_named).map(|symbol| ("ticker", symbol.to_owned()));
        let fields = record.iter().map(|(key, value)| (key.as_str(), cell_text(value)));
        for (key, text) in fields.chain(symbol) {
            let column = self.columns.get(key).copied().unwrap_or_else(|| {
                self.columns.insert(key.into(), self.names.len());
                self.names.push(key.trim().into());
                cells.push(String::new());
                self.names.len() - 1
            });
            cells[column] = text;
        }
        self.rows.push(Row { line: self.rows.len() as u64 + 1, offset: 0, cells });
        options.limits.check_columns(self.names.len())?;
        // Records that share no keys would fill a square.
        options.limits.check_panel([self.rows.len(), self.names.len(), 1], self.rows.len())
    }
}

fn unknown_shape() -> Fault {
    Fault::new(
        "the JSON is neither a Polygon response nor a list of records with a time",
        "convert it to CSV, or to records like {\"date\": \"2024-03-01\", \"close\": 1.5}",
    )
}
