use std::path::PathBuf;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong in the [`Pipeline`](crate::Pipeline).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is too little data to train, validate and test on.
    #[error(
        "the data has {rows} bars, and the pipeline needs at least {needed} to train, validate and test on"
    )]
    TooFewRows {
        /// The rows there are.
        rows: usize,
        /// The fewest that will do.
        needed: usize,
    },
    /// The output folder cannot be used.
    #[error(transparent)]
    Output(#[from] quantkiln_core::Error),
    /// [`Progress::request_stop`](crate::Progress::request_stop) was called.
    #[error("stopped on request{}", saved_in.as_ref().map(|folder| format!("; the models trained so far are in {}", folder.display())).unwrap_or_default())]
    Stopped {
        /// Where the models were saved, if there were any and an output folder was set.
        saved_in: Option<PathBuf>,
    },
    /// The backend cannot be used.
    #[error(transparent)]
    Runtime(#[from] quantkiln_runtime::Error),
    /// The profile is unknown or does not fit the card.
    #[error(transparent)]
    Profile(#[from] gpu_profiles::Error),
    /// The data cannot be read, or lacks a column.
    #[error(transparent)]
    Data(#[from] quantkiln_data::Error),
    /// The factors cannot be computed.
    #[error(transparent)]
    Factors(#[from] factor_engine::Error),
    /// The volatility model failed.
    #[error(transparent)]
    Volatility(#[from] tcn_rv::Error),
    /// The policy's training failed.
    #[error(transparent)]
    Ppo(#[from] ppo_core::Error),
    /// The backtest failed.
    #[error(transparent)]
    Trading(#[from] quantkiln_trading::Error),
    /// The report cannot be written.
    #[error(transparent)]
    Report(#[from] quantkiln_report::Error),
}
