//! The crate's behaviour through its public API.

mod calendars;
mod clocks;
#[cfg(feature = "parquet")]
mod columnar;
mod conventions;
mod details;
mod folders;
mod joins;
mod libraries;
mod life_history;
mod live;
mod panels;
mod prices;
mod properties;
mod refusals;
mod replies;
mod simulator;
mod sources;
mod spellings;
mod support;
mod ticks;
mod time_splits;
mod vendor_cases;
mod workbooks;
