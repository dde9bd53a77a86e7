//! The series model: a linear forecast pooled over assets, which a causal TCN corrects.

mod config;
mod evidence;
mod features;
mod fitting;
mod forecaster;
mod history;
mod linear;
mod own_har;
mod stepper;
mod train;

pub use config::SeriesConfig;
pub use forecaster::Forecaster;
pub use stepper::{Stepper, StepperState};
pub(crate) use train::in_folds;
pub use train::{train, walk_forward};
