//! A strategy against the best of its baselines.

use quantkiln_report::{Standing, Verdict};

use super::{BASELINES, Comparison, presentation::percent};
use crate::Metrics;

/// Two ways of holding the same thing differ by rounding.
const ROUNDING: f64 = 1e-9;

impl Comparison {
    /// The [judgement](Self::judgement) in words.
    pub fn verdict(&self) -> String {
        self.judgement().text
    }

    /// The median run against the baseline that earned the most. A win needs a higher return, by more
    /// than chance, and a Sharpe ratio that no baseline beats. Any loss of money is a loss, as cash did better.
    pub fn judgement(&self) -> Verdict {
        let best = |figure: fn(&Metrics) -> f64| {
            let of = |index: usize| figure(self.baselines[index].metrics());
            let better = |best, next| if of(next) > of(best) + ROUNDING { next } else { best };
            (1..BASELINES.len()).fold(0, better)
        };
        let (richest, steadiest) = (best(|own| own.total_return), best(|own| own.sharpe));
        let (run, rival) = (self.median(), &self.baselines[richest]);
        let (own, other, steady) =
            (run.metrics(), rival.metrics(), self.baselines[steadiest].metrics());
        let (statistic, is_clear) = run.lead_over(rival);
        let leads = [own.total_return - other.total_return, own.sharpe - steady.sharpe]
            .map(|lead| if lead.abs() < ROUNDING { 0.0 } else { lead });
        let significant = is_clear && statistic * leads[0] > 0.0;
        let found = Standing::of(&leads[..if own.total_return < 0.0 { 1 } else { 2 }], significant);
        let is_flattered = run.is_in_sample() && !matches!(found, Standing::Lost | Standing::Tied);
        let doubt = self.doubt.as_deref().or(is_flattered.then_some("it was fitted on these bars"));
        let standing = if doubt.is_some() { Standing::Unjudged } else { found };

        let name = |index: usize| BASELINES[index].1.to_lowercase();
        let subject = match self.runs.len() {
            1 => self.subject.into(),
            seeds => format!("median of {seeds} seeds"),
        };
        let why = doubt.map_or(String::new(), |doubt| format!(", as {doubt}"));
        let mut text = format!(
            "The {subject} {} the best baseline, {}{why}. ",
            standing.verb(),
            name(richest)
        );
        if own.fills == 0 {
            text += &format!(
                "It never traded, and the baseline returned {}.",
                percent(other.total_return)
            );
        } else {
            let chance = |is_clear| match is_clear {
                true => "is more than chance would give",
                false => "could be chance",
            };
            text += &format!(
                "It returned {} after costs against {}, a gap that {} (t = {statistic:.1}). Its Sharpe ratio of {:.2} ± {:.2} {}; the highest of any baseline is {:.2} ({}).",
                percent(own.total_return),
                percent(other.total_return),
                chance(significant),
                own.sharpe,
                own.sharpe_margin,
                chance(own.sharpe.abs() > own.sharpe_margin),
                steady.sharpe,
                name(steadiest),
            );
        }
        Verdict::new(standing, Some(BASELINES[richest].0), significant, text)
    }
}
