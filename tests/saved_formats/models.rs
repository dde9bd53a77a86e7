use std::{fmt::Write, path::Path};

use quantkiln::{
    Device, Progress,
    data::{TickStore, TimeSplit, format_time},
    ppo::{Batched, CartPole, Policy, PpoConfig, Trainer},
    runtime::RunFolder,
    volatility::{
        self, Forecaster, SeriesConfig, Target,
        nn::TickNetConfig,
        ticks::{self, Encoding, Stream, TickConfig, TickEncoder, TickForecaster},
    },
};

use crate::support::{DAY, FIRST_DAY, Result, Sample, bars, listening, scattered};

fn run_folder(path: &Path) -> RunFolder {
    RunFolder::new(path).with_keep(1).with_resume(true)
}

#[test]
fn a_series_model_forecasts_and_its_checkpoint_resumes() -> Result {
    ["series-1", "series-2", "series-3"].into_iter().try_for_each(series)
}

fn series(sample: &str) -> Result {
    let (measures, split) = (bars(220)?, TimeSplit::without_validation(220, 210, 1)?);
    let config = SeriesConfig::default().with_target(Target::new(1, 252.0)?);
    let config = config.with_channels(4).with_blocks(1).with_learning_rate(0.05);
    let train = |run: &Path, epochs, progress: &Progress| {
        let config = config.clone().with_epochs(epochs).with_folder(run_folder(run));
        volatility::train(&measures, &split, &config, Device::Cpu, progress)
    };
    let forecasts = |model: &Forecaster| -> Result<_> {
        let forecasts = model.predict(&measures, Device::Cpu)?;
        assert_ne!(
            Some(forecasts.linear().ok_or("no linear base")?.variances()?[436]),
            Some(forecasts.variances()?[436])
        );
        Ok(forecasts.variances()?[436..].to_vec())
    };
    let sample = Sample::open(sample, |folder| {
        let trained = train(&folder.join("run"), 2, &Progress::default())?;
        trained.model().save(folder.join("model.safetensors"))?;
        forecasts(trained.model())
    })?;
    sample.assert_gives(&forecasts(&Forecaster::load(sample.path("model.safetensors"))?)?)?;

    let (progress, notes) = listening();
    let resumed = train(&sample.path("run"), 3, &progress)?;
    assert!(notes().contains("Resuming after 2 whole epochs"), "{}", notes());
    assert_eq!(resumed.best_epoch(), 3);
    Ok(())
}

#[test]
fn a_series_model_of_several_fits_forecasts_and_is_refitted() -> Result {
    let (measures, quiet) = (bars(260)?, &Progress::default());
    let config = SeriesConfig::default().with_target(Target::new(1, 252.0)?);
    let config = config.with_channels(4).with_blocks(1).with_seeds(2).with_epochs(1);
    let forecasts = |model: &Forecaster| -> Result<_> {
        Ok(model.predict(&measures, Device::Cpu)?.variances()?[2 * 205..2 * 215].to_vec())
    };
    let sample = Sample::open("refits-1", |folder| {
        let (known, split) = (bars(220)?, TimeSplit::without_validation(220, 200, 1)?);
        let (trained, _) =
            volatility::walk_forward(&known, &split, 2, &config, Device::Cpu, quiet)?;
        trained.model().save(folder.join("model.safetensors"))?;
        forecasts(trained.model())
    })?;
    let model = Forecaster::load(sample.path("model.safetensors"))?;
    let refitted = model.refitted(&measures, Device::Cpu, quiet)?.ok_or("no refit was due")?;
    sample.assert_gives(&forecasts(&refitted)?)
}

/// Five days of a trade every 20 seconds, for 20 minutes.
fn trades(folder: &Path) -> Result<TickStore> {
    let mut text = "timestamp,ticker,price,size\n".to_owned();
    for index in 0..300 {
        let (day, second) = (index as i64 / 60, 36_000 + index as i64 % 60 * 20);
        let time = format_time(FIRST_DAY + day * DAY + second * 1_000_000_000);
        writeln!(text, "{time},A,{},{}", 100.0 + scattered(index), 1 + index % 7)?;
    }
    std::fs::write(folder.join("trades.csv"), text)?;
    Ok(TickStore::scan(folder)?)
}

#[test]
fn a_tick_model_forecasts_its_encoder_embeds_and_its_checkpoint_resumes() -> Result {
    let folder = tempfile::tempdir()?;
    let store = trades(folder.path())?;
    let encoding = Encoding::new(Stream::Stocks).with_frame("2m".parse()?).with_sample_chunks(5);
    let config = TickConfig::new(Stream::Stocks)
        .with_encoding(encoding.with_session(&"10:00-10:20".parse()?))
        .with_network(TickNetConfig::new(4, 1)?)
        .with_target(Target::new(1, 252.0)?)
        .with_validation_share(0.0)
        .with_learning_rate(0.05)
        .with_batch_chunks(5);
    let train = |run: &Path, epochs, progress: &Progress| {
        let config = config.clone().with_epochs(epochs).with_folder(run_folder(run));
        ticks::train(&store, &config, Device::Cpu, progress)
    };
    let outputs = |model: &TickForecaster, encoder: &TickEncoder| -> Result<_> {
        let forecasts = model.predict(&store, store.dates(), Device::Cpu, &Progress::default())?;
        let frames =
            encoder.embed(&store, store.dates(), Device::Cpu)?.next().ok_or("no day")??;
        let embedding = frames[0].values.iter().map(|&value| f64::from(value));
        Ok(forecasts.variances()?.iter().copied().chain(embedding).collect::<Vec<_>>())
    };
    let sample = Sample::open("ticks-1", |folder| {
        let trained = train(&folder.join("run"), 2, &Progress::default())?;
        let (model, encoder) = (trained.model(), trained.model().encoder());
        model.save(folder.join("model.safetensors"))?;
        encoder.save(folder.join("encoder.safetensors"))?;
        outputs(model, &encoder)
    })?;
    let model = TickForecaster::load(sample.path("model.safetensors"))?;
    sample
        .assert_gives(&outputs(&model, &TickEncoder::load(sample.path("encoder.safetensors"))?)?)?;

    let (progress, notes) = listening();
    let resumed = train(&sample.path("run"), 3, &progress)?;
    assert!(notes().contains("Resuming after 2 whole epochs"), "{}", notes());
    assert_eq!(resumed.best_epoch(), 3);
    Ok(())
}

#[test]
fn a_policy_acts_and_its_checkpoint_resumes() -> Result {
    let config = PpoConfig::default().with_hidden(&[4]).with_rollout_steps(16).with_minibatch(32);
    let config = config.with_normalized_observations(true).with_learning_rate(0.05);
    let train = |run: &Path, steps, progress: Progress| -> Result<_> {
        let mut envs = Batched::new(vec![CartPole::default(); 2])?;
        let config = config.clone().with_total_steps(steps);
        let trainer = Trainer::new(&mut envs, &config).with_device(Device::Cpu);
        Ok(trainer.with_folder(run_folder(run)).with_progress(progress).run()?)
    };
    let logits = |policy: &Policy| -> Result<Vec<f64>> {
        let logits = policy.actor(Device::Cpu)?.outputs(&[0.0, 0.1, 0.02, -0.1])?;
        Ok(logits.into_iter().map(f64::from).collect())
    };
    let sample = Sample::open("ppo-1", |folder| {
        let trained = train(&folder.join("run"), 64, Progress::default())?;
        trained.policy().save(folder.join("policy.safetensors"))?;
        logits(trained.policy())
    })?;
    sample.assert_gives(&logits(&Policy::load(sample.path("policy.safetensors"))?)?)?;

    let (progress, notes) = listening();
    assert_eq!(train(&sample.path("run"), 96, progress)?.steps(), 96);
    assert!(notes().contains("Resuming after 64 steps"), "{}", notes());
    Ok(())
}
