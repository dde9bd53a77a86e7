use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use burn::prelude::*;

use crate::{Error, Result, health};

/// Waits for a tensor and returns its values, row-major. Unlike Burn's own read, it is an error if
/// the device has failed, as the values could then be stale.
pub fn download<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> Result<Vec<f32>> {
    let device = tensor.device();
    health::check::<B>(&device)?;
    let data = catch_unwind(AssertUnwindSafe(|| tensor.try_into_data()));
    health::check::<B>(&device)?;
    let data = data.unwrap_or_else(|panic| resume_unwind(panic));
    let data = data.map_err(|error| Error::compute(&error.to_string()))?;
    data.convert::<f32>().into_vec().map_err(|error| Error::Compute(format!("{error:?}")))
}
