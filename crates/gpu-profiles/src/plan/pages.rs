//! What a GPU reserves beyond its tensors.
//!
//! CubeCL keeps pools of pages. The largest page is the largest allocation, and each next pool's is a
//! quarter of the last, down to under 32 MB. The first smaller pool takes tensors up to half of its
//! page, the second up to a quarter, and so on.

use crate::units::MIB;

const LEAST_DIVIDED: u64 = 32 * MIB;

#[derive(Clone, Copy, Debug)]
pub(super) struct Pages {
    pub largest: u64,
    /// The bytes of the widest tensor that does not grow with the samples.
    pub widest_fixed: u64,
    pub widest_a_sample: u64,
}

impl Pages {
    /// The last page of each pool may be all but empty, up to the pool of the widest tensor.
    pub fn unused(self, samples: usize) -> u64 {
        let widest = self.widest_a_sample.saturating_mul(samples as u64).max(self.widest_fixed);
        let (mut page, mut pool, mut unused) = (self.largest, 0, self.largest);
        while page >= LEAST_DIVIDED {
            (page, pool) = (page / 4, pool + 1);
            // If this pool takes the widest tensor, no larger one is used.
            unused = if widest <= page >> pool { page } else { unused.saturating_add(page) };
        }
        unused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_counted_for_each_pool_up_to_the_widest_tensors() {
        // On 24 GB, pages of 24, 96, 384 and 1,536 MB take tensors up to 1.5, 12, 96 and 768 MB.
        let pages = Pages { largest: 6144 * MIB, widest_fixed: MIB, widest_a_sample: MIB };
        let found = [0, 2, 12, 13, 96, 97, 768, 769].map(|samples| pages.unused(samples) / MIB);
        assert_eq!(found, [24, 120, 120, 504, 504, 2040, 2040, 8184]);
    }
}
