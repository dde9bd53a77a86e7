//! TensorBoard's event files: records with checksums, each an `Event` in protocol buffers.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use quantkiln_core::Error;

use super::Update;
use crate::Result;

const PREFIX: &str = "events.out.tfevents.";

pub(crate) struct EventFile {
    file: File,
    path: PathBuf,
}

impl EventFile {
    /// A new file in `folder`, for a run that has taken `steps` steps. A fresh run removes the
    /// earlier files, and a resumed one tells TensorBoard to drop what they hold of later steps.
    pub fn create(folder: &Path, steps: u64) -> Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let path =
            folder.join(format!("{PREFIX}{}.{:09}.quantkiln", now.as_secs(), now.subsec_nanos()));
        let open = || {
            for entry in fs::read_dir(folder)? {
                let (name, path) = entry.map(|entry| {
                    (entry.file_name().to_string_lossy().into_owned(), entry.path())
                })?;
                if steps == 0 && name.starts_with(PREFIX) && name.ends_with(".quantkiln") {
                    fs::remove_file(path)?;
                }
            }
            File::create(&path)
        };
        let mut events = Self { file: open().map_err(Error::io("write", &path))?, path };
        events.write(0, &field(3, b"brain.Event:2"))?;
        // A session log whose status is START.
        events.write(steps + 1, &field(7, &[0x08, 1]))?;
        Ok(events)
    }

    pub fn add(&mut self, update: &Update) -> Result<()> {
        self.write(update.steps, &summary(update.scalars()))
    }

    fn write(&mut self, step: u64, content: &[u8]) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        Ok(self
            .file
            .write_all(&record(now, step, content))
            .map_err(Error::io("write", &self.path))?)
    }
}

fn summary(scalars: impl Iterator<Item = (&'static str, f64)>) -> Vec<u8> {
    let value = |(tag, value): (&str, f64)| {
        field(1, &[&field(1, tag.as_bytes())[..], &[0x15], &(value as f32).to_le_bytes()].concat())
    };
    field(5, &scalars.flat_map(value).collect::<Vec<_>>())
}

fn record(seconds: f64, step: u64, content: &[u8]) -> Vec<u8> {
    let event = [&[0x09][..], &seconds.to_le_bytes(), &[0x10], &varint(step), content].concat();
    let checksum = |bytes: &[u8]| {
        crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
    };
    let length = (event.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), &event, &checksum(&event)].concat()
}

/// A field of bytes, text or a nested message.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(bytes.len() as u64), bytes].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_is_the_one_that_tensorboard_writes() {
        let content = super::summary([("time/fps", 0.5), ("x", -2.0)].into_iter());
        // Written by `scripts/make_ppo_fixtures.py`.
        assert_eq!(
            super::record(1.5, 300, &content),
            include_bytes!("../../tests/cases/tensorboard.record")
        );
    }
}
