//! The kernels around the towers. A `pitch` is the width of a plane with its padding, and `words`
//! is the length of a sample.

pub(super) mod choices;
pub(super) mod gaussian;
pub(super) mod objective;
pub(super) mod rows;

use cubecl::prelude::*;

use super::tables::word::{CURSOR, PAIRS, PART};

/// A field of the part that the cursor is at.
#[cube]
fn of_part(control: &Array<u32>, order: &Array<u32>, field: usize) -> usize {
    order[control[CURSOR] as usize * PART + field] as usize
}

/// The sample in a row of that part.
#[cube]
fn sample_in(control: &Array<u32>, order: &Array<u32>, row: usize) -> usize {
    order[of_part(control, order, PAIRS) + 2 * row] as usize
}

#[cube]
fn number(words: &Array<u32>, at: usize) -> f32 {
    f32::reinterpret(words[at])
}

/// The log-probability as the host is to read it: a NaN unless the outputs were `sound`.
#[cube]
fn reported(log_probability: f32, sound: bool) -> u32 {
    select(sound, u32::reinterpret(log_probability), u32::MAX)
}
