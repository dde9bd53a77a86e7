//! The library through its public API. All data here is made up.

#[cfg(feature = "agents")]
mod agents;
mod bundle;
mod calendars;
#[cfg(feature = "agents")]
mod environments;
#[cfg(feature = "agents")]
mod forecasts;
mod handover;
mod live;
mod properties;
mod results;
mod rules;
mod search;
mod strategies;
mod support;
mod verdicts;
mod walk_forward;
