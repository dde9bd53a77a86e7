use std::path::{Path, PathBuf};

use quantkiln_core::{
    Identity, RunFolder,
    files::Lock,
    run_folder::{Kind, Run, names::LIVE_STATE},
};

use super::Live;
use crate::{Error, Result};

/// The sole right to write a session's file, until it is dropped or the process ends.
///
/// Take it before loading, so that nothing which another writer saves can be overwritten.
#[derive(Debug)]
pub struct StateLock {
    path: PathBuf,
    _lock: Lock,
    _run: Option<Run>,
}

impl StateLock {
    /// Locks the file at `path`, which need not exist yet, through `PATH.lock` beside it. A folder becomes
    /// the session's [own](RunFolder), with the file `state.json`.
    pub fn take(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let run = is_folder
            .then(|| RunFolder::new(path).open(Kind::Live, Identity::default()))
            .transpose()?;
        run.iter().try_for_each(Run::begin)?;
        let file = if is_folder { path.join(LIVE_STATE) } else { path.into() };
        // Two names of one file must share a lock.
        let path = file.canonicalize().unwrap_or(file);
        match Lock::try_take(path.with_added_extension("lock"))? {
            Some(lock) => Ok(Self { path, _lock: lock, _run: run }),
            None => Err(Error::Invalid(format!(
                "{} is in use by another session; stop that one, or give it the bars and fills",
                path.display()
            ))),
        }
    }

    /// The session's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes all of the session, with its bundle, whole or not at all.
    pub fn save(&self, live: &Live) -> Result<()> {
        live.write(&self.path)
    }
}
