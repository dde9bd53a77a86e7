//! Saying plainly whether each model beat its baselines.

use quantkiln_report::Verdict;

use crate::Outcome;

impl Outcome {
    /// The forecast against its best baseline, by QLIKE.
    pub fn volatility_verdict(&self) -> Verdict {
        self.evaluation.judgement()
    }

    /// The agent against its best baseline, by return and Sharpe ratio after costs.
    pub fn trading_verdict(&self) -> Verdict {
        self.comparison.judgement()
    }
}
