use super::{Number, Real};

/// An operator that carries two numbers from row to row. A gap leaves them as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Recurrence {
    /// Exponential smoothing that starts at the first value.
    Smooth {
        alpha: Number,
    },
    /// Exponential smoothing that starts at the mean of the first `rows` values.
    SeededSmooth {
        alpha: Number,
        rows: usize,
    },
    /// As Wilder smooths directional movement: the seed is the sum of `rows - 1` values.
    MovementSmooth {
        alpha: Number,
        rows: usize,
    },
    /// The mean of all values so far, under exponential weights that sum to one.
    NormalizedSmooth {
        alpha: Number,
    },
    CumulativeSum,
    ForwardFill,
}

impl Recurrence {
    /// The gain and the seed length. `step` takes them as values, so one GPU kernel serves all.
    pub(crate) fn parameters(self) -> [f64; 2] {
        match self {
            Self::Smooth { alpha } | Self::NormalizedSmooth { alpha } => [alpha.get(), 1.0],
            Self::SeededSmooth { alpha, rows } | Self::MovementSmooth { alpha, rows } => {
                [alpha.get(), rows as f64]
            }
            Self::CumulativeSum | Self::ForwardFill => [0.0, 1.0],
        }
    }

    /// The rows before the first result.
    pub(crate) fn warm_up(self) -> usize {
        self.parameters()[1] as usize - 1
    }

    /// Takes in `x` and gives the result. The state starts as two zeros.
    #[inline(always)]
    pub(crate) fn step<V: Real>(self, [alpha, rows]: [V; 2], state: &mut [V; 2], x: V) -> V {
        let [level, weight] = *state;
        let one = x.constant(1.0);
        let count = weight + one;
        // Counting stops once the seed is complete, as f32 cannot count for ever.
        let capped = V::select(weight.below(rows), count, weight);
        let (next, result);
        match self {
            Self::Smooth { .. } => {
                let gain = V::select(weight.below(one), one, alpha);
                next = [level + gain * (x - level), one];
                result = next[0];
            }
            Self::SeededSmooth { .. } => {
                let gain = V::select(weight.below(rows), one / count, alpha);
                next = [level + gain * (x - level), capped];
                result = next[0].only_if(rows.at_most(count));
            }
            Self::MovementSmooth { .. } => {
                next = [level + alpha * V::select(count.below(rows), x, x - level), capped];
                result = next[0].only_if(rows.at_most(count));
            }
            Self::NormalizedSmooth { .. } => {
                let total = one + (one - alpha) * weight;
                next = [level + (x - level) * (one / total), total];
                result = next[0];
            }
            Self::CumulativeSum => {
                // Kahan's sum: `weight` is the rounding error so far.
                let term = (x - weight).rounded();
                let sum = (level + term).rounded();
                next = [sum, (sum - level).rounded() - term];
                result = sum;
            }
            Self::ForwardFill => {
                let present = x.is_present();
                *state = [V::select(present, x, level), V::select(present, one, weight)];
                return state[0].only_if(one.at_most(state[1]));
            }
        }
        let present = x.is_present();
        *state = [V::select(present, next[0], level), V::select(present, next[1], weight)];
        result.finite()
    }
}
