//! Choosing an executor: the fastest one that gives the CPU's results.

use std::{
    cell::RefCell,
    env, fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    str::FromStr,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use serde::Serialize;

use super::{Executor, Spec};
use crate::{
    Error, Precision, Result,
    backend::{Handle, with_client},
};

const EXECUTOR: &str = "QUANTKILN_EXECUTOR";
const SELF_CHECK: &str = "QUANTKILN_SELF_CHECK";
/// Right kernels stay under a few roundings, and wrong ones are far over this many.
const MOST_ROUNDINGS: f64 = 16.0;

/// What runs a model's kernels on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ExecutorKind {
    /// CUDA graphs, with cuBLAS for the matrix products.
    Native,
    /// CubeCL's client, on any backend.
    Portable,
}

impl ExecutorKind {
    /// The one that `QUANTKILN_EXECUTOR` names.
    #[doc(hidden)]
    pub fn from_env() -> Result<Option<Self>> {
        let named = variable(EXECUTOR).map(|text| text.parse()).transpose();
        named.map_err(|error| Error::Invalid(format!("{EXECUTOR}: {error}")))
    }
}

impl fmt::Display for ExecutorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Native { "native" } else { "portable" })
    }
}

impl FromStr for ExecutorKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |kind: &Self| text.trim().eq_ignore_ascii_case(&kind.to_string());
        [Self::Native, Self::Portable].into_iter().find(named).ok_or_else(|| {
            Error::Invalid(format!("there is no executor `{text}`; use native or portable"))
        })
    }
}

/// The executor in use.
#[derive(Clone, Debug)]
pub struct Chosen {
    /// Which one it is.
    pub kind: ExecutorKind,
    /// Why each faster way was passed over, as sentences.
    pub passed_over: Vec<String>,
}

/// A small job with a known result, on the kernels of `spec`.
pub(crate) struct Trial<'a> {
    pub name: &'static str,
    pub spec: Spec,
    pub run: &'a dyn Fn(&Arc<dyn Executor>) -> Result<Worst>,
}

/// What was furthest from the CPU's result, and its [gap](crate::testing::gap).
type Worst = (String, f64);

impl Trial<'_> {
    fn judge(&self, executor: &Arc<dyn Executor>) -> Result<()> {
        let (what, gap) = (self.run)(executor)?;
        if gap <= MOST_ROUNDINGS * rounding(self.spec.low) {
            return Ok(());
        }
        Err(Error::failed(format_args!("in its self-check, {what} was {gap:.1e} from the CPU's")))
    }
}

/// The relative error of one rounding. For f32 it is that of a long sum, which is what adds up there.
pub(crate) fn rounding(precision: Precision) -> f64 {
    match precision {
        Precision::Bf16 => 2f64.powi(-8),
        Precision::F16 => 2f64.powi(-11),
        _ => 2f64.powi(-19),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Native,
    TensorCores,
    /// Only our own kernels, which the tests cover on every backend.
    Plain,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.trim().is_empty())
}

/// An executor that is asked for by name, or in the environment, is used or refused.
pub(crate) fn choose(
    handle: &Handle,
    asked: Option<ExecutorKind>,
    trial: &Trial<'_>,
) -> Result<(Arc<dyn Executor>, Chosen)> {
    let asked = asked.or(ExecutorKind::from_env()?);
    let mut passed_over = Vec::new();
    if asked.map_or(is_cuda(handle), |kind| kind == ExecutorKind::Native) {
        match checked(handle, Way::Native, trial) {
            Ok(executor) => {
                return Ok((executor, Chosen { kind: ExecutorKind::Native, passed_over }));
            }
            Err(cause) if asked.is_some() => {
                return Err(Error::Invalid(format!("cannot use the native executor: {cause}")));
            }
            Err(cause) => passed_over.push(format!(
                "The portable executor runs, which is slower, as the native one cannot: {cause}."
            )),
        }
    }
    let kind = ExecutorKind::Portable;
    let has_tensor_cores: Option<bool> = with_client!(handle, client => {
        crate::ops::product::gpu::has_tensor_cores(&client, trial.spec.low)
    });
    if let Some(cause) = crate::toolkit::without_matrix_cores(handle) {
        let is_slower = trial.spec.low != crate::Precision::F32;
        passed_over.extend(is_slower.then(|| format!("Matrix products are slower, as {cause}.")));
    } else if has_tensor_cores == Some(true) {
        match checked(handle, Way::TensorCores, trial) {
            Ok(executor) => return Ok((executor, Chosen { kind, passed_over })),
            Err(cause) => passed_over.push(format!("The tensor cores are not used: {cause}.")),
        }
    }
    Ok((open(handle, Way::Plain)?, Chosen { kind, passed_over }))
}

fn is_cuda(handle: &Handle) -> bool {
    match handle {
        #[cfg(feature = "cuda")]
        Handle::Cuda(_) => true,
        _ => false,
    }
}

/// A thread's networks share one, so that a stepper for each asset does not take a workspace for each.
fn open(handle: &Handle, way: Way) -> Result<Arc<dyn Executor>> {
    type Shared = (Handle, Way, Weak<dyn Executor>);
    thread_local! {
        static OPEN: RefCell<Vec<Shared>> = const { RefCell::new(Vec::new()) };
    }
    OPEN.with_borrow_mut(|open| {
        open.retain(|(.., executor)| executor.strong_count() > 0);
        let known = open.iter().find(|known| (&known.0, known.1) == (handle, way));
        if let Some(executor) = known.and_then(|(.., executor)| executor.upgrade()) {
            return Ok(executor);
        }
        let executor = create(handle, way)?;
        open.push((handle.clone(), way, Arc::downgrade(&executor)));
        Ok(executor)
    })
}

fn create(handle: &Handle, way: Way) -> Result<Arc<dyn Executor>> {
    match (handle, way) {
        #[cfg(feature = "cuda")]
        (Handle::Cuda(device), Way::Native) => Ok(Arc::new(super::native::Native::new(device)?)),
        (_, Way::Native) => Err(Error::Invalid("it needs the cuda backend".into())),
        _ => with_client!(handle, client => {
            let portable = super::portable::Portable::new(client, way == Way::TensorCores);
            Arc::new(portable) as Arc<dyn Executor>
        })
        .ok_or_else(|| Error::Invalid("programs run only on a GPU".into())),
    }
}

/// Each way is tried once in a process, for each device and set of kernels.
fn checked(handle: &Handle, way: Way, trial: &Trial<'_>) -> Result<Arc<dyn Executor>> {
    type Verdict = ((Handle, Way, &'static str, Spec), Result<()>);
    static VERDICTS: Mutex<Vec<Verdict>> = Mutex::new(Vec::new());
    if variable(SELF_CHECK).is_some_and(|text| text == "off") {
        return open(handle, way);
    }
    let (key, mut verdicts) = (
        (handle.clone(), way, trial.name, trial.spec),
        VERDICTS.lock().unwrap_or_else(PoisonError::into_inner),
    );
    if let Some((_, verdict)) = verdicts.iter().find(|(known, _)| *known == key) {
        return verdict.clone().and_then(|()| open(handle, way));
    }
    // cudarc panics when a driver lacks a function, and cubek on a shape that it cannot do.
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let executor = open(handle, way)?;
        let verdict = trial.judge(&executor);
        executor.release();
        verdict.map(|()| executor)
    }));
    let outcome = outcome.unwrap_or_else(|_| Err(Error::failed("its self-check panicked")));
    verdicts.push((key, outcome.clone().map(drop)));
    outcome
}
