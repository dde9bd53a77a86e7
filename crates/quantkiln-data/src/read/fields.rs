//! Splitting text into records and fields.
//!
//! This is RFC 4180 with what exports add to it: blanks around quotes, runs of blanks as the
//! separator, and any of the three line ends.

use std::borrow::Cow;

use memchr::{memchr, memchr3, memrchr2};

use crate::write::csv::is_formula;

/// The extent of one record.
pub(crate) struct Record {
    /// With its line end.
    pub bytes: usize,
    pub lines: u64,
}

/// Replaces `cells` with the trimmed fields of the first record. None if a quote is not closed.
pub(crate) fn split<'a>(
    data: &'a [u8],
    separator: u8,
    cells: &mut Vec<Cow<'a, [u8]>>,
) -> Option<Record> {
    cells.clear();
    let (mut at, mut lines) = (0, 1);
    let is_blank = |byte: u8| byte == b' ' || byte == b'\t' && separator != b'\t';
    loop {
        at += data[at..].iter().take_while(|&&byte| is_blank(byte)).count();
        let mut quoted = None;
        if data.get(at) == Some(&b'"') {
            let length = quoted_length(&data[at + 1..])?;
            let inner = &data[at + 1..][..length];
            lines += inner.iter().filter(|&&byte| byte == b'\n').count() as u64;
            (quoted, at) = (Some(inner), at + length + 2);
        }
        let rest = &data[at..];
        let length = match separator {
            b' ' => rest.iter().position(|byte| b" \t\r\n".contains(byte)),
            _ => memchr3(separator, b'\n', b'\r', rest),
        };
        let length = length.unwrap_or(rest.len());
        let bare = trim(&rest[..length]);
        match quoted {
            // Blanks before the line end start no field.
            None if bare.is_empty() && separator == b' ' && !cells.is_empty() => {}
            None => cells.push(Cow::Borrowed(bare)),
            Some(inner) if bare.is_empty() && !inner.contains(&b'"') => {
                cells.push(trim(inner).into())
            }
            Some(inner) => cells.push(trim(&[&unescape(inner), bare].concat()).to_vec().into()),
        }
        at += length;
        match line_end(&data[at..]) {
            Some(length) => return Some(Record { bytes: at + length, lines }),
            None => at += 1,
        }
    }
}

/// The length of the line end that `data` starts with; the end of the data is one of length 0.
#[inline]
pub(crate) fn line_end(data: &[u8]) -> Option<usize> {
    match data {
        [b'\n', ..] => Some(1),
        [b'\r', b'\n', ..] => Some(2),
        [b'\r', ..] => Some(1),
        [] => Some(0),
        _ => None,
    }
}

/// The length up to the closing quote of the text after an opening one.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

fn unescape(inner: &[u8]) -> Vec<u8> {
    let mut second = false;
    let keep = |&byte: &u8| {
        second = byte == b'"' && !second;
        byte != b'"' || second
    };
    inner.iter().copied().filter(keep).collect()
}

/// The length of the whole records at the start of `data`, when more data follows it.
pub(crate) fn whole_records(data: &[u8], separator: u8) -> usize {
    // A last carriage return may be half of a line end.
    let data = data.strip_suffix(b"\r").unwrap_or(data);
    let (mut whole, mut at) = (0, 0);
    loop {
        let quote = memchr(b'"', &data[at..]).map(|offset| at + offset);
        if let Some(end) = memrchr2(b'\n', b'\r', &data[at..quote.unwrap_or(data.len())]) {
            whole = at + end + 1;
        }
        let Some(quote) = quote else { return whole };
        let mut before = data[..quote].iter().rev();
        let stop = before.find(|&&byte| byte == separator || byte != b' ' && byte != b'\t');
        let after_tab = separator == b' ' && data[..quote].ends_with(b"\t");
        at = quote + 1;
        if after_tab || stop.is_none_or(|&byte| [separator, b'\n', b'\r'].contains(&byte)) {
            let Some(length) = quoted_length(&data[at..]) else { return whole };
            at += length + 1;
        }
    }
}

/// Without blanks, control characters and invisible marks at either end.
pub(crate) fn trim(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [..=b' ', rest @ ..] | [rest @ .., ..=b' '] => rest,
            [0xc2, 0xa0, rest @ ..] | [rest @ .., 0xc2, 0xa0] => rest,
            // Files that were joined keep each one's byte order mark.
            [0xef, 0xbb, 0xbf, rest @ ..] | [0xe2, 0x80, 0x8b..=0x8f, rest @ ..] => rest,
            [rest @ .., 0xe2, 0x80, 0x8b..=0x8f] => rest,
            _ => return text,
        };
    }
}

/// A field as text, without what protects it from spreadsheets: `="0700"` and `'=A1`.
pub(crate) fn text(cell: &[u8]) -> Cow<'_, str> {
    let cell = cell.strip_prefix(b"=\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(cell);
    match String::from_utf8_lossy(cell) {
        Cow::Borrowed(text) => {
            text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text).into()
        }
        damaged => damaged,
    }
}

/// The ASCII character for a full-width one.
pub(crate) fn narrow(character: char) -> char {
    match character {
        '\u{ff01}'..='\u{ff5e}' => char::from((character as u32 - 0xfee0) as u8),
        _ => character,
    }
}
