//! The flags of `volatility train` for the tick model.

use std::path::PathBuf;

use quantkiln_cli::Result;
use quantkiln_core::{Maybe, Progress};
use quantkiln_data::TickStore;
use tcn_rv::{
    nn::TickNetConfig,
    ticks::{self, Encoding, Stream, TickConfig, TickEncoder, Tuning},
};

use super::train::Flags;
use crate::flags::CheckpointFlags;

#[derive(clap::Args)]
pub struct TickFlags {
    /// index, stocks or options [default: stocks, or index if the ticks have no size]
    #[arg(long)]
    stream: Option<Stream>,
    /// Daily measures or bars for the labels [default: the ticks' own variance]
    #[arg(long, value_name = "FILE")]
    rv_file: Option<PathBuf>,
    /// The symbol in that file, if it has several
    #[arg(long, value_name = "SYMBOL", requires = "rv_file")]
    rv_symbol: Option<String>,
    #[command(flatten)]
    checkpointing: CheckpointFlags,
    /// The share of values that dropout removes [default: 0.1]
    #[arg(long, value_name = "SHARE")]
    dropout: Option<f64>,
    /// Most chunks in a sample [default: 200]
    #[arg(long, value_name = "N")]
    sample_chunks: Option<usize>,
    /// Batches in an epoch [default: 500, or one pass over less data]
    #[arg(long, value_name = "N")]
    batches: Option<usize>,
    /// Keep only each day's most traded instruments
    #[arg(long, value_name = "N")]
    most_traded: Option<usize>,
    /// Start from a pretrained encoder's file or run, with its size and encoding
    #[arg(long, value_name = "FILE", conflicts_with_all = ["stream", "sample_chunks", "most_traded", "channels", "blocks", "dropout", "session", "keep_outliers"])]
    encoder: Option<PathBuf>,
    /// Train only the head
    #[arg(long, requires = "encoder")]
    freeze: bool,
}

impl TickFlags {
    pub fn is_used(&self) -> bool {
        let counts = [self.sample_chunks, self.batches, self.most_traded];
        self.stream.is_some()
            || self.rv_file.is_some()
            || self.encoder.is_some()
            || self.dropout.is_some()
            || self.checkpointing.asked().is_some()
            || counts.iter().any(Option::is_some)
    }

    pub fn inputs(&self) -> Vec<PathBuf> {
        self.rv_file.iter().chain(&self.encoder).cloned().collect()
    }
}

pub fn prepare(flags: &Flags, progress: &Progress) -> Result<(TickStore, TickConfig)> {
    let (own, measuring) = (&flags.ticks, &flags.measuring);
    if measuring.overnight || measuring.sampling.is_some() {
        return Err("for other labels than the ticks' 5-minute variance, write them with `measure` and give --rv-file".into());
    }
    let labels = own
        .rv_file
        .as_deref()
        .map(|file| ticks::labels_in(file, own.rv_symbol.as_deref()))
        .transpose()?;
    let pretrained = own.encoder.as_ref().map(TickEncoder::load).transpose()?;
    let session = pretrained.as_ref().map(|encoder| encoder.encoding().session()).transpose()?;
    let store = flags.data.ticks(session.or(measuring.session.clone()), progress)?;

    let stream = own.stream.map_or_else(|| ticks::stream_of(&store), Ok)?;
    let encoding = Encoding::new(stream)
        .with_outlier_removal(!measuring.keep_outliers)
        .maybe(&measuring.session, Encoding::with_session)
        .maybe(own.sample_chunks, Encoding::with_sample_chunks)
        .maybe(own.most_traded, Encoding::with_most_traded);
    let network = TickNetConfig::new(flags.channels.unwrap_or(512), flags.blocks.unwrap_or(12))?;
    let tuning = if own.freeze { Tuning::Frozen } else { Tuning::FineTune };
    let config = TickConfig::new(stream)
        .with_encoding(encoding)
        .with_network(own.dropout.into_iter().try_fold(network, TickNetConfig::with_dropout)?)
        .maybe(own.checkpointing.asked(), TickConfig::with_checkpointing)
        .maybe(pretrained, |config, encoder| config.with_encoder(encoder, tuning))
        .maybe(labels, TickConfig::with_labels)
        .maybe(own.batches, TickConfig::with_batches)
        .maybe(flags.batch, TickConfig::with_batch_chunks);
    Ok((store, config))
}
