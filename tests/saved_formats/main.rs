//! Files that version 0.1 saved must open, and give what they gave then, in every later release.
//!
//! Never replace one. For a new format or version, add a test with a new folder name and run it with
//! `QUANTKILN_SAVE_SAMPLES=1`, which writes only the folders that are missing.

mod data;
mod models;
mod support;
mod trading;
mod work;
