//! The `quantkiln` program, run as a user would. Every file here is synthetic.

mod backtest;
mod backtest_untidy;
mod commands;
mod factors;
mod folders;
mod live;
mod live_untidy;
mod saved_folders;
mod scores;
#[cfg(unix)]
mod signals;
mod support;
