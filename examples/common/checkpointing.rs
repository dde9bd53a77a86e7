/// Whether the tick model computes activations again in place of keeping them.
#[derive(clap::Args)]
pub struct CheckpointFlags {
    /// For ticks: keep a quarter of the activations and compute the rest again [default: only if a sample does not fit otherwise]
    #[arg(long)]
    checkpoint: bool,
    /// For ticks: keep all activations, and refuse a sample that does not fit
    #[arg(long, conflicts_with = "checkpoint")]
    no_checkpoint: bool,
}

impl CheckpointFlags {
    /// `None` leaves it to the plan.
    pub fn asked(&self) -> Option<bool> {
        (self.checkpoint || self.no_checkpoint).then_some(self.checkpoint)
    }
}
