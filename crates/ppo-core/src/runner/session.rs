//! The training loop, and its checkpoints.

use std::time::{Duration, Instant};

use gpu_profiles::Monitor;

use quantkiln_core::{Device, Progress, files::Format};
use quantkiln_runtime::{
    Weights,
    internal::{Run, Snapshot, Watch},
    nn::OptimizerState,
};
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::{
    Status, Trained, Trainer,
    collect::{Collected, Collector, CollectorState},
    evaluate::{evaluate, require_fit},
    trainer::Evaluation,
};
use crate::{
    Error, Generator, Policy, PpoConfig, Result, Seconds, Update, entropy,
    error::require,
    log::{EventFile, History},
    nn::{Learner, Maker, Order, Start, learner},
    policy::Description,
};

const CHECKPOINT: Format = Format::new("ppo-checkpoint", 1);

/// What changes over a run, apart from tensors and the collector.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    steps: u64,
    seconds: f64,
    rng: Generator,
    entropy_lean: f64,
    history: History,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    record: Record,
    collector: CollectorState,
    optimizer: OptimizerState,
    best: Option<(Description, f64)>,
}

struct Session<'a> {
    config: &'a PpoConfig,
    progress: &'a Progress,
    device: Device,
    description: Description,
    maker: &'a dyn Maker,
    learner: Box<dyn Learner>,
    monitor: &'a Monitor,
    collector: Collector<'a>,
    record: Record,
    best: Option<(Policy, f64)>,
    total_steps: u64,
}

pub(super) fn run(trainer: Trainer<'_>) -> Result<Trained> {
    let Trainer { env, config, device, progress, folder, identity, mut evaluation, mut callbacks } =
        trainer;
    let (shape, opened) = (config.validate(env)?, config.open(env, device)?);
    let (config, selection, plan) = &config.fitted(&opened, env)?;
    if let Some(evaluation) = &evaluation {
        require(
            evaluation.every > 0 && evaluation.episodes > 0,
            "an evaluation needs at least one episode, and one step between two",
        )?;
        require_fit(evaluation.env, &shape)?;
    }
    let (identity, rollout_len) =
        (config.identity(env, identity), (config.rollout_steps * env.envs()) as u64);
    let (maker, architecture) = config.maker();
    let watch = Watch::start(&opened, selection, plan, folder.as_ref(), &progress)?;
    let mut rng = Generator::seed_from_u64(config.seed);
    let description = Description { shape, architecture, normalizer: None };
    let start = Start { config, shape: &description.shape, envs: env.envs(), seed: rng.random() };
    let mut session = Session {
        learner: watch.guard(|| learner(&opened, start, &progress))?,
        maker,
        monitor: watch.monitor(),
        collector: Collector::start(
            env,
            config,
            description.architecture.memory_width(),
            rng.random(),
        )?,
        record: Record {
            steps: 0,
            seconds: 0.0,
            rng,
            entropy_lean: 0.0,
            history: History::default(),
        },
        total_steps: config.total_steps.div_ceil(rollout_len).saturating_mul(rollout_len),
        config,
        progress: &progress,
        device: opened.device(),
        description,
        best: None,
    };
    let (mut run, resumed) =
        folder.as_ref().map(|folder| folder.open(CHECKPOINT, identity)).transpose()?.unzip();
    let policy = watch.guard(|| {
        resumed
            .flatten()
            .map_or(Ok(()), |(weights, checkpoint)| session.resume(weights, checkpoint))?;
        let events =
            folder.as_ref().map(|folder| EventFile::create(folder.path(), session.record.steps));
        let (mut events, mut ended) = (events.transpose()?, false);
        while session.record.steps < session.total_steps && !ended && !progress.stop_requested() {
            let mut update = session.learn()?;
            let is_due = |evaluation: &&mut Evaluation<'_>| {
                update.steps % evaluation.every < rollout_len || update.steps >= session.total_steps
            };
            if let Some(evaluation) = evaluation.as_mut().filter(is_due) {
                session.evaluate(evaluation, &mut update)?;
            }
            session.record.history.push(update);
            run.iter_mut().try_for_each(|run| run.log(&update))?;
            events.iter_mut().try_for_each(|events| events.add(&update))?;
            session.report(&update);
            let status = Status { update: &update, policy: &|| session.policy() };
            ended = callbacks
                .iter_mut()
                .fold(false, |ended, callback| callback(&status).is_break() | ended);
            run.iter_mut().filter(|run| run.is_due()).try_for_each(|run| session.save(run))?;
        }
        run.iter_mut().try_for_each(|run| session.save(run))?;

        session.policy()
    })?;
    let Session { record, best, device, total_steps, .. } = session;
    let Record { steps, seconds, history, .. } = record;
    Ok(Trained {
        policy,
        best,
        updates: history.updates,
        steps,
        seconds,
        device,
        stopped: steps < total_steps,
        plan: plan.clone(),
        usage: watch.finish(),
    })
}

impl Session<'_> {
    /// One rollout and one update.
    fn learn(&mut self) -> Result<Update> {
        let done = self.record.steps as f64 / self.total_steps as f64;
        let (started, settings) =
            (Instant::now(), self.config.settings_at(done, self.record.entropy_lean));
        self.monitor.phase("acting");
        let Collected { rollout, returns, environment_seconds } = self
            .collector
            .collect(&mut *self.learner.player(self.config)?, &mut self.record.rng)?;
        let collecting = started.elapsed().as_secs_f64();
        self.monitor.waited_for_data(Duration::from_secs_f64(environment_seconds));
        self.monitor.phase("learning");
        let order = Order::new(&rollout, self.config, &mut self.record.rng);
        let (statistics, gradient_steps) =
            self.learner.update(&rollout, &order, &settings, self.progress)?;

        let steps = self.record.steps + rollout.len() as u64;
        let figures = [
            ("policy loss", statistics.policy_loss),
            ("value loss", statistics.value_loss),
            ("entropy", statistics.entropy),
            ("KL divergence", statistics.kl),
        ];
        if let Some((name, _)) = figures.iter().find(|(_, figure)| !figure.is_finite()) {
            return Err(Error::NotFinite(format!("the {name} after {steps} steps")));
        }
        let (explained_variance, seconds) =
            (rollout.explained_variance(), started.elapsed().as_secs_f64().max(1e-9));
        self.record.steps = steps;
        self.record.seconds += seconds;
        self.record.entropy_lean =
            entropy::next_lean(self.record.entropy_lean, statistics.entropy_push);
        Ok(Update {
            steps,
            mean_return: (!returns.is_empty()).then(|| mean(&returns)),
            evaluation_return: None,
            policy_loss: statistics.policy_loss,
            value_loss: statistics.value_loss,
            entropy: statistics.entropy,
            entropy_weight: settings.entropy_weight + statistics.entropy_push,
            kl: statistics.kl,
            clip_fraction: statistics.clip_fraction,
            explained_variance,
            learning_rate: settings.learning_rate,
            gradient_steps,
            steps_per_second: rollout.len() as f64 / seconds,
            seconds: Seconds {
                environments: environment_seconds,
                acting: collecting - environment_seconds,
                learning: seconds - collecting,
                evaluating: 0.0,
            },
        })
    }

    fn policy(&self) -> Result<Policy> {
        let description = Description {
            normalizer: self.collector.normalizer.clone(),
            ..self.description.clone()
        };
        Ok(Policy { description, weights: self.learner.weights()? })
    }

    fn evaluate(&mut self, evaluation: &mut Evaluation<'_>, update: &mut Update) -> Result<()> {
        let (started, policy) = (Instant::now(), self.policy()?);
        let mut actor = policy.actor_from(self.maker, self.device)?;
        let mean_return =
            mean(&evaluate(evaluation.env, &mut actor, evaluation.episodes, !self.config.seed)?);
        // A tie goes to the later policy, which has learned more.
        if self.best.as_ref().is_none_or(|(_, best)| mean_return >= *best) {
            self.best = Some((policy, mean_return));
        }
        (update.evaluation_return, update.seconds.evaluating) =
            (Some(mean_return), started.elapsed().as_secs_f64());
        Ok(())
    }

    fn report(&self, update: &Update) {
        let figures = [
            ("steps/s", self.record.steps as f64 / self.record.seconds),
            ("entropy", update.entropy),
        ];
        let figures: Vec<_> =
            figures.into_iter().chain(update.mean_return.map(|mean| ("return", mean))).collect();
        self.progress.step("policy", update.steps, self.total_steps, &figures);
    }

    fn save(&self, run: &mut Run) -> Result<()> {
        let Snapshot { tensors: mut weights, optimizer } = self.learner.snapshot()?;
        let mut best = None;
        if let Some((policy, mean_return)) = &self.best {
            (weights, best) = (
                weights.with_part("best", policy.weights.clone()),
                Some((policy.description.clone(), *mean_return)),
            );
        }
        run.save(
            self.record.steps,
            &weights,
            &Checkpoint {
                record: self.record.clone(),
                collector: self.collector.state(),
                optimizer,
                best,
            },
        )?;
        Ok(())
    }

    fn resume(&mut self, mut weights: Weights, checkpoint: Checkpoint) -> Result<()> {
        self.best = checkpoint.best.map(|(description, mean_return)| {
            (Policy { description, weights: weights.take_part("best") }, mean_return)
        });
        self.learner.restore(Snapshot { tensors: weights, optimizer: checkpoint.optimizer })?;
        self.record = checkpoint.record;
        self.progress.note(&format!("Resuming after {} steps.", self.record.steps));
        if !self.collector.restore(checkpoint.collector, self.record.rng.clone().random())? {
            self.progress.warn("The environments cannot restore their state, so they start new episodes and the run will differ from an unbroken one.");
        }
        Ok(())
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
