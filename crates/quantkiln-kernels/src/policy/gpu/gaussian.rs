//! Gaussian actions. A thread takes one number of one row. Under gSDE the spreads' logs are
//! `[count, width]` for `count` features; otherwise `count` is zero, and they are one row.

use cubecl::prelude::*;

use super::{number, of_part, reported, sample_in};
use crate::{
    ops::cube::{flat_index, is_finite},
    policy::{
        GAUSSIAN_CONSTANT, LEAST_VARIANCE,
        acting::word as inbox_word,
        learning::SPREAD_BANDS,
        tables::word::{ACTION, COUNT, OF_ENTROPY},
    },
};

/// That of the number whose first parameter is at `log_std`, for the features that start at `first`.
#[cube]
fn log_spread(
    parameters: &Array<f32>,
    features: &Array<f32>,
    log_std: usize,
    width: usize,
    first: usize,
    count: usize,
) -> f32 {
    let mut variance = LEAST_VARIANCE.runtime();
    for feature in 0..count {
        let term = features[first + feature] * f32::exp(parameters[log_std + feature * width]);
        variance += term * term;
    }
    select(count == 0, parameters[log_std], 0.5 * f32::ln(variance))
}

#[cube]
pub fn sample_gaussian(
    inbox: &Array<u32>,
    parameters: &Array<f32>,
    features: &Array<f32>,
    noise: &Array<f32>,
    outputs: &Array<f32>,
    outbox: &mut Array<u32>,
    inputs: usize,
    width: usize,
    pitch: usize,
    log_std: usize,
    count: usize,
    feature_pitch: usize,
) {
    let (at, rows) = (flat_index(), inbox[inbox_word::COUNT] as usize);
    let (row, column) = (at / width, at % width);
    if row < rows {
        let (own, first) = (log_std + column, row * feature_pitch);
        let log_scale = log_spread(parameters, features, own, width, first, count);
        let mut distance = 0.0f32;
        if count == 0 {
            distance = f32::exp(log_scale) * number(inbox, inbox_word::HEADER + rows * inputs + at);
        }
        let draws = (inbox[inbox_word::ENV] as usize + row) * count * width + column;
        for feature in 0..count {
            let spread = f32::exp(parameters[own + feature * width]);
            distance += features[first + feature] * (spread * noise[draws + feature * width]);
        }
        let (mean, standard) = (outputs[row * pitch + column], distance / f32::exp(log_scale));
        let log_density = -0.5 * standard * standard - log_scale - GAUSSIAN_CONSTANT;
        outbox[2 * at] = u32::reinterpret(mean + distance);
        outbox[2 * at + 1] = reported(log_density, is_finite(mean));
    }
}

#[cube]
pub fn score_gaussian(
    control: &Array<u32>,
    order: &Array<u32>,
    samples: &Array<u32>,
    parameters: &Array<f32>,
    features: &Array<f32>,
    outputs: &Array<f32>,
    scores: &mut Array<f32>,
    width: usize,
    words: usize,
    pitch: usize,
    log_std: usize,
    count: usize,
    feature_pitch: usize,
) {
    let at = flat_index();
    let (row, column) = (at / width, at % width);
    if row < of_part(control, order, COUNT) {
        let log_scale =
            log_spread(parameters, features, log_std + column, width, row * feature_pitch, count);
        let action = number(samples, sample_in(control, order, row) * words + ACTION + column);
        let standard = (action - outputs[row * pitch + column]) / f32::exp(log_scale);
        scores[2 * at] = -0.5 * standard * standard - log_scale - GAUSSIAN_CONSTANT;
        scores[2 * at + 1] = log_scale + comptime!(GAUSSIAN_CONSTANT + 0.5);
    }
}

/// It replaces the log-probability with what [`back_spreads`](back_spreads()) sums.
#[cube]
pub fn back_gaussian(
    control: &Array<u32>,
    order: &Array<u32>,
    samples: &Array<u32>,
    outputs: &Array<f32>,
    slopes: &Array<f32>,
    scores: &mut Array<f32>,
    of_outputs: &mut Array<f32>,
    width: usize,
    words: usize,
    pitch: usize,
    count: usize,
) {
    let at = flat_index();
    let (row, column) = (at / width, at % width);
    if row < of_part(control, order, COUNT) {
        let inverse = f32::exp(comptime!(GAUSSIAN_CONSTANT + 0.5) - scores[2 * at + 1]);
        let action = number(samples, sample_in(control, order, row) * words + ACTION + column);
        let standard = (action - outputs[row * pitch + column]) * inverse;
        of_outputs[row * pitch + column] = slopes[row] * standard * inverse;
        let of_log_scale = slopes[row] * (standard * standard - 1.0) + number(control, OF_ENTROPY);
        scores[2 * at] = select(count == 0, of_log_scale, of_log_scale * inverse * inverse);
    }
}

/// A thread sums one band of the rows for one of the `spreads`. The features get no gradient.
#[cube]
pub fn back_spreads(
    control: &Array<u32>,
    order: &Array<u32>,
    parameters: &Array<f32>,
    features: &Array<f32>,
    scores: &Array<f32>,
    terms: &mut Array<f32>,
    width: usize,
    spreads: usize,
    log_std: usize,
    count: usize,
    feature_pitch: usize,
) {
    let at = flat_index();
    let (band, own) = (at / spreads, at % spreads);
    if band < SPREAD_BANDS {
        let spread = f32::exp(parameters[log_std + own]);
        let mut sum = 0.0f32;
        for row in range_stepped(band, of_part(control, order, COUNT), SPREAD_BANDS) {
            let term = features[row * feature_pitch + own / width] * spread;
            sum +=
                scores[2 * (row * width + own % width)] * select(count == 0, 1.0f32, term * term);
        }
        terms[at] = sum;
    }
}
