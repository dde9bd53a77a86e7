//! A tick encoder's embeddings in a playbook.

use std::sync::Arc;

use quantkiln_core::Device;
use quantkiln_data::Ticks;
use tcn_rv::ticks::BarEncoder;

use super::Agent;
use crate::{
    Bundle, Error, Live, Playbook, Result, Targets, error::from_json, playbook::SavedEncoder,
};

impl Playbook {
    /// Carries the encoder that made its bars and their columns `embedding_0` and so on, so that a live
    /// session can [take ticks](Live::offer_ticks).
    pub fn with_encoder(mut self, encoder: &BarEncoder) -> Result<Self> {
        let saved = SavedEncoder {
            settings: serde_json::json!(encoder.interval()),
            weights: encoder.encoder().to_bytes()?,
        };
        self.encoder = Some(Arc::new(saved));
        Ok(self)
    }
}

impl Agent {
    /// Also sees the embeddings in the encoder's bars, and carries it as [`Playbook::with_encoder`] does.
    pub fn with_encoder(mut self, encoder: &BarEncoder) -> Result<Self> {
        for column in encoder.columns() {
            self.factors = self.factors.with(&format!("tick_{column}"), &column)?;
        }
        self.encoder = Some(encoder.clone());
        Ok(self)
    }
}

impl Bundle {
    /// The encoder that makes its bars from ticks, if it has one.
    pub fn encoder(&self) -> Result<Option<BarEncoder>> {
        let decode = |saved: &Arc<SavedEncoder>| {
            let encoder = tcn_rv::ticks::TickEncoder::from_bytes(&saved.weights)?;
            Ok(BarEncoder::new(encoder, from_json(saved.settings.clone())?)?)
        };
        self.playbook().encoder.as_ref().map(decode).transpose()
    }
}

impl Live {
    /// As [`offer`](Self::offer), with the bar that the bundle's encoder makes of one symbol's ticks from
    /// `start` on. Give them once that bar has ended. Ticks outside it are passed over.
    pub fn offer_ticks(&mut self, start: i64, ticks: &Ticks) -> Result<Vec<Targets>> {
        if self.encoder.is_none() {
            self.encoder = self.bundle().encoder()?;
        }
        let encoder =
            self.encoder.as_ref().ok_or(Error::Invalid("the bundle has no tick encoder".into()))?;
        let bar = encoder.bar(start, ticks, self.zone(), Device::Cpu)?;
        bar.map_or(Ok(Vec::new()), |bar| self.offer(&bar))
    }
}
