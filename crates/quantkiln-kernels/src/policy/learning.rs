//! The update. A cursor on the device walks through the parts of the minibatches, so each is the
//! same replay, and the device decides the entropy's weight and when the KL divergence ends it all.

use std::ops::Range;

#[cfg(feature = "gpu")]
use super::gpu::{choices, gaussian, objective, rows};
use super::{
    Actions, Buffers, Head, Learning, Network, Part,
    towers::{Gradients, Planes, Towers},
};
use crate::{
    Result,
    model::Model,
    ops::{dense::steps::padded, sums::Terms},
    program::{Allocate, Buffer, Spec, Step, THREADS, flat, launch, zero},
};

/// The policy loss, the value loss, the entropy, the KL divergence, the share of ratios that were
/// clipped, and what steering added to the entropy's weight.
pub const FIGURES: usize = 6;
/// The groups of rows over which the spreads' gradient is summed.
pub(super) const SPREAD_BANDS: usize = 64;
/// The host waits after this many minibatches, so that it is never far ahead when asked to stop.
const MOST_AHEAD: usize = 128;

pub(super) mod word {
    use super::FIGURES;

    // The control buffer.
    pub const CURSOR: usize = 0;
    pub const CLIP: usize = 1;
    pub const VALUE_CLIP: usize = 2;
    pub const VALUE_WEIGHT: usize = 3;
    pub const MOST_KL: usize = 4;
    pub const ENTROPY_WEIGHT: usize = 5;
    pub const LOW: usize = 6;
    pub const HIGH: usize = 7;
    /// Zero unless the entropy is steered, and it is clamped otherwise.
    pub const STIFFNESS: usize = 8;
    pub const SHIFT: usize = 9;
    /// The scaled loss's gradient by a row's entropy, in the part in hand.
    pub const OF_ENTROPY: usize = 10;
    pub const MINIBATCHES: usize = 11;
    pub const STEPS: usize = 12;
    /// The figures of the minibatch in hand, and their sums over the earlier ones.
    pub const PENDING: usize = 13;
    pub const TOTALS: usize = PENDING + FIGURES;
    pub const CONTROL: usize = TOTALS + FIGURES;

    // A part in the order. Its pairs, of a sample and its advantage, follow all the parts.
    pub const PAIRS: usize = 0;
    pub const COUNT: usize = 1;
    /// The samples of its minibatch.
    pub const WHOLE: usize = 2;
    pub const IS_LAST: usize = 3;
    pub const PART: usize = 4;

    // A sample. Its mask follows its action.
    pub const LOG_PROBABILITY: usize = 0;
    pub const TARGET: usize = 1;
    pub const VALUE: usize = 2;
    pub const ACTION: usize = 3;
}

/// The scheduled settings at one moment of a run.
#[derive(Clone, Copy, Debug)]
pub struct UpdateSettings {
    /// Adam's.
    pub learning_rate: f64,
    /// How far from 1 the probability ratio may move.
    pub clip_range: f64,
    /// How far a value may move from the rollout's.
    pub value_clip_range: Option<f64>,
    /// The update ends at the first minibatch whose KL divergence is over this.
    pub most_kl: Option<f64>,
    /// That of the entropy bonus.
    pub entropy_weight: f64,
    /// What is done beside that bonus.
    pub entropy_rule: EntropyRule,
    /// That of the value loss.
    pub value_weight: f64,
}

/// What one update does about entropy, beside its bonus.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum EntropyRule {
    /// Nothing.
    Free,
    /// The bonus is on the entropy clamped to a range, so there is none outside it.
    Clamp { low: f64, high: f64 },
    /// The augmented Lagrangian of `low <= entropy <= high`. With `u = entropy - lean / stiffness`,
    /// the bonus's weight grows by `stiffness * (clamp(u) - u)`, which is zero while the band does
    /// not bind and negative above it.
    Steer { low: f64, high: f64, stiffness: f64, lean: f64 },
}

/// A rollout, apart from its observations.
pub struct Samples<'a> {
    /// As they were chosen.
    pub actions: &'a [f32],
    /// Empty if every choice was legal.
    pub masks: &'a [bool],
    /// Those of the actions.
    pub log_probabilities: &'a [f32],
    /// The critic's.
    pub values: &'a [f32],
    /// With the values, they make the critic's targets.
    pub advantages: &'a [f32],
}

/// Every epoch's minibatches.
pub struct Order<'a> {
    /// Indices into the rollout.
    pub rows: &'a [i32],
    /// The advantage of each, standardised within its minibatch.
    pub advantages: &'a [f32],
    /// Each minibatch's parts, as ranges of `rows`.
    pub minibatches: &'a [Vec<Range<usize>>],
}

pub(super) struct Workspace {
    pub plan: Learning,
    planes: Planes,
    gradients: Gradients,
    control: Buffer,
    order: Buffer,
    samples: Buffer,
    values: Buffer,
    /// For each value of each action, its log-probability and its entropy.
    scores: Buffer,
    /// The scaled loss's gradient by each row's log-probability.
    slopes: Buffer,
    /// Each cube's sums of the figures.
    sums: Buffer,
    /// Each band's terms of the gradient of the spreads' logs.
    of_log_std: Buffer,
}

fn sample_words(actions: &Actions) -> usize {
    word::ACTION + actions.width() + actions.mask_words()
}

impl Workspace {
    /// For an executor with these `parts`.
    pub fn new(towers: &Towers, plan: Learning, parts: usize, allocate: Allocate) -> Result<Self> {
        let (Learning { samples, epochs, part, .. }, size) = (plan, &towers.size);
        let (planes, width) = (towers.planes(part, allocate)?, size.actions.width());
        Ok(Self {
            plan,
            gradients: towers.gradients(&planes, parts, allocate)?,
            control: allocate(4 * word::CONTROL)?,
            order: allocate(4 * epochs * (word::PART * plan.parts + 2 * samples))?,
            samples: allocate(4 * samples * sample_words(&size.actions))?,
            values: allocate(4 * samples)?,
            scores: allocate(4 * 2 * planes.rows * width)?,
            slopes: allocate(4 * planes.rows)?,
            sums: allocate(4 * FIGURES * planes.rows.div_ceil(THREADS))?,
            of_log_std: allocate(4 * SPREAD_BANDS * size.noise_features().max(1) * width)?,
            planes,
        })
    }

    fn advance(&self) -> Step {
        launch!(rows::advance, Spec::F32, [1; 3], [], [self.control], [])
    }
}

impl Buffers {
    /// The cursor's part of the order, or if that is not `shuffled` its piece of the rollout.
    fn gather(&self, shuffled: bool) -> Step {
        let Workspace { plan, planes, control, order, .. } = self.workspace();
        let width = padded(self.towers.size.inputs);
        launch!(
            rows::gather_samples,
            Spec::of(self.towers.precision),
            flat(planes.rows * width),
            [control, order, self.observations],
            [planes.input],
            [width, planes.rows, plan.samples, shuffled]
        )
    }

    pub fn appraise(&self, model: &Model) -> Vec<Step> {
        let workspace @ Workspace { plan, planes, control, values, .. } = self.workspace();
        let keep = launch!(
            rows::keep_values,
            Spec::F32,
            flat(planes.rows),
            [control, planes.outputs[Head::Critic as usize]],
            [values],
            [self.towers.pitches(Head::Critic)[1], planes.rows, plan.samples]
        );
        let critic = self.towers.forward(model, planes, &[Head::Critic]);
        [vec![self.gather(false)], critic, vec![keep, workspace.advance()]].concat()
    }

    /// Accumulates the gradient of the cursor's part.
    pub fn learn(&self, model: &Model) -> Vec<Step> {
        let workspace = self.workspace();
        let Workspace { planes, gradients, control, order, samples, scores, slopes, sums, .. } =
            workspace;
        let (towers, state, critic) =
            (&self.towers, &model.optimizer().state, Head::Critic as usize);
        let (actions, (score, back)) = (&towers.size.actions, self.distribution(model));
        let mut steps = vec![self.gather(true)];
        steps.extend(towers.forward(model, planes, &[Head::Actor, Head::Critic]));
        steps.extend([
            score,
            launch!(
                objective::clipped_objective,
                Spec::F32,
                flat(planes.rows),
                [control, order, samples, state, scores, planes.outputs[critic]],
                [slopes, gradients.of_outputs[critic], sums],
                [
                    actions.width(),
                    sample_words(actions),
                    towers.pitches(Head::Critic)[1],
                    planes.rows
                ]
            ),
            launch!(
                objective::judge,
                Spec::F32,
                [1; 3],
                [order, sums],
                [control, state],
                [planes.rows.div_ceil(THREADS)]
            ),
            zero(&gradients.of_outputs[Head::Actor as usize]),
        ]);
        steps.extend(back);
        steps.extend(towers.backward(model, planes, gradients));
        steps.push(workspace.advance());
        steps
    }

    /// The step from the actor's outputs to the scores, and those back from the slopes.
    fn distribution(&self, model: &Model) -> (Step, Vec<Step>) {
        let Workspace { planes, control, order, samples, scores, slopes, of_log_std, .. } =
            self.workspace();
        let (size, [feature_pitch, pitch]) = (&self.towers.size, self.towers.pitches(Head::Actor));
        let (width, words) = (size.actions.width(), sample_words(&size.actions));
        let (outputs, cubes) = (&planes.outputs[Head::Actor as usize], flat(planes.rows * width));
        let of_outputs = &self.workspace().gradients.of_outputs[Head::Actor as usize];
        if let Actions::Choices(_) = size.actions {
            let score = launch!(
                choices::score_choices,
                Spec::F32,
                cubes,
                [control, order, samples, self.groups, outputs],
                [scores],
                [width, words, pitch]
            );
            let back = launch!(
                choices::back_choices,
                Spec::F32,
                cubes,
                [control, order, samples, self.groups, outputs, scores, slopes],
                [of_outputs],
                [width, words, pitch]
            );
            return (score, vec![back]);
        }
        let (log_std, features) = (self.towers.log_std, size.noise_features());
        let count = features.max(1) * width;
        let score = launch!(
            gaussian::score_gaussian,
            Spec::F32,
            cubes,
            [control, order, samples, model.weights, planes.features[0], outputs],
            [scores],
            [width, words, pitch, log_std, features, feature_pitch]
        );
        let back = launch!(
            gaussian::back_gaussian,
            Spec::F32,
            cubes,
            [control, order, samples, outputs, slopes],
            [scores, of_outputs],
            [width, words, pitch, features]
        );
        let of_spreads = launch!(
            gaussian::back_spreads,
            Spec::F32,
            flat(SPREAD_BANDS * count),
            [control, order, model.weights, planes.features[0], scores],
            [of_log_std],
            [width, count, log_std, features, feature_pitch]
        );
        let (buffer, rows) = (of_log_std, SPREAD_BANDS);
        let terms = Terms { buffer, rows, first: 0, vectors: 1, width: count, pitch: count };
        (score, vec![back, of_spreads, terms.add_to(&model.optimizer().gradient, log_std)])
    }
}

impl Network {
    /// The critic's value of each observation of the rollout.
    pub fn appraise(&mut self) -> Result<Vec<f32>> {
        let Workspace { plan, planes, control, .. } = self.buffers.workspace();
        let pieces = plan.samples.div_ceil(planes.rows);
        self.model.executor().run(&[zero(control)])?;
        (0..pieces).try_for_each(|_| self.run(Part::Appraise))?;
        self.model.executor().download_floats(&self.buffers.workspace().values)
    }

    /// Takes a step for each minibatch, or gives up between two if asked to `stop`. Gives the means
    /// of the [`FIGURES`] over them, and the number of steps.
    pub fn update(
        &mut self,
        samples: &Samples<'_>,
        order: &Order<'_>,
        settings: &UpdateSettings,
        stop: &dyn Fn() -> bool,
    ) -> Result<([f32; FIGURES], usize)> {
        let (executor, workspace) = (self.model.executor().clone(), self.buffers.workspace());
        executor.upload(&workspace.samples, &samples.words(&self.buffers.towers.size.actions))?;
        executor.upload(&workspace.order, &order.words(workspace.plan))?;
        executor.upload(&workspace.control, &settings.words())?;
        self.model.optimizer().set_rate(&*executor, settings.learning_rate)?;
        for (done, parts) in (1..).zip(order.minibatches) {
            for left in (0..parts.len()).rev() {
                self.run(Part::Learn { ends_minibatch: left == 0 })?;
            }
            if done % MOST_AHEAD == 0 {
                executor.wait()?;
            }
            if stop() {
                break;
            }
        }
        let control = executor.download(&self.buffers.workspace().control)?;
        let mean = |figure: usize| {
            f32::from_bits(control[word::TOTALS + figure])
                / control[word::MINIBATCHES].max(1) as f32
        };
        Ok((std::array::from_fn(mean), control[word::STEPS] as usize))
    }
}

impl Samples<'_> {
    fn words(&self, actions: &Actions) -> Vec<u32> {
        let mut words = Vec::with_capacity(self.values.len() * sample_words(actions));
        for (row, action) in self.actions.chunks(actions.width()).enumerate() {
            let mut numbers = [0.0; word::ACTION];
            numbers[word::LOG_PROBABILITY] = self.log_probabilities[row];
            numbers[word::TARGET] = self.values[row] + self.advantages[row];
            numbers[word::VALUE] = self.values[row];
            words.extend(numbers.iter().chain(action).map(|number| number.to_bits()));
            actions.push_mask(self.masks, row, &mut words);
        }
        words
    }
}

impl Order<'_> {
    fn words(&self, plan: Learning) -> Vec<u32> {
        let pairs = word::PART * self.minibatches.iter().map(Vec::len).sum::<usize>();
        let mut words = Vec::with_capacity(pairs + 2 * self.rows.len());
        for parts in self.minibatches {
            let whole = parts.iter().map(ExactSizeIterator::len).sum();
            for (done, part) in (1..).zip(parts) {
                assert!(part.len() <= plan.part && part.end <= self.rows.len());
                let mut entry = [0; word::PART];
                (entry[word::PAIRS], entry[word::COUNT]) = (pairs + 2 * part.start, part.len());
                (entry[word::WHOLE], entry[word::IS_LAST]) = (whole, (done == parts.len()).into());
                words.extend(entry.map(|value| value as u32));
            }
        }
        for (&row, advantage) in self.rows.iter().zip(self.advantages) {
            assert!((row as usize) < plan.samples);
            words.extend([row as u32, advantage.to_bits()]);
        }
        words
    }
}

impl UpdateSettings {
    fn words(&self) -> [u32; word::CONTROL] {
        let never = f64::from(f32::MAX);
        let [low, high, stiffness, shift] = match self.entropy_rule {
            EntropyRule::Free => [-never, never, 0.0, 0.0],
            EntropyRule::Clamp { low, high } => [low, high, 0.0, 0.0],
            EntropyRule::Steer { low, high, stiffness, lean } => {
                [low, high, stiffness, lean / stiffness]
            }
        };
        let mut words = [0; word::CONTROL];
        for (at, value) in [
            (word::CLIP, self.clip_range),
            (word::VALUE_CLIP, self.value_clip_range.unwrap_or(never)),
            (word::VALUE_WEIGHT, self.value_weight),
            (word::MOST_KL, self.most_kl.unwrap_or(never)),
            (word::ENTROPY_WEIGHT, self.entropy_weight),
            (word::LOW, low),
            (word::HIGH, high),
            (word::STIFFNESS, stiffness),
            (word::SHIFT, shift),
        ] {
            words[at] = (value as f32).to_bits();
        }
        words
    }
}
