//! Which values carry rounding error, and the nodes that keep it from breaking their ties.

use super::{Graph, NodeId, Op};
use crate::ops::{AcrossKind, Elementwise, Recurrence, Statistic, Window, WindowKind};

#[derive(Clone, Copy, Debug)]
pub(super) struct Accuracy {
    /// Whether values that are equal in exact arithmetic can have other bits.
    is_rounded: bool,
    /// The largest magnitude, for correlations, ranks and their sums. It says what is nearly zero.
    bound: Option<f64>,
}

pub(super) fn accuracy(op: &Op, inputs: &[Accuracy]) -> Accuracy {
    use Elementwise as E;
    use Statistic as S;
    let exact = |bound| Accuracy { is_rounded: false, bound };
    let rounded = |bound| Accuracy { is_rounded: true, bound };
    let one_of = |inputs: &[Accuracy]| Accuracy {
        is_rounded: inputs.iter().any(|input| input.is_rounded),
        bound: inputs.iter().try_fold(0.0, |most: f64, input| Some(most.max(input.bound?))),
    };
    let summary = |statistic: Statistic, rows: usize| match statistic {
        S::Min | S::Max => inputs[0],
        S::ArgMin { .. } | S::ArgMax { .. } => exact(None),
        S::Corr { .. } => rounded(Some(1.0)),
        S::Mean | S::WeightedMean | S::Demean => rounded(inputs[0].bound),
        S::Sum => rounded(inputs[0].bound.map(|bound| bound * rows as f64)),
        S::Cov { .. } => rounded(inputs[0].bound.zip(inputs[1].bound).map(|(x, y)| x * y)),
        _ => rounded(None),
    };
    match op {
        Op::Column(_) | Op::Constant(_) => exact(None),
        Op::Elementwise(op) => match op {
            E::Copy | E::Neg | E::Abs | E::Filter | E::Flush => inputs[0],
            E::Min | E::Max | E::Fill => one_of(inputs),
            E::Where => one_of(&inputs[1..]),
            E::Sign
            | E::Not
            | E::IsMissing
            | E::Less
            | E::LessOrEqual
            | E::Equal
            | E::And
            | E::Or => exact(Some(1.0)),
            E::Floor | E::Coarse => exact(None),
            E::Add | E::Sub | E::Sum | E::Difference => rounded(one_of(inputs).bound),
            _ => rounded(None),
        },
        Op::Window(window) => match window.kind {
            WindowKind::Delay => inputs[0],
            WindowKind::Rank(style) => exact(style.fraction.then_some(1.0)),
            WindowKind::Summary(statistic) | WindowKind::Timed(statistic) => {
                summary(statistic, window.rows)
            }
            _ => rounded(None),
        },
        Op::Recurrence(Recurrence::ForwardFill) => inputs[0],
        Op::Recurrence(_) => rounded(None),
        Op::Across(across) => match across.kind {
            AcrossKind::Rank(style) => exact(style.fraction.then_some(1.0)),
            AcrossKind::Summary(statistic) => summary(statistic, 1),
            AcrossKind::Quantile(_) => rounded(None),
        },
    }
}

impl Graph {
    pub(crate) fn is_rounded(&self, node: NodeId) -> bool {
        self.accuracies[node].is_rounded
    }

    /// As [`elementwise`](Self::elementwise), where terms that cancel give zero and equal values compare so.
    pub(crate) fn keeping_ties(&mut self, op: Elementwise, inputs: &[NodeId]) -> NodeId {
        use Elementwise::{Add, Difference, Equal, Gap, Less, LessOrEqual, Sub, Sum};
        let is_plain = !inputs.iter().any(|&input| self.is_rounded(input))
            || inputs.iter().any(|&input| self.as_constant(input) == Some(0.0));
        match op {
            _ if is_plain => self.elementwise(op, inputs),
            Add => self.elementwise(Sum, inputs),
            Sub => self.elementwise(Difference, inputs),
            Less | LessOrEqual | Equal => {
                let mut inputs = inputs.to_vec();
                // A saved stream's steps follow the order of the inputs.
                if op.is_commutative() {
                    inputs.sort_unstable();
                }
                let (gap, zero) = (self.elementwise(Gap, &inputs), self.constant(0.0));
                self.elementwise(op, &[gap, zero])
            }
            _ => self.elementwise(op, inputs),
        }
    }

    /// `node` as the input of a rank or the like.
    pub(crate) fn for_ordering(&mut self, node: NodeId) -> NodeId {
        if self.is_rounded(node) { self.elementwise(Elementwise::Coarse, &[node]) } else { node }
    }

    /// Adds a window, so that it sees the ties in its input, and gives zero where its terms cancel.
    pub(crate) fn window(&mut self, mut window: Window, mut inputs: Vec<NodeId>) -> NodeId {
        use Statistic::{ArgMax, ArgMin, Corr, Cov, Mean, Sum, WeightedMean};
        match &mut window.kind {
            WindowKind::Rank(_) | WindowKind::Timed(ArgMin { .. } | ArgMax { .. }) => {
                inputs[0] = self.for_ordering(inputs[0]);
            }
            WindowKind::Summary(Corr { is_rounded, .. }) => {
                *is_rounded = [0, 1].map(|at| self.is_rounded(inputs[at]));
            }
            _ => {}
        }
        let cancels = match window.kind {
            WindowKind::Summary(Sum | Mean | WeightedMean) => self.is_rounded(inputs[0]),
            kind => matches!(kind, WindowKind::Summary(Cov { .. })),
        };
        let node = self.add(Op::Window(window), inputs);
        match self.accuracies[node].bound.filter(|_| cancels) {
            Some(bound) => {
                let bound = self.constant(bound);
                self.elementwise(Elementwise::Flush, &[node, bound])
            }
            None => node,
        }
    }
}
