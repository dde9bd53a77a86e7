use gpu_profiles::Monitor;
use quantkiln_core::Progress;
use quantkiln_runtime::{
    Opened, Weights,
    internal::{Run, Snapshot, Watch},
    nn::OptimizerState,
};
use serde::{Deserialize, Serialize};

use super::{Course, Epoch, Outline, Position, Settings, Trained, meter::Meter};
use crate::{Error, Result, nn::Loss};

const STAGE: &str = "volatility";

/// What a checkpoint holds beside its tensors.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    position: Position,
    updates: u64,
    epoch_loss: Loss,
    epochs: Vec<Epoch>,
    /// The epoch with the lowest validation loss, and that loss.
    best: Option<(usize, f64)>,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint<R, D> {
    record: R,
    optimizer: OptimizerState,
    /// The architecture and the scalers.
    model: D,
}

/// One line of `metrics.jsonl`.
#[derive(Serialize)]
struct Metrics {
    event: &'static str,
    epoch: usize,
    updates: u64,
    training_loss: f64,
    validation_loss: Option<f64>,
    learning_rate: f64,
    loss_scale: f64,
    speed: f64,
    speed_unit: &'static str,
    seconds_left: f64,
    memory_gb: f64,
}

/// Trains to the end, or until `progress` asks for a stop, and gives the best weights.
///
/// `description` is saved in each checkpoint. A resumed run does not need it back, as the
/// outline's identity ensures that it has worked out the same one.
pub(crate) fn fit(
    course: &mut dyn Course,
    outline: Outline,
    description: &impl Serialize,
    settings: &Settings,
    opened: &Opened,
    watch: Watch<'_>,
    progress: &Progress,
) -> Result<Trained<Weights>> {
    let opening = settings
        .folder
        .as_ref()
        .map(|folder| folder.open(outline.format, outline.identity.clone()));
    let (run, resumed) = opening.transpose()?.unzip();
    let mut session = Session {
        course,
        outline,
        description,
        settings,
        opened,
        progress,
        run,
        record: Record::default(),
        best_weights: None,
        meter: Meter::start(),
        learning_rate: 0.0,
        monitor: watch.monitor(),
    };
    let (model, stopped) = watch.guard(|| {
        session.monitor.phase("training");
        match resumed.flatten() {
            Some((weights, checkpoint)) => session.resume(weights, checkpoint)?,
            None => session.begin()?,
        }
        session.meter = Meter::start();
        let stopped = !session.train()?;
        let best = session.best_weights.take();
        Ok::<_, Error>((best.map_or_else(|| session.course.trainee().weights(), Ok)?, stopped))
    })?;
    let Session { record, outline, .. } = session;
    Ok(Trained {
        model,
        best_epoch: record.best.map_or(record.position.epochs, |(epoch, _)| epoch),
        epochs: record.epochs,
        plan: outline.plan,
        usage: watch.finish(),
        device: opened.device(),
        stopped,
    })
}

struct Session<'a, D> {
    course: &'a mut dyn Course,
    outline: Outline,
    description: &'a D,
    settings: &'a Settings,
    opened: &'a Opened,
    progress: &'a Progress,
    run: Option<Run>,
    record: Record,
    best_weights: Option<Weights>,
    meter: Meter,
    monitor: &'a Monitor,
    learning_rate: f64,
}

impl<D: Serialize> Session<'_, D> {
    fn begin(&mut self) -> Result<()> {
        self.course.epoch_zero()?.map_or(Ok(()), |epoch| self.record_epoch(epoch))
    }

    fn resume(
        &mut self,
        mut weights: Weights,
        checkpoint: Checkpoint<Record, serde::de::IgnoredAny>,
    ) -> Result<()> {
        self.record = checkpoint.record;
        self.best_weights = self.record.best.map(|_| weights.take_part("best"));
        self.course
            .trainee()
            .restore(Snapshot { tensors: weights, optimizer: checkpoint.optimizer })?;
        let Record { position, updates, .. } = self.record;
        self.progress.note(&format!(
            "Resuming after {} whole epochs and {updates} updates.",
            position.epochs
        ));
        Ok(())
    }

    /// False if it was stopped.
    fn train(&mut self) -> Result<bool> {
        while !self.is_finished() {
            while self.record.position.in_epoch < self.outline.samples_an_epoch {
                if !self.update()? {
                    if let Some(path) = self.save()? {
                        self.progress.note(&format!("Saved the checkpoint {}.", path.display()));
                    }
                    return Ok(false);
                }
                if self.run.as_ref().is_some_and(Run::is_due) {
                    self.save()?;
                }
            }
            self.end_epoch()?;
            self.save()?;
        }
        Ok(true)
    }

    fn is_finished(&self) -> bool {
        let done = self.record.position.epochs;
        done >= self.settings.epochs
            || self.record.best.is_some_and(|(best, _)| done - best >= self.settings.patience)
    }

    /// False if a stop was requested first, or meanwhile.
    fn update(&mut self) -> Result<bool> {
        let (position, Outline { samples_an_epoch, samples_an_update, .. }) =
            (self.record.position, &self.outline);
        let samples = (samples_an_epoch - position.in_epoch).min(*samples_an_update);
        let units = if self.progress.stop_requested() {
            0
        } else {
            self.course.learn(position, samples)?
        };
        if self.progress.stop_requested() {
            return Ok(false);
        }
        let updates_an_epoch = samples_an_epoch.div_ceil(*samples_an_update) as u64;
        let step = position.epochs as u64 * updates_an_epoch
            + (position.in_epoch / samples_an_update) as u64;
        let steps = updates_an_epoch.saturating_mul(self.settings.epochs as u64);
        self.learning_rate = self.settings.learning_rate.at_step(
            step,
            steps,
            (self.settings.warm_up * steps as f64) as u64,
        );
        self.course.trainee().update(self.learning_rate)?;

        self.record.updates += 1;
        self.record.position = Position {
            in_epoch: position.in_epoch + samples,
            in_run: position.in_run + samples as u64,
            ..position
        };
        self.meter.add(samples, units);
        self.monitor.waited_for_data(self.course.take_wait());
        if self.meter.read(self.opened) {
            self.collect_loss()?;
            self.log("update", position.epochs + 1, self.record.epoch_loss.mean(), None)?;
        }
        let (done, total) = self.samples_done();
        let figures = [
            ("epoch", (position.epochs + 1) as f64),
            (self.outline.speed, self.meter.units_per_second()),
            ("minutes left", self.meter.seconds_for(total - done) / 60.0),
            ("GB", self.meter.memory_gb),
        ];
        let validation = self
            .record
            .epochs
            .last()
            .and_then(|epoch| Some(("validation loss", epoch.validation_loss?)));
        self.progress.step(
            STAGE,
            done,
            total,
            &figures.into_iter().chain(validation).collect::<Vec<_>>(),
        );
        Ok(true)
    }

    fn samples_done(&self) -> (u64, u64) {
        let (position, an_epoch) = (self.record.position, self.outline.samples_an_epoch as u64);
        let done = position.epochs as u64 * an_epoch + position.in_epoch as u64;
        (done, an_epoch.saturating_mul(self.settings.epochs as u64).max(done))
    }

    fn collect_loss(&mut self) -> Result<()> {
        self.course.trainee().collect_loss(&mut self.record.epoch_loss)?;
        self.require_finite("training", self.record.epoch_loss.sum)
    }

    fn require_finite(&self, period: &str, loss: f64) -> Result<()> {
        let epoch = self.record.position.epochs + 1;
        if loss.is_finite() {
            Ok(())
        } else {
            Err(Error::NotFinite(format!("the {period} loss of epoch {epoch}")))
        }
    }

    fn end_epoch(&mut self) -> Result<()> {
        self.collect_loss()?;
        self.monitor.phase("validation");
        let validation_loss = self.course.validate()?;
        self.monitor.phase("training");
        self.require_finite("validation", validation_loss.unwrap_or(0.0))?;
        let position = self.record.position;
        self.record.position = Position { epochs: position.epochs + 1, in_epoch: 0, ..position };
        let training_loss = std::mem::take(&mut self.record.epoch_loss).mean();
        self.record_epoch(Epoch { epoch: position.epochs + 1, training_loss, validation_loss })
    }

    fn record_epoch(&mut self, epoch: Epoch) -> Result<()> {
        if let Some(loss) = epoch
            .validation_loss
            .filter(|&loss| self.record.best.is_none_or(|(_, best)| loss < best))
        {
            self.record.best = Some((epoch.epoch, loss));
            self.best_weights = Some(self.course.trainee().weights()?);
        }
        self.record.epochs.push(epoch);
        self.log("epoch", epoch.epoch, epoch.training_loss, epoch.validation_loss)
    }

    fn log(
        &mut self,
        event: &'static str,
        epoch: usize,
        training_loss: f64,
        validation_loss: Option<f64>,
    ) -> Result<()> {
        let (done, total) = self.samples_done();
        let Some(run) = &mut self.run else { return Ok(()) };
        Ok(run.log(&Metrics {
            event,
            epoch,
            updates: self.record.updates,
            training_loss,
            validation_loss,
            learning_rate: self.learning_rate,
            loss_scale: self.course.trainee().loss_scale()?,
            speed: self.meter.units_per_second(),
            speed_unit: self.outline.speed,
            seconds_left: self.meter.seconds_for(total - done),
            memory_gb: self.meter.memory_gb,
        })?)
    }

    fn save(&mut self) -> Result<Option<std::path::PathBuf>> {
        self.collect_loss()?;
        let Some(run) = &mut self.run else { return Ok(None) };
        let Snapshot { tensors, optimizer } = self.course.trainee().snapshot()?;
        let weights = tensors.with_part("best", self.best_weights.clone().unwrap_or_default());
        let checkpoint = Checkpoint { record: &self.record, optimizer, model: self.description };
        Ok(Some(run.save(self.record.updates, &weights, &checkpoint)?))
    }
}
