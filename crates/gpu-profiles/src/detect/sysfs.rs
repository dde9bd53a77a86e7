//! Reading Linux's small files under `/sys`.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The entries called `prefix`, a number and `suffix`, in order of that number.
pub(super) fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let with_number = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let number: u32 =
            name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()?;
        Some((number, entry.path()))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = entries.filter_map(with_number).collect();
    entries.sort();
    entries.into_iter().map(|(_, path)| path).collect()
}

pub(super) fn text(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(super) fn number(file: &Path) -> Option<u64> {
    text(file)?.parse().ok()
}
