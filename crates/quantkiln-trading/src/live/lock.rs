use std::path::{Path, PathBuf};

use quantkiln_core::files::Lock;

use super::Live;
use crate::{Error, Result};

/// The sole right to write a session's file, until it is dropped or the process ends.
///
/// Take it before loading, so that nothing which another writer saves can be overwritten.
#[derive(Debug)]
pub struct StateLock {
    path: PathBuf,
    _lock: Lock,
}

impl StateLock {
    /// Locks the file at `path`, which need not exist yet, through `PATH.lock` beside it.
    pub fn take(path: impl AsRef<Path>) -> Result<Self> {
        // Two names of one file must share a lock.
        let path = path.as_ref().canonicalize().unwrap_or_else(|_| path.as_ref().into());
        match Lock::try_take(path.with_added_extension("lock"))? {
            Some(lock) => Ok(Self { path, _lock: lock }),
            None => Err(Error::Invalid(format!(
                "{} is in use by another session; stop that one, or give it the bars and fills",
                path.display()
            ))),
        }
    }

    /// Writes all of the session, with its bundle, whole or not at all.
    pub fn save(&self, live: &Live) -> Result<()> {
        live.write(&self.path)
    }
}
