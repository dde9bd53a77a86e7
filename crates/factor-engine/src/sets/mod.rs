//! The built-in sets, which are formulas like any other, and stand-ins for inputs that data lacks.

mod alpha158;
mod editions;
mod text;

use std::sync::LazyLock;

use quantkiln_data::Panel;

use crate::{Error, FactorSet, Result, error::suggestion, language::parse, plan::Op, set::Entry};

const NAMES: [&str; 3] = ["alpha101", "alpha158", "seller_exhaustion"];

/// Columns that daily files seldom have: a formula for each, and what it is.
const COLUMN_STAND_INS: [(&str, &str, &str); 3] = [
    ("raw_close", "close", "the close, which was not adjusted,"),
    ("cap", "ts_mean(close * volume, 20)", "the mean dollar volume of 20 bars"),
    ("vwap", "(high + low + close) / 3", "the mean of high, low and close"),
];

/// From the finest to the coarsest.
const INDUSTRY_LEVELS: [&str; 3] = ["subindustry", "industry", "sector"];

impl FactorSet {
    /// A built-in set:
    ///
    /// - `alpha101`: `alpha001` to `alpha101`, from Zura Kakushadze, "101 Formulaic Alphas" (2015).
    /// - `alpha158`: the 158 features of that name in Microsoft's Qlib. As there, its windows count
    ///   the panel's rows.
    /// - `seller_exhaustion`: a volume and range spike in a downtrend, with a strong close.
    ///
    /// The first two read columns and groupings that price files lack; see
    /// [`with_stand_ins`](Self::with_stand_ins).
    pub fn named(name: &str) -> Result<Self> {
        Self::new().with_named(name)
    }

    /// Adds the factors of a built-in set; see [`named`](Self::named).
    pub fn with_named(self, name: &str) -> Result<Self> {
        match name {
            "alpha101" => self.with_text(include_str!("alpha101.txt")),
            "alpha158" => {
                let (first, mut set) = (self.entries.len(), self.with_text(&alpha158::formulas())?);
                let counts_bars = !set.settings.panel_rows;
                set.entries[first..].iter_mut().for_each(|entry| entry.panel_rows = counts_bars);
                set.rebuilt()
            }
            "seller_exhaustion" => self.with_text(include_str!("seller_exhaustion.txt")),
            _ => Err(Error::Invalid(format!(
                "unknown set `{name}`; the sets are {}{}",
                NAMES.join(", "),
                suggestion(name, NAMES)
            ))),
        }
    }

    /// Fills in for the inputs that the set needs and `panel` lacks, and says so in
    /// [`notes`](Self::notes): the typical price for `vwap`, mean dollar volume for `cap`, and for
    /// `subindustry`, `industry` or `sector` the nearest of those present, or the whole market. A name
    /// such as `alpha012` or `roc20` is that factor of a built-in set.
    pub fn with_stand_ins(mut self, panel: &Panel) -> Result<Self> {
        self = self.with_borrowed_factors(panel)?;
        let mut definitions = Vec::new();
        for (column, formula, what) in COLUMN_STAND_INS {
            let users = self.users_of(|op| matches!(op, Op::Column(name) if name == column));
            let taken = self.entries.iter().any(|entry| entry.name.eq_ignore_ascii_case(column));
            if let (Some(users), None, false) = (users, panel.column(column), taken) {
                self.settings
                    .notes
                    .push(format!("{users} `{column}`, which the data lacks; {what} stands in."));
                definitions.push(Entry::new(column, parse(formula)?, true));
            }
        }
        for (index, level) in INDUSTRY_LEVELS.into_iter().enumerate() {
            if let (Some(users), None) =
                (self.users_of(|op| op.grouping() == Some(level)), panel.group(level))
            {
                let (finer, coarser) = INDUSTRY_LEVELS.split_at(index);
                let nearest = coarser
                    .iter()
                    .chain(finer.iter().rev())
                    .find(|name| panel.group(name).is_some());
                let what = nearest.map_or("the whole market".into(), |name| format!("`{name}`"));
                self.settings.notes.push(format!(
                    "{users} the grouping `{level}`, which the data lacks; {what} stands in."
                ));
                self.settings
                    .group_stand_ins
                    .push((level.into(), nearest.map(|&name| name.into())));
            }
        }
        self.entries.splice(..0, definitions);
        self.rebuilt()
    }

    /// Each is written out in full, so that its set's definitions and the user's never meet.
    fn with_borrowed_factors(mut self, panel: &Panel) -> Result<Self> {
        let is_lacking = |name: &&str| {
            panel.column(name).is_none()
                && COLUMN_STAND_INS.iter().all(|stand_in| stand_in.0 != *name)
                && !self.entries.iter().any(|entry| entry.name.eq_ignore_ascii_case(name))
        };
        let lacking: Vec<String> = self.columns().filter(is_lacking).map(String::from).collect();
        for name in lacking {
            let Some((set_name, set, entry)) = built_in(&name) else { continue };
            let formula = entry.formula.written_out(&|name| set.expr(name).cloned());
            let panel_rows = entry.panel_rows && !self.settings.panel_rows;
            self.settings.notes.push(format!("`{name}` is the factor of that name in {set_name}."));
            let is_shadowed = |own: &&Entry| {
                let without = |name: &str| set.expr(name).filter(|_| name != own.name).cloned();
                own.definition
                    && set.entries.iter().any(|other| other.definition && other.name == own.name)
                    && entry.formula.written_out(&without).to_string() != formula.to_string()
            };
            self.settings.notes.extend(self.entries.iter().filter(is_shadowed).map(|own| {
                format!(
                    "`{name}` keeps its set's own `{}`; write its formula out to use yours.",
                    own.name
                )
            }));
            self.entries.insert(0, Entry { panel_rows, ..Entry::new(&name, formula, true) });
        }
        self.rebuilt()
    }
}

/// A built-in factor, with its set.
fn built_in(name: &str) -> Option<(&'static str, &'static FactorSet, &'static Entry)> {
    static SETS: LazyLock<Vec<FactorSet>> =
        LazyLock::new(|| NAMES.iter().filter_map(|name| FactorSet::named(name).ok()).collect());
    NAMES.into_iter().zip(&*SETS).find_map(|(set_name, set)| {
        let entry = set.entries.iter().find(|entry| !entry.definition && entry.name == name)?;
        Some((set_name, set, entry))
    })
}
