//! Arrow IPC, in its file (Feather) and stream forms, as record batches.

use std::{
    io::{self, BufReader, Cursor, Read, Seek, SeekFrom},
    ops::Range,
};

use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::SchemaRef;

use super::{Columnar, RecordBatches, Stored, decoding_fault};
use crate::{
    Limits,
    error::Fault,
    read::source::{Seekable, io_fault},
};

pub(super) struct File {
    stored: Stored,
    schema: SchemaRef,
}

impl File {
    pub fn open(stored: Stored, limits: Limits) -> Result<Self, Fault> {
        let mut input = seekable(&stored)?;
        let size = input.seek(SeekFrom::End(0)).map_err(io_fault)?;
        let decompressed = match has_footer(&mut *input)? {
            true => declared_in_file(&mut *input, size),
            false => declared_in_stream(&mut *input, size),
        };
        limits.check_size(decompressed.map_err(Fault::damaged)?, size)?;
        Ok(Self { schema: reader(&stored, None)?.schema(), stored })
    }
}

impl Columnar for File {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn batches(&self, columns: Vec<usize>, _: usize) -> Result<RecordBatches, Fault> {
        Ok(Box::new(
            reader(&self.stored, Some(columns))?.map(|batch| batch.map_err(decoding_fault)),
        ))
    }
}

fn seekable(stored: &Stored) -> Result<Box<dyn Seekable>, Fault> {
    Ok(match stored {
        Stored::File(path) => {
            Box::new(BufReader::new(std::fs::File::open(path).map_err(io_fault)?))
        }
        Stored::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
    })
}

/// Leaves `input` at its start.
fn has_footer(input: &mut dyn Seekable) -> Result<bool, Fault> {
    let magic = read_at(input, 0).and_then(|magic| input.rewind().map(|()| magic));
    Ok(magic.map_err(io_fault)? == *b"ARROW1")
}

fn reader(
    stored: &Stored,
    columns: Option<Vec<usize>>,
) -> Result<Box<dyn RecordBatchReader + Send>, Fault> {
    let mut input = seekable(stored)?;
    Ok(match has_footer(&mut *input)? {
        true => Box::new(FileReader::try_new(input, columns).map_err(decoding_fault)?),
        false => Box::new(StreamReader::try_new(input, columns).map_err(decoding_fault)?),
    })
}

fn read_at<const N: usize>(input: &mut dyn Seekable, at: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.seek(SeekFrom::Start(at))?;
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn broken() -> io::Error {
    io::Error::other("a message is not whole")
}

/// The decoder allocates what a file declares, so that is checked and added up first.
fn declared_in_file(input: &mut dyn Seekable, size: u64) -> io::Result<u64> {
    let end = size.checked_sub(10).ok_or_else(broken)?;
    let length = u64::from(u32::from_le_bytes(read_at(input, end)?));
    input.seek(SeekFrom::Start(end.checked_sub(length).ok_or_else(broken)?))?;
    let footer = read_bytes(input, length)?;
    let footer = arrow_ipc::root_as_footer(&footer).map_err(|_| broken())?;
    let mut total: u64 = 0;
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        let start = u64::try_from(block.offset()).map_err(|_| broken())?;
        let (body, declared) = message_at(input, start, size)?.ok_or_else(broken)?;
        let lengths = [block.metaDataLength().into(), block.bodyLength()].map(i64::cast_unsigned);
        if lengths != [body.start - start, body.end - body.start] {
            return Err(broken());
        }
        total = total.saturating_add(declared.max(body.end - body.start));
    }
    Ok(total)
}

fn declared_in_stream(input: &mut dyn Seekable, size: u64) -> io::Result<u64> {
    let (mut at, mut total) = (0, 0_u64);
    while let Some((body, declared)) = message_at(input, at, size)? {
        (at, total) = (body.end, total.saturating_add(declared));
    }
    Ok(total)
}

/// Where a message's body is, and what its compressed buffers say they hold; none at the end.
fn message_at(
    input: &mut dyn Seekable,
    at: u64,
    size: u64,
) -> io::Result<Option<(Range<u64>, u64)>> {
    let Ok([0xff, 0xff, 0xff, 0xff, length @ ..]) = read_at::<8>(input, at) else {
        return Err(broken());
    };
    let length = u64::from(u32::from_le_bytes(length));
    if length == 0 {
        return Ok(None);
    }
    let header = read_bytes(input, length)?;
    let message = arrow_ipc::root_as_message(&header).map_err(|_| broken())?;
    let start = at + 8 + length;
    let end = start.checked_add_signed(message.bodyLength());
    let end = end.filter(|end| (start..=size).contains(end)).ok_or_else(broken)?;

    let records =
        message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    let compressed = records.filter(|records| records.compression().is_some());
    let mut total: u64 = 0;
    for buffer in compressed.and_then(|records| records.buffers()).into_iter().flatten() {
        if buffer.length() >= 8 {
            let declared = read_at(input, start.saturating_add_signed(buffer.offset()))?;
            total = total.saturating_add_signed(i64::from_le_bytes(declared).max(0));
        }
    }
    Ok(Some((start..end, total)))
}

fn read_bytes(input: &mut dyn Seekable, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Read::take(input, length).read_to_end(&mut bytes).map(|_| bytes)
}
