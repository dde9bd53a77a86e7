//! Sources whose columns do not mean what their names suggest.

use super::names;

/// Columns are given by their [keys](names::key).
#[derive(Debug)]
pub(crate) struct Vendor {
    /// For the account.
    pub reading: &'static str,
    has: &'static [&'static str],
    lacks: &'static [&'static str],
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
}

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
        missing: &[],
        marked: &[],
        coded: &[],
    },
    Vendor {
        reading: "CRSP's layout: `PRC` is the close, a minus sign only marks a quote, and codes are missing values",
        has: &["permno", "prc"],
        lacks: &["close"],
        renames: &[("prc", "close"), ("askhi", "high"), ("bidlo", "low"), ("vol", "volume")],
        are_quotes: false,
        missing: &["A", "B", "C", "D", "E", "P", "S", "T"],
        marked: &["prc", "openprc", "askhi", "bidlo", "altprc", "dlprc"],
        coded: &["ret", "retx", "dlret", "dlretx", "vol"],
    },
];

impl Vendor {
    pub fn of(header: &[String]) -> Option<&'static Self> {
        let keys: Vec<String> = header.iter().map(|name| names::key(name)).collect();
        let is_there = |key: &&str| keys.iter().any(|own| own == key);
        VENDORS.iter().find(|own| own.has.iter().all(is_there) && !own.lacks.iter().any(is_there))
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
