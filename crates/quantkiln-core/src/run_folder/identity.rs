use std::{collections::BTreeMap, fmt::Display};

use serde::{Deserialize, Serialize};

const SOURCE: &str = "read from ";

/// The settings and data that decide a run's result. A checkpoint resumes only the same run, and a
/// job's saved result serves only the same job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity(BTreeMap<String, String>);

impl Identity {
    /// Adds a setting, under the name that an error should call it by.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.0.insert(name.to_owned(), value.to_string());
        self
    }

    /// Adds a checksum of some data.
    pub fn with_data(self, name: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let (mut hasher, mut count) = (crc32fast::Hasher::new(), 0u64);
        for value in values {
            // As f32, because another machine's logarithm may differ in the last bit of an f64.
            hasher.update(&if value.is_nan() { [0xff; 4] } else { (value as f32).to_le_bytes() });
            count += 1;
        }
        self.with(name, format_args!("{count} values with checksum {:08x}", hasher.finalize()))
    }

    /// Adds the checksum of a text that is too long to quote.
    pub fn with_checksum(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.with(name, format_args!("one with checksum {:08x}", crc32fast::hash(text.as_ref())))
    }

    /// Adds data by where it is read from, so that a newer file of the same name is the same setting.
    pub fn with_source(self, name: &str, source: impl Display) -> Self {
        self.with(name, format_args!("{SOURCE}{source}"))
    }

    /// Adds all of another's settings.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Which of `earlier`'s settings are not as they were, in words. A later release may add others.
    pub fn change_from(&self, earlier: &Self) -> Option<String> {
        self.differences(earlier, earlier.0.keys())
    }

    /// The same, with the settings that `earlier` did not have.
    pub(super) fn difference_from(&self, earlier: &Self) -> Option<String> {
        let added = self.0.keys().filter(|name| !earlier.0.contains_key(*name));
        self.differences(earlier, earlier.0.keys().chain(added))
    }

    fn differences<'a>(
        &self,
        earlier: &Self,
        names: impl Iterator<Item = &'a String>,
    ) -> Option<String> {
        let in_words = names.filter_map(|name| {
            let [old, new] =
                [earlier, self].map(|own| own.0.get(name).map_or("unset", String::as_str));
            // Earlier releases knew such data by its checksum.
            let is_same_data = new.starts_with(SOURCE) && old.contains("with checksum");
            (old != new && !is_same_data).then(|| format!("{name} was {old} and is now {new}"))
        });
        in_words.reduce(|all, next| format!("{all}; {next}"))
    }
}
