//! The short form of an outcome, for people and for scripts.

use std::{collections::BTreeMap, fmt};

use quantkiln_core::Device;
use quantkiln_trading::Metrics;
use serde::{Serialize, Serializer};

use crate::{Outcome, Verdict, pipeline::Stage};

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}\n\n{}\n\n{}\n",
            self.headline(),
            self.volatility_verdict().text,
            self.trading_verdict().text
        )?;
        write!(
            f,
            "Ran on {} with the {} profile in {:.1} s.",
            self.device(),
            self.profile.profile().key(),
            self.seconds()
        )?;
        match self.report_path() {
            Some(path) => write!(f, "\nReport: {}", path.display()),
            None => Ok(()),
        }
    }
}

#[derive(Serialize)]
struct Summary<'a> {
    backend: &'static str,
    device: Device,
    device_name: &'a str,
    backend_reason: &'a str,
    profile: &'a str,
    profile_reason: &'a str,
    seed: u64,
    synthetic: bool,
    assets: usize,
    rows: usize,
    factors: usize,
    test_from: String,
    test_to: String,
    qlike: BTreeMap<&'static str, f64>,
    best_epoch: usize,
    volatility_verdict: Verdict,
    agent: &'a Metrics,
    buy_and_hold: &'a Metrics,
    baselines: BTreeMap<&'static str, &'a Metrics>,
    trading_verdict: Verdict,
    stages: &'a [Stage],
    report: Option<String>,
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [test_from, test_to] = self.span(self.split.test());
        Summary {
            backend: self.device().backend(),
            device: self.device(),
            device_name: self.opened.name(),
            backend_reason: self.opened.reason(),
            profile: self.profile.profile().key(),
            profile_reason: self.profile.reason(),
            seed: self.seed,
            synthetic: self.bars().is_synthetic(),
            assets: self.bars().assets(),
            rows: self.bars().rows(),
            factors: self.bundle.playbook().formulas().len(),
            test_from,
            test_to,
            qlike: self.evaluation.models().map(|model| (model.key(), self.qlike(model))).collect(),
            best_epoch: self.volatility.best_epoch(),
            volatility_verdict: self.volatility_verdict(),
            agent: self.agent().metrics(),
            buy_and_hold: self.buy_and_hold().metrics(),
            baselines: self.comparison.baselines().map(|(key, run)| (key, run.metrics())).collect(),
            trading_verdict: self.trading_verdict(),
            stages: &self.stages,
            report: self.report_path().map(|path| path.display().to_string()),
        }
        .serialize(serializer)
    }
}
