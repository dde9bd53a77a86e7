use quantkiln_core::{
    Device, Progress,
    files::Format,
    run_folder::{Kind, names::SERIES_MODEL},
};
use quantkiln_data::{Panel, TimeSplit};
use quantkiln_runtime::{Identity, internal::TrainingLoop};
use rand::{SeedableRng, seq::SliceRandom};

use super::{
    Forecaster, SeriesConfig, evidence,
    features::{Input, Scaler},
    forecaster::Description,
    history::{Day, History, RUN, Run},
    linear::LinearBase,
};
use crate::{
    Epoch, Error, Evaluation, Generator, Result, Trained, derive_seed,
    error::require,
    forecasts::Errors,
    nn::{self, Days, Learner, SeriesLearner, Window},
    training::{self, Position, Task, TaskSpec},
};

const CHECKPOINT: Format = Format::new("tcn-series-checkpoint", 1);

/// Trains one series model for all assets. Nothing from the test period is read.
///
/// The linear base is fitted on the training period, and the network learns to correct it,
/// starting from no correction. The epoch with the lowest validation loss is kept if its gain is
/// [more than chance](SeriesConfig::with_least_evidence), and the base is then refitted on both
/// periods. On the CPU the same seed gives the same model. If `progress` is asked to stop, a
/// checkpoint is written and the result is the best model so far.
pub fn train(
    measures: &Panel,
    split: &TimeSplit,
    config: &SeriesConfig,
    device: Device,
    progress: &Progress,
) -> Result<Trained<Forecaster>> {
    config.validate()?;
    let network = config.network()?;
    require(split.test().end <= measures.rows(), "the split was made for a longer panel")?;
    let run = config.training.open(Kind::SeriesModel, in_folds(1))?;
    let opened = config.open(split.train().len() * measures.assets(), device)?;
    let selection = config.training.sizing.selection(&opened)?;

    let (test_start, validated) = (split.test().start, !split.validation().is_empty());
    let past = measures.slice_rows(0..test_start)?;
    past.require_one_length()?;
    let target = &config.target.fitted_to(&past);
    let inputs = config
        .inputs
        .iter()
        .map(|name| input(&past, name, split.train().end))
        .collect::<Result<Vec<_>>>()?;
    let history = History::new(&past, target, &inputs)?;
    let training =
        history.runs(split.train(), if validated { split.validation().start } else { test_start });
    let validation = history.runs(split.validation(), test_start);
    if training.is_empty() || (validated && validation.is_empty()) {
        return Err(Error::empty_period(
            if training.is_empty() { "training" } else { "validation" },
            target,
        ));
    }
    let mut description = Description {
        target: target.clone(),
        scaler: Scaler::fit(network.inputs, history.labelled(&training).map(|day| day.features)),
        base: LinearBase::fit(history.labelled(&training), target.quantity()),
        inputs,
        network,
        errors: None,
        daily: measures.is_daily(),
        interval: past.interval(),
        has_returns: measures.column("return").is_some(),
        synthetic: measures.is_synthetic(),
        last_seen: measures.times()[test_start - 1],
    };

    let days = history.series.iter().map(|series| series.len()).sum();
    let workload = config.workload_holding(description.daily, training.len() * RUN, days)?;
    let resident = if selection.is_cpu() { history.bytes() as u64 } else { 0 };
    let plan = config.plan_on(&selection, workload.with_resident_bytes(resident))?;
    let settings = &config.training.at(plan.precision());
    let a_batch = plan.batch().div_ceil(RUN);
    let at_once =
        if plan.accumulation() == 1 { a_batch } else { (plan.micro_batch() / RUN).max(1) };
    let training_loop = TrainingLoop::new(&opened, &selection, &plan, run.as_ref(), progress)?;
    let spec = TaskSpec {
        format: CHECKPOINT,
        samples_an_epoch: training.len(),
        samples_an_update: a_batch.saturating_mul(settings.accumulation),
        plan: plan.clone(),
        speed: "samples/s",
    };
    let Description { base, scaler, network, .. } = &description;
    let residual = |day: Day<'_>| {
        let error = day.label - base.forecast(day.anchors, day.features);
        (!day.label.is_nan()).then_some((error / base.unit) as f32)
    };
    let days = Days {
        features: &history.features,
        standardize: &|features, window| scaler.apply(features, window),
        residuals: history.days().map(residual).collect(),
    };
    let start = config.start(network, settings, at_once);
    let mut task = SeriesTask {
        learner: training_loop.guard(|| nn::series_learner(&opened, start, &days, progress))?,
        identity: &|| identity(config, &description, &past, [&training, &validation]),
        history: &history,
        context: network.size().context(),
        training: &training,
        validation: &validation,
        seed: settings.seed,
        shuffled: None,
    };
    let untrained = task.learner.weights()?;
    let mut trained =
        training::fit(&mut task, spec, &description, settings, &opened, training_loop, progress)?;
    drop(task);
    if validated && trained.best_epoch > 0 && config.least_evidence > 0.0 {
        let network = &mut *description.network(&opened, trained.model())?;
        let gain =
            evidence::of_gain(&description, network, &history, split.validation(), test_start)?;
        if gain.is_none_or(|statistic| statistic < config.least_evidence) {
            progress.note("The network's gain in validation could be chance, so it stays off.");
            (trained.model, trained.best_epoch) = (untrained, 0);
        }
    }

    if validated {
        let both_periods = split.train().start..split.validation().end;
        let (runs, unit) = (history.runs(both_periods.clone(), test_start), description.base.unit);
        description.base = LinearBase::fit(history.labelled(&runs), target.quantity());
        description.base.unit = unit;
        // After the refit, which has taken out whatever bias the base had in validation.
        let network = &mut *description.network(&opened, trained.model())?;
        let mut errors = Vec::new();
        for (asset, series) in history.series.iter().enumerate() {
            let days = series.purged(both_periods.clone(), test_start);
            let forecasts = description.forecast(network, &history, asset, days.clone())?;
            let own =
                days.zip(forecasts).map(|(day, forecast)| history.day(asset, day).label - forecast);
            errors.extend(own.filter(|error| !error.is_nan()));
        }
        description.errors = Some(Errors::new(errors));
    }
    let trained = trained.map(|weights| Forecaster { description, weights });
    if let Some(run) = run.filter(|_| !trained.was_stopped()) {
        run.commit(|draft| trained.model().save(draft.join(SERIES_MODEL)))?;
    }
    Ok(trained)
}

/// What a folder's checkpoints cannot tell, as each fold has its own.
pub(crate) fn in_folds(folds: usize) -> Identity {
    Identity::default().with("the number of folds", folds)
}

/// Trains afresh for each of `folds` consecutive parts of the test period, on all that comes before
/// the part, and scores the parts together. It also gives the last fold's model.
///
/// A [folder](SeriesConfig::with_folder) gets a `fold-N` inside it for each.
pub fn walk_forward(
    measures: &Panel,
    split: &TimeSplit,
    folds: usize,
    config: &SeriesConfig,
    device: Device,
    progress: &Progress,
) -> Result<(Trained<Forecaster>, Evaluation)> {
    let mut result: Option<(Trained<Forecaster>, Evaluation)> = None;
    let (splits, outcomes, assets) =
        (split.walk_forward(folds, 0)?, config.target.outcomes(measures)?, measures.assets());
    // Now, so that a short test period does not cost a whole run.
    let has_outcome = |fold: &TimeSplit| {
        outcomes
            .get(fold.test().start * assets..fold.test().end * assets)
            .is_none_or(|cells| cells.iter().any(|outcome| !outcome.is_nan()))
    };
    if !splits.iter().all(has_outcome) {
        return Err(Error::empty_period("test", &config.target));
    }
    let run = config.training.open(Kind::SeriesModel, in_folds(folds))?;
    for (index, fold) in splits.iter().enumerate() {
        let (mut config, mut folder) = (config.clone(), run.as_ref().map(|run| run.work_folder()));
        if folds > 1 {
            progress.note(&format!("Fold {} of {folds}.", index + 1));
            folder = folder.map(|folder| folder.inside(&format!("fold-{}", index + 1)));
        }
        config.training.folder = folder;
        let trained = train(measures, fold, &config, device, progress)?;
        if trained.was_stopped() {
            return Err(Error::Stopped);
        }
        let evaluation =
            Evaluation::new(measures, &trained.model().predict(measures, device)?, fold.test())?;
        result = Some(match result {
            Some((_, earlier)) => (trained, earlier.followed_by(evaluation)?),
            None => (trained, evaluation),
        });
    }
    let (trained, evaluation) = result.ok_or(Error::empty_period("test", &config.target))?;
    run.iter()
        .try_for_each(|run| run.commit(|draft| trained.model().save(draft.join(SERIES_MODEL))))?;
    Ok((trained, evaluation))
}

fn input(measures: &Panel, column: &str, training_rows: usize) -> Result<Input> {
    let mut known = measures.require(column)?[..training_rows * measures.assets()]
        .iter()
        .filter(|value| value.is_finite());
    require(
        known.clone().next().is_some(),
        &format!("the input `{column}` has no value in the training period"),
    )?;
    Ok(Input { column: column.to_owned(), in_logs: known.all(|&value| value > 0.0) })
}

fn identity(
    config: &SeriesConfig,
    description: &Description,
    past: &Panel,
    periods: [&[Run]; 2],
) -> Identity {
    let names = [config.target.column(), "return"]
        .into_iter()
        .chain(config.inputs.iter().map(String::as_str));
    let days = |runs: &[Run]| -> Vec<f64> {
        runs.iter()
            .flat_map(|run| [run.asset, run.days.start, run.days.end])
            .map(|index| index as f64)
            .collect()
    };
    (config.training.identity())
        .with("the target", format_args!("{} in a year of {}", config.target, config.target.year()))
        .with("the inputs", format_args!("{:?}", config.inputs))
        .with(
            "the network",
            format_args!(
                "{} parameters that see {} days",
                description.network.parameters(),
                description.network.receptive_field()
            ),
        )
        .with_checksum(
            "the calendar",
            format!("{:?}", (past.times(), config.target.has_own_years())),
        )
        .with_data("the split", periods.into_iter().flat_map(days))
        .with_data("the data", names.filter_map(|name| past.column(name)).flatten().copied())
}

struct SeriesTask<'a> {
    learner: Box<dyn SeriesLearner + 'a>,
    identity: &'a dyn Fn() -> Identity,
    history: &'a History,
    context: usize,
    training: &'a [Run],
    validation: &'a [Run],
    seed: u64,
    /// The training runs in one epoch's order, with that epoch.
    shuffled: Option<(usize, Vec<Run>)>,
}

impl SeriesTask<'_> {
    fn mean_loss(&mut self, runs: &[Run]) -> Result<f64> {
        let sum = self.learner.loss_sum(&windows(self.history, runs, self.context))?;
        Ok(sum / self.history.labelled(runs).count() as f64)
    }
}

impl Task for SeriesTask<'_> {
    fn learner(&mut self) -> &mut dyn Learner {
        &mut *self.learner
    }

    fn identity(&self) -> Identity {
        (self.identity)()
    }

    fn epoch_zero(&mut self) -> Result<Option<Epoch>> {
        Ok(Some(Epoch {
            epoch: 0,
            training_loss: self.mean_loss(self.training)?,
            validation_loss: self.validate()?,
        }))
    }

    fn learn(&mut self, from: Position, samples: usize) -> Result<u64> {
        self.shuffled.take_if(|(epoch, _)| *epoch != from.epochs);
        let (_, shuffled) = self.shuffled.get_or_insert_with(|| {
            let mut runs = self.training.to_vec();
            runs.shuffle(&mut Generator::seed_from_u64(derive_seed(self.seed, from.epochs as u64)));
            (from.epochs, runs)
        });
        let runs = &shuffled[from.in_epoch..][..samples];
        let labelled = self.history.labelled(runs).count();
        self.learner.learn(&windows(self.history, runs, self.context), labelled)?;
        Ok(labelled as u64)
    }

    fn validate(&mut self) -> Result<Option<f64>> {
        (!self.validation.is_empty()).then(|| self.mean_loss(self.validation)).transpose()
    }
}

fn windows(history: &History, runs: &[Run], context: usize) -> Vec<Window> {
    runs.iter().map(|run| history.window(run, context)).collect()
}
