//! The tick model's input: samples of frames of chunks of ticks, without padding.

/// The most ticks in a chunk.
pub const CHUNK_TICKS: usize = 256;
/// The features of a tick, and the scalars of a frame.
pub const FEATURES: usize = 3;

/// Ticks that are encoded together.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// From 1 to [`CHUNK_TICKS`].
    pub ticks: &'a [[f32; FEATURES]],
    /// Its frame's place among the batch's.
    pub frame: usize,
    /// What its dropout masks come from.
    pub key: u32,
}

/// Chunks that are averaged.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The ticks in all its chunks.
    pub ticks: usize,
    /// What is known of the frame as a whole.
    pub scalars: [f32; FEATURES],
}

/// Frames that give one output.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// How many it has. They follow those of the sample before.
    pub frames: usize,
    /// What the head's dropout masks come from.
    pub key: u32,
}

/// Samples as lists.
#[derive(Clone, Debug, Default)]
pub struct Batch<'a> {
    /// A program takes them in the order of their frames, and Burn's operations in any.
    pub chunks: Vec<Chunk<'a>>,
    /// In the order of their samples.
    pub frames: Vec<Frame>,
    /// At least one.
    pub samples: Vec<Sample>,
}

impl<'a> Batch<'a> {
    /// Adds a sample, given each frame's ticks and scalars. `key` gives the key of the sample for
    /// 0, and then that of each of its chunks.
    pub fn push(
        &mut self,
        frames: impl Iterator<Item = (&'a [[f32; FEATURES]], [f32; FEATURES])>,
        key: impl Fn(usize) -> u32,
    ) {
        let (first_chunk, first_frame) = (self.chunks.len(), self.frames.len());
        for (ticks, scalars) in frames {
            for ticks in ticks.chunks(CHUNK_TICKS) {
                let key = key(1 + self.chunks.len() - first_chunk);
                self.chunks.push(Chunk { ticks, frame: self.frames.len(), key });
            }
            self.frames.push(Frame { ticks: ticks.len(), scalars });
        }
        self.samples.push(Sample { frames: self.frames.len() - first_frame, key: key(0) });
    }

    /// For Burn's operations, which compute chunks of like length together.
    pub fn longest_first(mut self) -> Self {
        self.chunks.sort_by_key(|chunk| std::cmp::Reverse(chunk.ticks.len()));
        self
    }
}
