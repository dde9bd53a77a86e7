use std::{
    fmt::Write,
    sync::{Arc, OnceLock},
};

use quantkiln_core::{Device, Event, Progress};
use quantkiln_data::{Panel, TickStore, TimeSplit, format_time};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use tcn_rv::{
    Evaluation, Forecaster, Model, Result, SeriesConfig, Target, Trained,
    nn::TickNetConfig,
    ticks::{Encoding, Stream, TickConfig},
};

pub const MINUTE: i64 = 60_000_000_000;
pub const DAY: i64 = 1440 * MINUTE;
/// 2024-01-01
pub const FIRST_DAY: i64 = 19_723 * DAY;

pub fn normal_draws(seed: u64) -> impl FnMut() -> f64 {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    move || rng.sample(rand_distr::StandardNormal)
}

pub fn panel_at(times: Vec<i64>, assets: usize, columns: &[(&str, Vec<f64>)]) -> Panel {
    let empty = Panel::new(times, (0..assets).map(|asset| format!("A{asset}")).collect()).unwrap();
    columns.iter().fold(empty.with_synthetic(true), |panel, (name, values)| {
        panel.with_column(name, values.clone()).unwrap()
    })
}

pub fn panel(assets: usize, columns: &[(&str, Vec<f64>)]) -> Panel {
    panel_at(
        (0..(columns[0].1.len() / assets) as i64).map(|day| day * DAY).collect(),
        assets,
        columns,
    )
}

/// Variance is four times as high when the returns of one and of three days ago have the same
/// sign, which no linear model can see.
pub fn planted(rows: usize, assets: usize) -> Panel {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(3);
    let returns: Vec<f64> =
        (0..rows * assets).map(|_| if rng.random() { 0.01 } else { -0.01 }).collect();
    let agree =
        |cell: usize| cell >= 3 * assets && returns[cell - assets] == returns[cell - 3 * assets];
    let variances = (0..rows * assets)
        .map(|cell| rng.random_range(0.8..1.2) * if agree(cell) { 4e-4 } else { 1e-4 });
    panel(assets, &[("rv", variances.collect()), ("return", returns.clone())])
}

pub fn next_day() -> SeriesConfig {
    SeriesConfig::default()
        .with_target(Target::new(1, 252.0).unwrap())
        .with_learning_rate(5e-3)
        .with_blocks(2)
        .with_epochs(2)
}

pub fn split(measures: &Panel) -> TimeSplit {
    TimeSplit::by_fraction(measures.rows(), 0.2, 0.2, 1).unwrap()
}

pub fn fit(measures: &Panel, config: &SeriesConfig, device: Device) -> Result<Trained<Forecaster>> {
    tcn_rv::train(measures, &split(measures), config, device, &Progress::default())
}

pub fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// A line that asks for a stop once this many training samples are done.
pub fn stopping_after(samples: u64) -> Progress {
    let line = Arc::new(OnceLock::<Progress>::new());
    let own_line = line.clone();
    let progress = Progress::new(move |event| {
        if matches!(event, Event::Step { stage: "volatility", done, .. } if done >= samples) {
            own_line.get().unwrap().request_stop();
        }
    });
    line.set(progress.clone()).unwrap();
    progress
}

/// Tick files, which last as long as this does.
pub struct TickFiles {
    pub store: TickStore,
    pub folder: tempfile::TempDir,
}

impl TickFiles {
    /// From each tick's time, ticker, price and size.
    pub fn new(ticks: impl IntoIterator<Item = (i64, &'static str, f64, u32)>) -> Self {
        let (folder, mut text) =
            (tempfile::tempdir().unwrap(), "timestamp,ticker,price,size\n".to_owned());
        for (time, ticker, price, size) in ticks {
            writeln!(text, "{},{ticker},{price:.4},{size}", format_time(time)).unwrap();
        }
        std::fs::write(folder.path().join("ticks.csv"), text).unwrap();
        Self { store: TickStore::scan(folder.path()).unwrap(), folder }
    }

    /// A tick every two minutes from 09:30, with a volatility that drifts slowly over the days.
    /// From day `wild_from` on, it is ten times as high.
    pub fn drifting(days: i64, wild_from: i64) -> Self {
        let (mut draw, mut price) = (normal_draws(4), 100.0);
        Self::new((0..days).flat_map(|day| (0..195).map(move |tick| (day, tick))).map(
            |(day, tick)| {
                let volatility = 1e-3
                    * (0.7 * (day as f64 / 6.0).sin()).exp()
                    * if day >= wild_from { 10.0 } else { 1.0 };
                price *= (volatility * draw()).exp();
                (
                    FIRST_DAY + day * DAY + (570 + 2 * tick) * MINUTE,
                    "SIM",
                    price,
                    100 + (tick % 7) as u32,
                )
            },
        ))
    }
}

/// A small tick model, whose samples are each of about half a day.
pub fn small_tick_config() -> TickConfig {
    let encoding =
        Encoding::new(Stream::Stocks).with_frame("30m".parse().unwrap()).with_sample_chunks(7);
    TickConfig::new(Stream::Stocks)
        .with_encoding(encoding)
        .with_network(TickNetConfig::new(16, 2).unwrap())
        .with_target(Target::new(2, 252.0).unwrap())
        .with_batch_chunks(14)
        .with_accumulation(2)
        .with_batches(6)
        .with_learning_rate(3e-3)
        .with_warm_up(0.0)
        .with_epochs(2)
}

pub fn evaluate(measures: &Panel, config: &SeriesConfig) -> Evaluation {
    let (split, progress) = (split(measures), Progress::default());
    tcn_rv::walk_forward(measures, &split, 1, config, Device::Cpu, &progress).unwrap().1
}

/// The model of the next day with no network, which is quick.
pub fn linear() -> SeriesConfig {
    next_day().with_epochs(0).with_seeds(1)
}

pub fn loss(evaluation: &Evaluation, model: Model) -> f64 {
    evaluation.scores(model).unwrap().loss()
}
