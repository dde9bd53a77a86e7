//! Categorical actions. A thread takes one group of one row.

use cubecl::prelude::*;

use super::{number, of_part, reported, sample_in};
use crate::{
    ops::cube::{flat_index, is_finite},
    policy::{
        acting::word as inbox_word,
        tables::word::{ACTION, COUNT, OF_ENTROPY},
    },
};

/// By the bits that start at word `mask`.
#[cube]
fn is_legal(table: &Array<u32>, mask: usize, output: usize) -> bool {
    (table[mask + output / 32] >> (output % 32) as u32) & 1 != 0
}

/// Of the legal outputs from `start` to `end` of the row at `logits`: the likeliest, and the sum of
/// their weights beside its 1.
#[cube]
fn softmax(
    table: &Array<u32>,
    outputs: &Array<f32>,
    mask: usize,
    logits: usize,
    start: usize,
    end: usize,
) -> (usize, f32) {
    let mut likeliest = start;
    for output in start..end {
        let is_higher = outputs[logits + output] > outputs[logits + likeliest];
        if is_legal(table, mask, output) && (is_higher || !is_legal(table, mask, likeliest)) {
            likeliest = output;
        }
    }
    let mut total = 0.0f32;
    for output in start..end {
        if is_legal(table, mask, output) {
            total += f32::exp(outputs[logits + output] - outputs[logits + likeliest]);
        }
    }
    (likeliest, total)
}

#[cube]
pub fn sample_choices(
    inbox: &Array<u32>,
    groups: &Array<u32>,
    outputs: &Array<f32>,
    outbox: &mut Array<u32>,
    inputs: usize,
    width: usize,
    mask_words: usize,
    pitch: usize,
) {
    let (at, count) = (flat_index(), inbox[inbox_word::COUNT] as usize);
    let (row, draws) = (at / width, inbox_word::HEADER + count * inputs);
    if row < count {
        let (start, end) = (groups[at % width] as usize, groups[at % width + 1] as usize);
        let (mask, logits) = (draws + count * width + row * mask_words, row * pitch);
        let (likeliest, total) = softmax(inbox, outputs, mask, logits, start, end);
        let top = outputs[logits + likeliest];
        let mut left = number(inbox, draws + at) * total;
        let mut choice = likeliest;
        let mut sound = true;
        for output in start..end {
            sound = sound && is_finite(outputs[logits + output]);
            if left >= 0.0 && is_legal(inbox, mask, output) {
                left -= f32::exp(outputs[logits + output] - top);
                choice = select(left < 0.0, output, choice);
            }
        }
        outbox[2 * at] = u32::reinterpret(f32::cast_from(choice - start));
        outbox[2 * at + 1] = reported(outputs[logits + choice] - top - f32::ln(total), sound);
    }
}

#[cube]
pub fn score_choices(
    control: &Array<u32>,
    order: &Array<u32>,
    samples: &Array<u32>,
    groups: &Array<u32>,
    outputs: &Array<f32>,
    scores: &mut Array<f32>,
    width: usize,
    words: usize,
    pitch: usize,
) {
    let at = flat_index();
    let (row, group) = (at / width, at % width);
    if row < of_part(control, order, COUNT) {
        let (start, end) = (groups[group] as usize, groups[group + 1] as usize);
        let (action, logits) = (sample_in(control, order, row) * words + ACTION, row * pitch);
        let (likeliest, total) = softmax(samples, outputs, action + width, logits, start, end);
        let (top, log_total) = (outputs[logits + likeliest], f32::ln(total));
        let mut entropy = 0.0f32;
        for output in start..end {
            let log_chance = outputs[logits + output] - top - log_total;
            if is_legal(samples, action + width, output) {
                entropy -= f32::exp(log_chance) * log_chance;
            }
        }
        let choice = start + usize::cast_from(number(samples, action + group));
        scores[2 * at] = outputs[logits + choice] - top - log_total;
        scores[2 * at + 1] = entropy;
    }
}

#[cube]
pub fn back_choices(
    control: &Array<u32>,
    order: &Array<u32>,
    samples: &Array<u32>,
    groups: &Array<u32>,
    outputs: &Array<f32>,
    scores: &Array<f32>,
    slopes: &Array<f32>,
    of_outputs: &mut Array<f32>,
    width: usize,
    words: usize,
    pitch: usize,
) {
    let at = flat_index();
    let (row, group) = (at / width, at % width);
    if row < of_part(control, order, COUNT) {
        let (action, logits) = (sample_in(control, order, row) * words + ACTION, row * pitch);
        let start = groups[group] as usize;
        let choice = start + usize::cast_from(number(samples, action + group));
        for output in start..groups[group + 1] as usize {
            if is_legal(samples, action + width, output) {
                let log_chance =
                    outputs[logits + output] - outputs[logits + choice] + scores[2 * at];
                let chance = f32::exp(log_chance);
                of_outputs[logits + output] = slopes[row]
                    * (select(output == choice, 1.0f32, 0.0f32) - chance)
                    - number(control, OF_ENTROPY) * chance * (log_chance + scores[2 * at + 1]);
            }
        }
    }
}
