//! Parquet files as record batches.

use arrow_schema::SchemaRef;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    basic::Compression,
    file::reader::{ChunkReader, Length},
};

use super::{Columnar, RecordBatches, Stored, decoding_fault};
use crate::{Limits, error::Fault, read::source::io_fault};

pub(super) struct File {
    stored: Stored,
    metadata: ArrowReaderMetadata,
}

impl File {
    pub fn open(stored: Stored, limits: Limits) -> Result<Self, Fault> {
        let metadata = match &stored {
            Stored::File(path) => {
                read_metadata(&std::fs::File::open(path).map_err(io_fault)?, limits)
            }
            Stored::Memory(bytes) => read_metadata(bytes, limits),
        }?;
        Ok(Self { stored, metadata })
    }

    fn read(
        &self,
        input: impl ChunkReader + 'static,
        columns: Vec<usize>,
        rows: usize,
    ) -> Result<RecordBatches, Fault> {
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), columns);
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(input, self.metadata.clone());
        let mut reader = builder
            .with_projection(columns)
            .with_batch_size(rows)
            .build()
            .map_err(decoding_fault)?;
        // Damaged page headers can end the rows early with no error.
        let mut left =
            self.metadata.metadata().row_groups().iter().map(|group| group.num_rows()).sum::<i64>();
        Ok(Box::new(std::iter::from_fn(move || {
            let batch = reader.next().map(|batch| batch.map_err(decoding_fault));
            left -= batch.iter().flatten().map(|batch| batch.num_rows() as i64).sum::<i64>();
            match batch {
                _ if left < 0 || batch.is_none() && left > 0 => {
                    Some(Err(Fault::damaged("its count of rows is wrong")))
                }
                batch => batch,
            }
        })))
    }
}

fn read_metadata(input: &impl ChunkReader, limits: Limits) -> Result<ArrowReaderMetadata, Fault> {
    let metadata =
        ArrowReaderMetadata::load(input, ArrowReaderOptions::new()).map_err(decoding_fault)?;
    let within = |bytes: i64| u64::try_from(bytes).is_ok_and(|bytes| bytes <= Length::len(input));
    let mut decompressed: u64 = 0;
    for group in metadata.metadata().row_groups() {
        for column in group.columns() {
            let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
            if !(within(start)
                && within(column.compressed_size())
                && (0..1 << 40).contains(&group.num_rows()))
            {
                return Err(Fault::damaged("a column lies outside it"));
            }
            if column.compression() == Compression::LZO {
                let remedy = "write it again with Snappy, Zstandard, LZ4 or gzip";
                return Err(Fault::new("it is compressed with LZO", remedy));
            }
            // Runs of one value take almost no bytes, so each value counts as at least one.
            let bytes = column.uncompressed_size().max(group.num_rows());
            decompressed = decompressed.saturating_add(bytes.unsigned_abs());
        }
    }
    limits.check_size(decompressed, Length::len(input))?;
    Ok(metadata)
}

impl Columnar for File {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn batches(&self, columns: Vec<usize>, rows: usize) -> Result<RecordBatches, Fault> {
        match &self.stored {
            Stored::File(path) => {
                self.read(std::fs::File::open(path).map_err(io_fault)?, columns, rows)
            }
            Stored::Memory(bytes) => self.read(bytes.clone(), columns, rows),
        }
    }
}
