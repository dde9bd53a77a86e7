//! A ZIP archive of one table, as a stream.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use flate2::{CrcReader, read::DeflateDecoder};
use zip::{CompressionMethod, ZipArchive, result::ZipError};

use super::source::{Input, io_fault};
use crate::{
    Limits,
    error::{Fault, list},
    load::folder::{is_table, is_workbook_name},
};

fn open(stored: impl Read + Seek) -> Result<ZipArchive<impl Read + Seek>, Fault> {
    ZipArchive::new(stored).map_err(fault)
}

fn fault(error: ZipError) -> Fault {
    match error {
        ZipError::UnsupportedArchive(what) => unreadable(what),
        error => Fault::damaged(error),
    }
}

fn unreadable(what: &str) -> Fault {
    Fault::new(format!("it is a ZIP archive that cannot be opened here ({what})"), "unpack it")
}

fn tables(archive: &ZipArchive<impl Read + Seek>) -> Vec<String> {
    let mut tables: Vec<String> = archive
        .file_names()
        .flatten()
        .map(String::from)
        .filter(|name| is_table(name.as_ref()))
        .collect();
    // Beside another table, a workbook is a copy or a description of it.
    if !tables.iter().all(|name| is_workbook_name(name.as_ref())) {
        tables.retain(|name| !is_workbook_name(name.as_ref()));
    }
    tables
}

fn is_workbook(archive: &ZipArchive<impl Read + Seek>) -> bool {
    let has = |name| archive.index_for_name(name).is_some();
    has("[Content_Types].xml") || has("mimetype") && has("content.xml")
}

/// The names of a workbook's parts, once they are known to unpack within the limits.
pub(super) fn workbook_parts(bytes: &[u8], limits: Limits) -> Result<Vec<String>, Fault> {
    let mut archive = open(io::Cursor::new(bytes))?;
    if !is_workbook(&archive) {
        return Err(super::packed_twice());
    }
    // The sizes that the archive states may be false.
    let mut unpacked = 0;
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(fault)?;
        while let count @ 1.. =
            io::copy(&mut (&mut part).take(1 << 20), &mut io::sink()).map_err(io_fault)?
        {
            unpacked += count;
            limits.check_size(unpacked, bytes.len() as u64)?;
        }
    }
    Ok(archive.file_names().flatten().map(String::from).collect())
}

/// The names of the tables in an archive.
pub(crate) fn table_names(stored: impl Read + Seek) -> Result<Vec<String>, Fault> {
    Ok(tables(&open(BufReader::new(stored))?))
}

/// A workbook is itself the table.
///
/// The `zip` crate's own reader borrows its archive, and so cannot be kept between batches.
pub(super) fn only_table(mut stored: impl Read + Seek + Send + 'static) -> Result<Input, Fault> {
    let mut archive = open(BufReader::new(&mut stored))?;
    if is_workbook(&archive) {
        drop(archive);
        stored.rewind().map_err(io_fault)?;
        return Ok(Box::new(stored));
    }
    let index = match &tables(&archive)[..] {
        [name] => archive.index_for_name(name).unwrap_or_default(),
        names => {
            let cause = format!("it is a ZIP archive of {} tables ({})", names.len(), list(names));
            return Err(Fault::new(cause, "unpack it, and read a file or the folder"));
        }
    };
    let entry = archive.by_index_raw(index).map_err(fault)?;
    let (start, length) = (entry.data_start().unwrap_or_default(), entry.compressed_size());
    let (method, is_encrypted, sum) = (entry.compression(), entry.encrypted(), entry.crc32());
    drop(entry);
    drop(archive);

    stored.seek(SeekFrom::Start(start)).map_err(io_fault)?;
    let content: Input = match method {
        _ if is_encrypted => return Err(unreadable("it has a password")),
        CompressionMethod::STORE => Box::new(stored.take(length)),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(stored.take(length))),
        _ => return Err(unreadable("its method is not Deflate")),
    };
    Ok(Box::new(Checked { content: CrcReader::new(content), sum }))
}

struct Checked {
    content: CrcReader<Input>,
    sum: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.content.read(buffer)? {
            0 if !buffer.is_empty() && self.content.crc().sum() != self.sum => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"))
            }
            count => Ok(count),
        }
    }
}
