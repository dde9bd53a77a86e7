//! Sources whose columns do not mean what their names suggest.

use super::{names, number, table::Table};
use crate::DateOrder;

/// Columns are given by their [keys](names::key).
#[derive(Debug)]
pub(crate) struct Vendor {
    /// For the account.
    pub reading: &'static str,
    has: &'static [&'static str],
    lacks: &'static [&'static str],
    /// A column, and what some cell of it must have in it.
    shows: Option<(&'static str, char)>,
    /// An empty name leaves the column out.
    renames: &'static [(&'static str, &'static str)],
    /// Whether its rows are quotes, however regular their times.
    pub are_quotes: bool,
    /// Text that stands for no value.
    pub missing: &'static [&'static str],
    /// Columns in which a minus sign is only a mark.
    pub marked: &'static [&'static str],
    /// Columns in which a number below -1 is a code for no value.
    pub coded: &'static [&'static str],
    /// Columns that mark the rows which are not trades at the market's price.
    pub flags: &'static [(&'static str, Codes)],
    /// Of the date in a file's name.
    pub date_order: Option<DateOrder>,
}

/// What a cell may hold, alone or in a list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codes {
    Numbers(&'static [u32]),
    Letters(&'static [u8]),
    Words(&'static [&'static str]),
}

impl Codes {
    pub fn any_in(self, cell: &[u8]) -> bool {
        let mut words = cell.split(|byte| !byte.is_ascii_alphanumeric());
        let number = |word: &[u8]| str::from_utf8(word).ok()?.parse().ok();
        match self {
            Self::Numbers(codes) => words.filter_map(number).any(|code| codes.contains(&code)),
            // A missing cell may be written as `NaN` or `None`.
            Self::Letters(codes) => {
                cell.iter().any(|c| codes.contains(c)) && !is_missing_cell(cell)
            }
            Self::Words(codes) => words
                .any(|word| codes.iter().any(|code| code.as_bytes().eq_ignore_ascii_case(word))),
        }
    }
}

fn is_missing_cell(cell: &[u8]) -> bool {
    cell.len() > 1 && str::from_utf8(cell).is_ok_and(number::is_missing)
}

/// The CTA's and UTP's sale conditions for average prices (B, W), other settlements (C, N, R),
/// prices set elsewhere or earlier (H, P, V, 4, 7), late reports (G, U, Z) and official opens and
/// closes (M, Q, 9). Odd lots and extended hours are trades like any other.
const SIP_CONDITIONS: Codes = Codes::Letters(b"BWCNRHPV47GUZMQ9");
/// Polygon's numbers for the same.
const POLYGON_CONDITIONS: Codes =
    Codes::Numbers(&[2, 7, 20, 29, 21, 22, 52, 10, 53, 5, 13, 32, 33, 15, 16, 38]);
/// Trades later found wrong or cancelled, and the records that say so. 1 has the corrected values.
const CORRECTIONS: Codes = Codes::Numbers(&[7, 8, 10, 11, 12]);
const ALPACA_UPDATES: Codes = Codes::Words(&["canceled", "incorrect"]);

/// What a column says of an asset's life or of its payments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Cash for each share, on its ex-date.
    Dividend,
    /// New shares for each old one.
    Split,
    /// A split that the prices beside it allow for already, as they do for the dividends.
    AppliedSplit,
    /// Multiplies a traded price into an adjusted one.
    Factor,
    /// Divides a traded price into an adjusted one.
    Divisor,
    /// The previous close, restated for this bar's corporate action.
    PreviousClose,
    /// The return since the previous close, with all distributions.
    TotalReturn,
    /// The return from the last close to what holders received.
    DelistingReturn,
    /// A number for the futures contract, which changes at a roll.
    Contract,
    /// What a perpetual's longs pay its shorts.
    Funding,
    /// The value traded.
    Amount,
}

/// Each role's columns, by their [keys](names::key), best first.
const ROLES: &[(Role, &[&str])] = &[
    (
        Role::Dividend,
        &["dividends", "dividend", "divcash", "dividendamount", "exdividend", "capitalgains"],
    ),
    (Role::Split, &["splitfactor", "splitcoefficient", "splitratio", "split", "splits"]),
    // yfinance's.
    (Role::AppliedSplit, &["stocksplits"]),
    (Role::Factor, &["adjfactor", "复权因子"]),
    (Role::Divisor, &["cfacpr", "dlycumfacpr", "mthcumfacpr"]),
    (Role::PreviousClose, &["preclose", "前收盘", "前收盘价"]),
    // A file's `ret` may be anything, such as a label, so only a known vendor's is given this name.
    (Role::TotalReturn, &["holdingperiodreturn"]),
    (Role::DelistingReturn, &["delistingreturn", "dlret", "delret"]),
    (Role::Contract, &["contractid"]),
    (Role::Funding, &["fundingrate", "lastfundingrate", "realizedfundingrate"]),
    (Role::Amount, &["amount", "money", "turnover", "成交额", "売買代金"]),
];

impl Role {
    /// The role of a column, by its name in a panel.
    pub fn of(name: &str) -> Option<Self> {
        let letters = || name.bytes().filter(|&letter| letter != b'_');
        let has = |keys: &[&str]| keys.iter().any(|key| key.bytes().eq(letters()));
        ROLES.iter().find(|(_, keys)| has(keys)).map(|&(role, _)| role)
    }
}

/// Columns that tell a symbol's instruments apart.
pub(crate) const SERIES: [&str; 3] = ["series", "sctysrs", "symsuffix"];
/// NSE's series for a company's share, which moves between them.
pub(crate) const SHARE_SERIES: [&str; 5] = ["EQ", "BE", "BZ", "SM", "ST"];

const PLAIN: Vendor = Vendor {
    reading: "",
    has: &[],
    lacks: &[],
    shows: None,
    renames: &[],
    are_quotes: false,
    missing: &[],
    marked: &[],
    coded: &[],
    flags: &[],
    date_order: None,
};

const VENDORS: &[Vendor] = &[
    Vendor {
        reading: "Databento's sampled quotes, whose `price`, `size` and `ts_event` only repeat the last sale",
        has: &["rtype", "tsrecv", "bidpx00", "askpx00"],
        lacks: &["action"],
        renames: &[
            ("tsrecv", "timestamp"),
            ("tsevent", ""),
            ("price", ""),
            ("size", ""),
            ("bidpx00", "bid"),
            ("askpx00", "ask"),
        ],
        are_quotes: true,
        ..PLAIN
    },
    Vendor {
        reading: "Databento's trades, without the other events of its book",
        has: &["rtype", "action", "price", "size"],
        flags: &[("action", Codes::Letters(b"ACMRFN"))],
        ..PLAIN
    },
    Vendor {
        reading: "CRSP's layout: `PERMNO` is the symbol, `PRC` is the close, a minus sign only marks a quote, and codes are missing values",
        has: &["permno", "prc"],
        lacks: &["close"],
        // A ticker passes from one company to another.
        renames: &[
            ("permno", "symbol"),
            ("prc", "close"),
            ("askhi", "high"),
            ("bidlo", "low"),
            ("vol", "volume"),
        ],
        missing: &["A", "B", "C", "D", "E", "P", "S", "T"],
        marked: &["prc", "openprc", "askhi", "bidlo", "altprc", "dlprc"],
        coded: &["ret", "retx", "dlret", "dlretx", "vol"],
        ..PLAIN
    },
    Vendor {
        reading: "Polygon's conditions and corrections",
        has: &["siptimestamp", "price", "conditions"],
        flags: &[("conditions", POLYGON_CONDITIONS), ("correction", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "Polygon's conditions and corrections",
        has: &["sequencenumber", "tape", "price", "conditions"],
        flags: &[("conditions", POLYGON_CONDITIONS), ("correction", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "Polygon's corrections",
        has: &["siptimestamp", "price", "correction"],
        flags: &[("correction", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "Polygon's conditions and corrections",
        has: &["p", "s", "x", "z", "q", "c"],
        flags: &[("c", POLYGON_CONDITIONS), ("e", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "Alpaca's conditions",
        has: &["p", "s", "x", "z", "c"],
        flags: &[("c", SIP_CONDITIONS), ("u", ALPACA_UPDATES)],
        ..PLAIN
    },
    Vendor {
        reading: "Alpaca's conditions",
        has: &["timestamp", "price", "conditions", "tape"],
        lacks: &["sequencenumber"],
        flags: &[("conditions", SIP_CONDITIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "TAQ's conditions and corrections",
        has: &["price", "trscond"],
        flags: &[("trscond", SIP_CONDITIONS), ("trcorr", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "TAQ's conditions and corrections",
        has: &["price", "cond", "corr"],
        flags: &[("cond", SIP_CONDITIONS), ("corr", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "TAQ's conditions and corrections",
        has: &["tradeprice", "salecondition"],
        flags: &[("salecondition", SIP_CONDITIONS), ("tradecorrectionindicator", CORRECTIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "the US tapes' sale conditions",
        has: &["price"],
        shows: Some(("conditions", '@')),
        flags: &[("conditions", SIP_CONDITIONS)],
        ..PLAIN
    },
    Vendor {
        reading: "BSE's daily file, whose `SC_CODE` is the symbol",
        has: &["sccode", "scname"],
        renames: &[("sccode", "symbol"), ("noofshrs", "volume"), ("notrades", "trades")],
        date_order: Some(DateOrder::DayFirst),
        ..PLAIN
    },
];

impl Vendor {
    pub fn of(table: &Table) -> Option<&'static Self> {
        let keys: Vec<String> = table.header.names.iter().map(|name| names::key(name)).collect();
        let is_there = |key: &&str| keys.iter().any(|own| own == key);
        let is_shown = |(key, mark): (&str, char)| {
            let column = keys.iter().position(|own| own == key);
            column.is_some_and(|at| table.filled(at).iter().any(|cell| cell.contains(mark)))
        };
        let fits = |own: &&Self| own.has.iter().all(is_there) && !own.lacks.iter().any(is_there);
        VENDORS.iter().filter(fits).find(|own| own.shows.is_none_or(is_shown))
    }

    /// Renames the columns that the user has not, unless the user has given their new name to another.
    pub fn rename(&self, header: &mut [String], chosen: &[bool]) {
        for &(from, to) in self.renames {
            let is_taken = !to.is_empty() && header.iter().any(|name| names::key(name) == to);
            for (name, &is_chosen) in header.iter_mut().zip(chosen) {
                if !is_chosen && !is_taken && names::key(name) == from {
                    *name = to.into();
                }
            }
        }
    }
}
