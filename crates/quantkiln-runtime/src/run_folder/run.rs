use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use quantkiln_core::files::Format;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Identity, RunFolder};
use crate::{Error, Result, Weights};

const CHECKPOINTS: &str = "checkpoints";
const METRICS: &str = "metrics.jsonl";
const EXTENSION: &str = ".safetensors";

/// A [`RunFolder`] in use. No other run can open it until this is dropped or the process ends.
#[derive(Debug)]
pub struct Run {
    folder: RunFolder,
    format: Format,
    identity: Identity,
    last_saved: Instant,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint<T> {
    identity: Identity,
    /// Lines past this were written after the checkpoint, and a resumed run writes them again.
    metrics_bytes: u64,
    state: T,
}

impl RunFolder {
    /// Claims the folder for a run, and gives the checkpoint to go on from if there is one.
    #[doc(hidden)]
    pub fn open<T: DeserializeOwned>(
        &self,
        format: Format,
        identity: Identity,
    ) -> Result<(Run, Option<(Weights, T)>)> {
        let checkpoints = self.path.join(CHECKPOINTS);
        fs::create_dir_all(&checkpoints).map_err(self.failure())?;
        let lock = File::create(checkpoints.join(".lock")).map_err(self.failure())?;
        // Some network file systems have no locks, which is no reason not to train.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(self.refusal("another run is using it now"));
        }
        let saved = self.checkpoints()?;
        let mut resumed: Option<(Weights, Checkpoint<T>)> = None;
        match saved.last() {
            Some(newest) if self.resume => {
                let earlier = saved.iter().nth_back(1);
                let (weights, checkpoint): (_, Checkpoint<T>) = Weights::load(newest, format)
                    .map_err(|error| self.unreadable(error, earlier))?;
                if let Some(change) = identity.change_from(&checkpoint.identity) {
                    return Err(self.refusal(format!("its checkpoint is of a different run ({change}); restore that, or start a new run in another folder")));
                }
                resumed = Some((weights, checkpoint));
            }
            _ if self.overwrite => {
                saved.iter().try_for_each(fs::remove_file).map_err(self.failure())?
            }
            _ if !saved.is_empty() || self.holds_a_model()? => {
                let remedy = if self.resume {
                    "with no checkpoint to resume from;"
                } else {
                    "already; resume it,"
                };
                return Err(self.refusal(format!(
                    "it holds a run {remedy} ask to overwrite it, or choose another folder"
                )));
            }
            _ => {}
        }
        self.cut_metrics(resumed.as_ref().map_or(0, |(_, checkpoint)| checkpoint.metrics_bytes))?;
        // A killed run can leave half a checkpoint under a temporary name.
        for (name, path) in self.entries(&checkpoints)? {
            if name.starts_with(".tmp") {
                fs::remove_file(path).map_err(self.failure())?;
            }
        }
        let run =
            Run { folder: self.clone(), format, identity, last_saved: Instant::now(), _lock: lock };
        Ok((run, resumed.map(|(weights, checkpoint)| (weights, checkpoint.state))))
    }

    /// The checkpoint that a run would resume from.
    pub fn newest_checkpoint(&self) -> Option<PathBuf> {
        self.checkpoints().ok()?.pop()
    }

    /// Oldest first.
    fn checkpoints(&self) -> Result<Vec<PathBuf>> {
        let step =
            |name: &str| name.strip_prefix("step-")?.strip_suffix(EXTENSION)?.parse::<u64>().ok();
        let entries = self.entries(&self.path.join(CHECKPOINTS))?;
        let mut found: Vec<_> =
            entries.into_iter().filter_map(|(name, path)| Some((step(&name)?, path))).collect();
        found.sort();
        Ok(found.into_iter().map(|(_, path)| path).collect())
    }

    fn holds_a_model(&self) -> Result<bool> {
        // A run that was killed before its first checkpoint has only metrics.
        let is_result = |name: &str| name.ends_with(EXTENSION) || (name == METRICS && !self.resume);
        Ok(self.entries(&self.path)?.iter().any(|(name, _)| is_result(name)))
    }

    fn cut_metrics(&self, bytes: u64) -> Result<()> {
        let path = self.path.join(METRICS);
        if self.metrics_bytes() > bytes {
            File::options()
                .write(true)
                .open(path)
                .and_then(|file| file.set_len(bytes))
                .map_err(self.failure())?;
        }
        Ok(())
    }

    fn metrics_bytes(&self) -> u64 {
        fs::metadata(self.path.join(METRICS)).map_or(0, |file| file.len())
    }

    fn entries(&self, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
        let named =
            |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
        fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| entry.map(named)).collect())
            .map_err(self.failure())
    }

    fn unreadable(&self, error: Error, earlier: Option<&PathBuf>) -> Error {
        match (&error, earlier) {
            (Error::File(quantkiln_core::Error::Malformed { .. }), Some(earlier)) => {
                self.refusal(format!(
                    "{error}; if it is damaged, delete it to resume from {}",
                    earlier.display()
                ))
            }
            _ => error,
        }
    }

    fn refusal(&self, cause: impl ToString) -> Error {
        Error::Folder { path: self.path.clone(), cause: cause.to_string() }
    }

    fn failure(&self) -> impl Fn(io::Error) -> Error {
        |cause| self.refusal(cause)
    }
}

impl Run {
    /// Whether the folder's interval has passed since the last checkpoint.
    pub fn is_due(&self) -> bool {
        self.last_saved.elapsed() >= self.folder.interval
    }

    /// Writes a checkpoint atomically, and only then deletes the oldest, so a crash or a full disk
    /// leaves the previous ones whole. Weights that are not finite are refused.
    pub fn save<T: Serialize>(
        &mut self,
        step: u64,
        weights: &Weights,
        state: &T,
    ) -> Result<PathBuf> {
        if let Some(path) = weights.first_not_finite() {
            return Err(Error::NotFinite(path.to_owned()));
        }
        let folder = &self.folder;
        let path = folder.path.join(CHECKPOINTS).join(format!("step-{step:010}{EXTENSION}"));
        let checkpoint = Checkpoint {
            identity: self.identity.clone(),
            metrics_bytes: folder.metrics_bytes(),
            state,
        };
        weights.save(&path, self.format, &checkpoint)?;
        let saved = folder.checkpoints()?;
        saved
            .iter()
            .rev()
            .skip(folder.keep)
            .try_for_each(fs::remove_file)
            .map_err(folder.failure())?;
        self.last_saved = Instant::now();
        Ok(path)
    }

    /// Appends one line of JSON to `metrics.jsonl`.
    pub fn log(&mut self, record: &impl Serialize) -> Result<()> {
        let append = || {
            let line = serde_json::to_string(record)? + "\n";
            File::options()
                .create(true)
                .append(true)
                .open(self.folder.path.join(METRICS))?
                .write_all(line.as_bytes())
        };
        append().map_err(self.folder.failure())
    }
}
