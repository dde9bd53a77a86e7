//! Files that are written whole or not at all, and JSON that carries its format and version.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, Result};

/// Replaces `path` with `bytes`, creating its folder. A crash or a full disk leaves the old file.
pub fn write_atomic(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    write_atomic_with(path, |file| file.write_all(bytes))
}

/// As [`write_atomic`], for content that `fill` writes piece by piece.
pub fn write_atomic_with(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, fill).map_err(|cause| Error::Io { action: "write", path: path.into(), cause })
}

fn replace(
    path: &Path,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> io::Result<()> {
    let folder = create_folder_of(path)?;
    // Opened by hand so that it gets the usual permissions, not a temporary file's private ones.
    let mut draft = tempfile::Builder::new().make_in(folder, |name| fs::File::create_new(name))?;
    let mut writer = BufWriter::new(draft.as_file_mut());
    fill(&mut writer)?;
    writer.into_inner()?.sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn create_folder_of(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

/// A lock on an empty file, which ends when it is dropped or the process dies.
#[derive(Debug)]
pub struct Lock(fs::File);

impl Lock {
    /// Creates the file if need be, and locks it; none if someone else has.
    pub fn try_take(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        let take = || {
            create_folder_of(path)?;
            let file = fs::File::options().create(true).append(true).open(path)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(Self(file))),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(cause)) => Err(cause),
            }
        };
        take().map_err(|cause| Error::Io { action: "write", path: path.into(), cause })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A child process that is starting shares the file, so closing it would not do.
        let _ = self.0.unlock();
    }
}

/// Reads a whole file; the error names it.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    let path = path.as_ref();
    fs::read(path).map_err(|cause| Error::Io { action: "read", path: path.into(), cause })
}

/// A saved format: JSON of the shape `{"format": NAME, "version": N, "data": ...}`.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    name: &'static str,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: String,
    version: u32,
    data: T,
}

impl Format {
    /// A format that is written as `version`, and read at that version or an earlier one.
    pub const fn new(name: &'static str, version: u32) -> Self {
        Self { name, version }
    }

    /// Writes `data` atomically.
    pub fn save<T: Serialize>(self, path: impl AsRef<Path>, data: &T) -> Result<()> {
        let path = path.as_ref();
        write_atomic(path, self.encode(path, data)?.as_bytes())
    }

    /// Reads a file, refusing another format or a newer version.
    pub fn load<T: DeserializeOwned>(self, path: impl AsRef<Path>) -> Result<T> {
        let path = path.as_ref();
        self.decode(path, &read(path)?)
    }

    /// The JSON text of `data`, to embed in another file. `path` is only named in errors.
    pub fn encode<T: Serialize>(self, path: &Path, data: &T) -> Result<String> {
        let envelope = Envelope { format: self.name.to_owned(), version: self.version, data };
        serde_json::to_string(&envelope).map_err(|cause| self.malformed(path, cause))
    }

    /// The reverse of [`encode`](Self::encode).
    pub fn decode<T: DeserializeOwned>(self, path: &Path, json: &[u8]) -> Result<T> {
        // Notepad adds a byte order mark.
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // The header comes first, as a newer version's data need not parse.
        let header: Envelope<serde::de::IgnoredAny> =
            serde_json::from_slice(json).map_err(|cause| self.malformed(path, cause))?;
        if header.format != self.name {
            return Err(self.malformed(path, format!("it is a {} file", header.format)));
        }
        if header.version > self.version {
            return Err(Error::NewerVersion {
                path: path.into(),
                format: self.name,
                found: header.version,
                supported: self.version,
            });
        }
        serde_json::from_slice::<Envelope<T>>(json)
            .map(|envelope| envelope.data)
            .map_err(|cause| self.malformed(path, cause))
    }

    /// The error for a file of this format whose content is wrong.
    pub fn malformed(self, path: &Path, cause: impl ToString) -> Error {
        Error::Malformed { path: path.into(), format: self.name, cause: cause.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_skipped() {
        let json = "\u{feff}{\"format\": \"demo\", \"version\": 1, \"data\": 7}\r\n";
        let decoded = Format::new("demo", 1).decode::<u8>(Path::new("edited"), json.as_bytes());
        assert_eq!(decoded.unwrap(), 7);
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kept");
        write_atomic(&path, b"old").unwrap();
        let failed = write_atomic_with(&path, |file| {
            file.write_all(b"half")?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert!(failed.unwrap_err().to_string().contains("kept"));
        assert_eq!(read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn only_the_same_format_at_a_known_version_loads() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/folder/file.json");
        Format::new("demo", 2).save(&path, &vec![0.1, 1e-300]).unwrap();
        let load = |name, version| Format::new(name, version).load::<Vec<f64>>(&path);
        assert_eq!(load("demo", 3).unwrap(), [0.1, 1e-300]);
        assert!(matches!(load("demo", 1), Err(Error::NewerVersion { found: 2, .. })));
        assert!(load("other", 2).unwrap_err().to_string().contains("it is a demo file"));
    }
}
