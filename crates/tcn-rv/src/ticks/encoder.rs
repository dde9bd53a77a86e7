use std::{path::Path, sync::Arc};

use burn::prelude::Backend;
use quantkiln_core::{Device, Progress, RunFolder, files::Format, run_folder::names};
use quantkiln_data::{TickDay, TickStore};
use quantkiln_runtime::{Opened, Weights, nn::load_weights};
use serde::{Deserialize, Serialize};

use super::{Encoding, scaler::InputScaler};
use crate::{
    Result,
    nn::{self, FrameEncoder, Frames, TickNetConfig, TickNetwork},
};

const FORMAT: Format = Format::new("tcn-tick-encoder", 1);

/// A pretrained encoder with its encoding and scalers, but no head. It belongs to no backend.
#[derive(Clone, Debug, PartialEq)]
pub struct TickEncoder {
    pub(super) description: EncoderDescription,
    pub(super) weights: Weights,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EncoderDescription {
    pub network: TickNetConfig,
    pub encoding: Encoding,
    pub scaler: InputScaler,
    /// The last date that any label it learned from covers.
    pub last_seen: i64,
}

impl EncoderDescription {
    pub fn validate(&self) -> Result<()> {
        self.network.validated()?;
        self.encoding.validate()
    }
}

/// What an encoder makes of one frame.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// The instrument.
    pub symbol: Arc<str>,
    /// The start of the frame's bucket. The embedding is known only at the bucket's end, or, if
    /// outliers are removed, 25 ticks after that.
    pub time: i64,
    /// A value for each channel.
    pub values: Vec<f32>,
}

impl TickEncoder {
    /// Its size.
    pub fn network(&self) -> TickNetConfig {
        self.description.network
    }

    /// How it turns ticks into samples.
    pub fn encoding(&self) -> &Encoding {
        &self.description.encoding
    }

    /// The parameters of its [`FrameEncoder`].
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// It as a Burn module, to put in a model of your own.
    pub fn module<B: Backend>(&self, device: &B::Device) -> Result<FrameEncoder<B>> {
        Ok(load_weights(self.network().init_encoder(0, device), &self.weights)?)
    }

    /// A day's samples, scaled as that module takes them.
    pub fn samples(&self, day: TickDay) -> Result<Vec<Frames>> {
        self.encoding().samples(&self.encoding().frames(day)?, &self.description.scaler)
    }

    /// The embedding of each frame, a day of `dates` at a time.
    pub fn embed(
        &self,
        store: &TickStore,
        dates: &[i64],
        device: Device,
    ) -> Result<impl Iterator<Item = Result<Vec<Embedding>>>> {
        let mut network = self.on_device(&self.network().open(store, dates, device)?)?;
        Ok(store.stream(dates, 1).map(move |day| {
            let (frames, mut embeddings) = (self.encoding().frames(day?)?, Vec::new());
            for sample in self.encoding().cut(&frames) {
                let values =
                    network.embed(&self.description.scaler.apply(&frames[sample.clone()])?)?;
                let rows = frames[sample].iter().zip(values.chunks(self.network().channels));
                embeddings.extend(rows.map(|(frame, row)| Embedding {
                    symbol: frame.symbol.clone(),
                    time: frame.time,
                    values: row.to_vec(),
                }));
            }
            Ok(embeddings)
        }))
    }

    /// Its network on the device.
    pub(super) fn on_device(&self, opened: &Opened) -> Result<Box<dyn TickNetwork>> {
        nn::tick_network(opened, self.network(), &self.weights, true, &Progress::default())
    }

    /// Writes one safetensors file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.weights.save(path.as_ref(), FORMAT, &self.description)?)
    }

    /// Reads what [`save`](Self::save) wrote, or the encoder in a run's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = RunFolder::find(path, &[names::ENCODER], "tick encoder")?;
        Self::checked(Weights::load(&path, FORMAT)?)
    }

    /// What [`save`](Self::save) would write.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.weights.to_bytes(FORMAT, &self.description)?)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::checked(Weights::from_bytes(bytes, FORMAT)?)
    }

    fn checked((weights, description): (Weights, EncoderDescription)) -> Result<Self> {
        description.validate()?;
        Ok(Self { description, weights })
    }
}
