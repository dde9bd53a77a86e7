//! Measures, baselines and both models on synthetic data, through the public API.

mod baselines;
mod calendars;
mod context;
mod fitting;
mod measures;
mod refits;
mod resuming;
mod series_model;
mod support;
mod tick_model;
mod verdicts;
