//! Saying plainly whether each model beat its baseline.

use std::cmp::Ordering;

use serde::Serialize;
use tcn_rv::Model;

use super::percent;
use crate::Outcome;

/// How a model did against its baseline on the test period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standing {
    /// Better on some measure, and worse on none.
    Won,
    /// Equal on every measure.
    Tied,
    /// Better on one measure and worse on another.
    Mixed,
    /// Worse on some measure, and better on none.
    Lost,
}

impl Standing {
    /// From the model's advantage on each measure. A NaN counts against it.
    fn of(advantages: &[f64]) -> Self {
        let any = |order| {
            advantages.iter().any(|lead| lead.partial_cmp(&0.0).unwrap_or(Ordering::Less) == order)
        };
        match (any(Ordering::Greater), any(Ordering::Less)) {
            (true, false) => Self::Won,
            (false, false) => Self::Tied,
            (true, true) => Self::Mixed,
            (false, true) => Self::Lost,
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Won => "beat",
            Self::Tied => "tied with",
            Self::Mixed => "had a mixed result against",
            Self::Lost => "lost to",
        }
    }
}

/// A model's result against its baseline.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Who was ahead.
    pub standing: Standing,
    /// Whether the gap is more than chance would give, at the 5% level.
    pub significant: bool,
    /// The same in words, with the figures.
    pub text: String,
}

impl Outcome {
    /// The TCN against log-HAR, by QLIKE.
    pub fn volatility_verdict(&self) -> Verdict {
        let rival = self.evaluation.rival().unwrap_or(Model::Linear);
        Verdict {
            standing: Standing::of(&[self.qlike(rival) - self.qlike(Model::Tcn)]),
            significant: self.evaluation.is_significant(),
            text: self.evaluation.verdict(),
        }
    }

    /// The agent against buy-and-hold, by return and Sharpe ratio after costs.
    pub fn trading_verdict(&self) -> Verdict {
        let (agent, holder) = (self.agent().metrics(), self.buy_and_hold().metrics());
        let standing =
            Standing::of(&[agent.total_return - holder.total_return, agent.sharpe - holder.sharpe]);
        let (statistic, significant) = self.agent().lead_over(self.buy_and_hold());
        let text = format!(
            "The agent {} buy-and-hold: a return of {} against {} after costs, and a Sharpe ratio of {:.2} against {:.2}. \
             The gap in returns {} (t = {statistic:.1}).",
            standing.verb(),
            percent(agent.total_return),
            percent(holder.total_return),
            agent.sharpe,
            holder.sharpe,
            if significant { "is more than chance would give" } else { "could be chance" },
        );
        Verdict { standing, significant, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_win_needs_no_loss_on_any_measure() {
        let cases = [
            ([0.1, 0.0], Standing::Won),
            ([0.0, 0.0], Standing::Tied),
            ([0.1, -0.1], Standing::Mixed),
            ([-0.1, 0.0], Standing::Lost),
            ([f64::NAN, 0.0], Standing::Lost),
        ];
        for (advantages, standing) in cases {
            assert_eq!(Standing::of(&advantages), standing, "{advantages:?}");
        }
    }
}
