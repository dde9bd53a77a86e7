use std::path::{Path, PathBuf};

use quantkiln::{
    Progress,
    data::{LoadOptions, Panel, TickStore},
    runtime::Tuner,
    volatility::{
        Measuring, Target,
        nn::TickNetConfig,
        ticks::{self, Encoding, Stream, TickConfig, TickEncoder, Tuning},
    },
};

use super::{Flags, stopped, with_training_flags};
use crate::{
    ENCODER, TICK_MODEL,
    common::{CheckpointFlags, Result},
};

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
    /// Start from a pretrained encoder, with its size and encoding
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
}

pub fn run(flags: &Flags, progress: &Progress) -> Result {
    if flags.measuring.overnight || flags.measuring.sampling.is_some() {
        return Err("for other labels than the ticks' 5-minute variance, write them with `measure` and give --rv-file".into());
    }
    flags.start(progress)?;
    flags.common.check()?;
    let own = &flags.ticks;
    let labels =
        own.rv_file.as_deref().map(|file| labels(file, own.rv_symbol.as_deref())).transpose()?;
    let pretrained = own.encoder.as_ref().map(TickEncoder::load).transpose()?;
    let session = pretrained.as_ref().map(|encoder| encoder.encoding().session()).transpose()?;
    let store =
        flags.data.ticks(session.as_ref().or(flags.measuring.session.as_ref()), progress)?;

    let stream = own.stream.map_or_else(|| stream_of(&store), Ok)?;
    let encoding = Encoding::new(stream).with_outlier_removal(!flags.measuring.keep_outliers);
    let encoding = flags.measuring.session.iter().fold(encoding, Encoding::with_session);
    let encoding = own.sample_chunks.into_iter().fold(encoding, Encoding::with_sample_chunks);
    let network = TickNetConfig::new(flags.channels.unwrap_or(512), flags.blocks.unwrap_or(12))?;
    // Ticks of scattered days say nothing of the days between.
    let year = Target::year_of(&Panel::new(store.dates().to_vec(), vec![String::from("ticks")])?)
        .max(252.0);
    let mut config = TickConfig::new(stream)
        .with_encoding(own.most_traded.into_iter().fold(encoding, Encoding::with_most_traded))
        .with_network(own.dropout.into_iter().try_fold(network, TickNetConfig::with_dropout)?)
        .with_target(flags.target(year)?);
    config = own.checkpointing.asked().into_iter().fold(config, TickConfig::with_checkpointing);
    if let Some(encoder) = pretrained {
        config = config
            .with_encoder(encoder, if own.freeze { Tuning::Frozen } else { Tuning::FineTune });
    }
    if flags.no_validation {
        config = config.with_validation_share(0.0);
    }
    let config = labels.clone().into_iter().fold(config, TickConfig::with_labels);
    let config = flags.test_from.into_iter().fold(config, TickConfig::with_test_from);
    let config = own.batches.into_iter().fold(config, TickConfig::with_batches);
    let config = with_training_flags!(
        flags.batch.into_iter().fold(config, TickConfig::with_batch_chunks),
        flags
    );
    let opened = config.open(&store, flags.common.backend)?;
    let mut config = config.with_profile(&flags.common.select(&opened, progress)?);
    if flags.tune {
        let tuned = config.tune(&Tuner::default(), opened.device(), progress)?;
        progress.note(&tuned.to_string());
        config = config.with_batch_chunks(tuned.batch());
    }

    let trained = ticks::train(&store, &config, opened.device(), progress)?;
    if trained.was_stopped() {
        return Err(stopped());
    }
    let model = trained.model();
    model.save(flags.out.join(TICK_MODEL))?;
    model.encoder().save(flags.out.join(ENCODER))?;
    flags.keep_only(&[TICK_MODEL, ENCODER])?;
    let evaluate = |from| model.evaluate(&store, labels.as_ref(), from, opened.device(), progress);
    flags.finish(&trained, flags.test_from.map(evaluate).transpose()?.as_ref())
}

fn stream_of(store: &TickStore) -> Result<Stream> {
    let has_sizes =
        store.read_day(store.dates()[0])?.instruments().iter().all(|ticks| ticks.sizes().is_some());
    Ok(if has_sizes { Stream::Stocks } else { Stream::Index })
}

fn labels(file: &Path, symbol: Option<&str>) -> Result<Panel> {
    let measures = Measuring::default().of_files(file, &LoadOptions::default())?.into_panel();
    let named = |symbol| measures.symbols().iter().position(|own| own.eq_ignore_ascii_case(symbol));
    match symbol.map_or((measures.assets() == 1).then_some(0), named) {
        Some(asset) => Ok(measures.select_assets(&[asset])?),
        None => {
            let choices: Vec<&str> =
                measures.symbols().iter().take(30).map(String::as_str).collect();
            Err(format!(
                "choose the labels in {} with --rv-symbol, from {}",
                file.display(),
                choices.join(", ")
            )
            .into())
        }
    }
}
