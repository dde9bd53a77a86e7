use quantkiln_core::Progress;
use quantkiln_runtime::{
    Opened, Weights,
    internal::{Context, Snapshot, Training, TrainingLoop},
};
use serde::{Deserialize, Serialize};

use super::{Epoch, Position, Settings, Task, TaskSpec, Trained, meter::Meter};
use crate::{Error, Result, nn::Loss};

const STAGE: &str = "volatility";

/// What a checkpoint holds beside its tensors.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    position: Position,
    updates: u64,
    epoch_loss: Loss,
    epochs: Vec<Epoch>,
    /// The epoch with the lowest validation loss, and that loss.
    best: Option<(usize, f64)>,
}

#[derive(Serialize, Deserialize)]
struct State {
    record: Record,
    /// The architecture and the scalers.
    model: serde_json::Value,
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
/// task's identity ensures that it has worked out the same one.
pub(crate) fn fit(
    task: &mut dyn Task,
    spec: TaskSpec,
    description: &impl Serialize,
    settings: &Settings,
    opened: &Opened,
    training: TrainingLoop<'_>,
    progress: &Progress,
) -> Result<Trained<Weights>> {
    let (format, record, meter) = (spec.format, Record::default(), Meter::start());
    let description = serde_json::json!(description);
    let mut session = Session {
        task,
        spec,
        description,
        settings,
        opened,
        progress,
        record,
        meter,
        learning_rate: 0.0,
    };
    let ended = training.run(&mut session, format, |session| session.task.identity())?;
    let (stopped, Session { record, spec, .. }) = (!session.is_finished(), session);
    Ok(Trained {
        model: ended.best.unwrap_or(ended.last),
        best_epoch: record.best.map_or(record.position.epochs, |(epoch, _)| epoch),
        epochs: record.epochs,
        fits: 1,
        plan: spec.plan,
        usage: ended.usage,
        device: opened.device(),
        stopped,
    })
}

struct Session<'a> {
    task: &'a mut dyn Task,
    spec: TaskSpec,
    description: serde_json::Value,
    settings: &'a Settings,
    opened: &'a Opened,
    progress: &'a Progress,
    record: Record,
    meter: Meter,
    learning_rate: f64,
}

impl Training for Session<'_> {
    type Error = Error;
    type State = State;

    fn start(&mut self, from: Option<(Snapshot, State)>, context: &mut Context<'_>) -> Result<()> {
        context.monitor.phase("training");
        if let Some((snapshot, state)) = from {
            self.task.learner().restore(snapshot)?;
            self.record = state.record;
            let Record { position: Position { epochs, .. }, updates, .. } = self.record;
            self.progress
                .note(&format!("Resuming after {epochs} whole epochs and {updates} updates."));
        } else if let Some(epoch) = self.task.epoch_zero()? {
            self.record_epoch(epoch, context)?;
        }
        self.meter = Meter::start();
        Ok(())
    }

    fn is_finished(&self) -> bool {
        let done = self.record.position.epochs;
        done >= self.settings.epochs
            || self.record.best.is_some_and(|(best, _)| done - best >= self.settings.patience)
    }

    fn step(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.samples_left() > 0 {
            self.update(context)?;
        }
        if self.samples_left() == 0 {
            self.end_epoch(context)?;
            context.request_checkpoint();
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<(u64, Snapshot, State)> {
        self.collect_loss()?;
        let state = State { record: self.record.clone(), model: self.description.clone() };
        Ok((self.record.updates, self.task.learner().snapshot()?, state))
    }

    fn weights(&mut self) -> Result<Weights> {
        self.collect_loss()?;
        self.task.learner().weights()
    }
}

impl Session<'_> {
    /// In this epoch.
    fn samples_left(&self) -> usize {
        self.spec.samples_an_epoch.saturating_sub(self.record.position.in_epoch)
    }

    /// One that a stop cuts short is not taken.
    fn update(&mut self, context: &mut Context<'_>) -> Result<()> {
        let (position, TaskSpec { samples_an_epoch, samples_an_update, .. }) =
            (self.record.position, &self.spec);
        let samples = self.samples_left().min(*samples_an_update);
        let units = self.task.learn(position, samples)?;
        if self.progress.stop_requested() {
            return Ok(());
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
        self.task.learner().update(self.learning_rate)?;

        self.record.updates += 1;
        self.record.position = Position {
            in_epoch: position.in_epoch + samples,
            in_run: position.in_run + samples as u64,
            ..position
        };
        self.meter.add(samples, units);
        context.monitor.waited_for_data(self.task.take_wait());
        if self.meter.read(self.opened) {
            self.collect_loss()?;
            self.log(context, "update", position.epochs + 1, self.record.epoch_loss.mean(), None)?;
        }
        let (done, total) = self.samples_done();
        let figures = [
            ("epoch", (position.epochs + 1) as f64),
            (self.spec.speed, self.meter.units_per_second()),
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
        Ok(())
    }

    fn samples_done(&self) -> (u64, u64) {
        let (position, an_epoch) = (self.record.position, self.spec.samples_an_epoch as u64);
        let done = position.epochs as u64 * an_epoch + position.in_epoch as u64;
        (done, an_epoch.saturating_mul(self.settings.epochs as u64).max(done))
    }

    fn collect_loss(&mut self) -> Result<()> {
        self.task.learner().collect_loss(&mut self.record.epoch_loss)?;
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

    fn end_epoch(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.collect_loss()?;
        context.monitor.phase("validation");
        let validation_loss = self.task.validate()?;
        context.monitor.phase("training");
        self.require_finite("validation", validation_loss.unwrap_or(0.0))?;
        let position = self.record.position;
        self.record.position = Position { epochs: position.epochs + 1, in_epoch: 0, ..position };
        let training_loss = std::mem::take(&mut self.record.epoch_loss).mean();
        self.record_epoch(
            Epoch { epoch: position.epochs + 1, training_loss, validation_loss },
            context,
        )
    }

    fn record_epoch(&mut self, epoch: Epoch, context: &mut Context<'_>) -> Result<()> {
        if let Some(loss) = epoch
            .validation_loss
            .filter(|&loss| self.record.best.is_none_or(|(_, best)| loss < best))
        {
            self.record.best = Some((epoch.epoch, loss));
            context.keep_best(self.task.learner().weights()?);
        }
        self.record.epochs.push(epoch);
        self.log(context, "epoch", epoch.epoch, epoch.training_loss, epoch.validation_loss)
    }

    fn log(
        &mut self,
        context: &mut Context<'_>,
        event: &'static str,
        epoch: usize,
        training_loss: f64,
        validation_loss: Option<f64>,
    ) -> Result<()> {
        let (done, total) = self.samples_done();
        context.log(|| {
            Ok(Metrics {
                event,
                epoch,
                updates: self.record.updates,
                training_loss,
                validation_loss,
                learning_rate: self.learning_rate,
                loss_scale: self.task.learner().loss_scale()?,
                speed: self.meter.units_per_second(),
                speed_unit: self.spec.speed,
                seconds_left: self.meter.seconds_for(total - done),
                memory_gb: self.meter.memory_gb,
            })
        })
    }
}
