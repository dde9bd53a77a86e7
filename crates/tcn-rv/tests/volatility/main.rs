//! Measures, baselines and both models on synthetic data, through the public API.

mod baselines;
mod calendars;
mod fitting;
mod measures;
mod resuming;
mod series_model;
mod support;
mod tick_model;
