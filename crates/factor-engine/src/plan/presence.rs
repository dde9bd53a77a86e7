//! Which values are certain to be missing where their asset has no bar.

use super::Op;
use crate::{
    given::IS_GONE,
    ops::{AcrossKind, Counting, Elementwise, Recurrence, Statistic},
};

/// Where a value is certain to be missing. Each holds the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blank {
    Nowhere,
    /// Before the asset's first bar.
    Unlisted,
    /// Wherever the asset has no bar.
    Closed,
}

pub(super) fn blank(op: &Op, inputs: &[Blank]) -> Blank {
    use Elementwise::{And, Fill, IsMissing, Or, Where};
    use Statistic::{Demean, Residual, ZScore};
    match op {
        Op::Column(name) if name == IS_GONE => Blank::Nowhere,
        Op::Column(_) => Blank::Closed,
        Op::Constant(_) | Op::Elementwise(IsMissing) => Blank::Nowhere,
        Op::Elementwise(Fill | And | Or) => inputs[0].min(inputs[1]),
        Op::Elementwise(Where) => inputs[0].max(inputs[1].min(inputs[2])),
        Op::Elementwise(_) => inputs.iter().copied().max().unwrap_or(Blank::Nowhere),
        Op::Window(window) => match window.counting {
            Counting::Bars | Counting::Days => Blank::Closed,
            Counting::Values => inputs[0],
            Counting::Rows => inputs[0].min(Blank::Unlisted),
        },
        Op::Recurrence(Recurrence::ForwardFill) => inputs[0].min(Blank::Unlisted),
        Op::Recurrence(_) => inputs[0],
        Op::Across(across) => match across.kind {
            AcrossKind::Rank(_) | AcrossKind::Summary(ZScore { .. } | Demean | Residual) => {
                inputs[0]
            }
            _ => Blank::Nowhere,
        },
    }
}
