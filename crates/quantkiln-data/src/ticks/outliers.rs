//! The rule for ticks that are far from their neighbours.

/// Ticks on each side of the one that is judged.
pub(super) const NEIGHBOURS: usize = 25;
pub(super) const WIDTH: usize = 2 * NEIGHBOURS + 1;
const RANGES: f64 = 5.0;
/// A fraction of the price that is never an outlier, as a quiet window has no range at all.
const ALWAYS_ALLOWED: f64 = 5e-4;
/// Ticks that one look at their neighbours' high and low can clear.
const BLOCK: usize = 64;

/// Whether each of one day's prices is an outlier, as in Brownlees and Gallo (2006).
///
/// An outlier is further from the median of the 51 prices around it than five times their range
/// from the 20th to the 80th percentile, so a burst of bad ticks cannot hide itself. At a true jump
/// the median jumps too. With under 51 prices none is judged. Prices must be finite and above zero.
///
/// ```
/// let mut prices = [100.0; 60];
/// prices[30] = 95.0;
/// let outliers = quantkiln_data::tick_outliers(&prices);
/// assert!(outliers[30] && !outliers[29]);
/// ```
pub fn tick_outliers(prices: &[f64]) -> Vec<bool> {
    let mut verdicts = vec![false; prices.len()];
    if prices.len() < WIDTH {
        return verdicts;
    }
    let window_start = |index: usize| index.saturating_sub(NEIGHBOURS).min(prices.len() - WIDTH);
    let sorted_window = |start: usize| {
        let mut window = prices[start..start + WIDTH].to_vec();
        window.sort_unstable_by(f64::total_cmp);
        window
    };
    // A penny stock moves by whole ticks that are a large fraction of its price.
    let steps = prices.windows(2).map(|pair| (pair[1] - pair[0]).abs()).filter(|&step| step > 0.0);
    let tick_size = steps.fold(0.01 * sorted_window(0)[NEIGHBOURS].max(5.0), f64::min);
    let allowed = |range: f64, median: f64| RANGES * range.max(tick_size) + ALWAYS_ALLOWED * median;

    for (block, first) in verdicts.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
        let mut start = window_start(first);
        let around = &prices[start..window_start(first + block.len() - 1) + WIDTH];
        let (low, high) = around
            .iter()
            .fold((f64::MAX, f64::MIN), |(low, high), &price| (low.min(price), high.max(price)));
        if high - low <= allowed(0.0, low) {
            continue;
        }
        let mut window = sorted_window(start);
        for (verdict, index) in block.iter_mut().zip(first..) {
            if window_start(index) > start {
                replace(&mut window, prices[start], prices[start + WIDTH]);
                start += 1;
            }
            let (median, range) =
                (window[NEIGHBOURS], window[WIDTH - 1 - WIDTH / 5] - window[WIDTH / 5]);
            *verdict = (prices[index] - median).abs() > allowed(range, median);
        }
    }
    verdicts
}

/// Keeps `window` sorted.
fn replace(window: &mut [f64], leaving: f64, entering: f64) {
    let place = |new: f64| window.partition_point(|price| price.total_cmp(&new).is_lt());
    let (from, to) = (place(leaving), place(entering));
    if to > from {
        window.copy_within(from + 1..to, from);
        window[to - 1] = entering;
    } else {
        window.copy_within(to..from, to + 1);
        window[to] = entering;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(price: impl Fn(usize) -> f64) -> Vec<usize> {
        let verdicts = tick_outliers(&(0..300).map(price).collect::<Vec<_>>());
        (0..300).filter(|&index| verdicts[index]).collect()
    }

    #[test]
    fn bad_ticks_go_and_true_moves_stay() {
        let bounce = |index: usize| 100.0 + 0.01 * (index % 2) as f64;
        let bad = [0, 100, 101, 102, 103, 104, 105, 299];
        assert_eq!(found(|index| if bad.contains(&index) { 98.0 } else { bounce(index) }), bad);
        assert!(found(|index| bounce(index) + if index >= 150 { 5.0 } else { 0.0 }).is_empty());
        assert!(found(|index| if index % 40 == 0 { 0.21 } else { 0.20 }).is_empty());
    }

    #[test]
    fn the_sliding_window_agrees_with_sorting_each_one() {
        let price = |index: usize| {
            let cents = index * index % 7 + index / 9 + if index % 13 == 5 { index / 4 } else { 0 };
            (10_000 + cents) as f64 / 100.0
        };
        let is_outlier = |&index: &usize| {
            let start = index.saturating_sub(25).min(249);
            let mut window: Vec<f64> = (start..start + 51).map(price).collect();
            window.sort_by(f64::total_cmp);
            let allowed = 5.0 * (window[40] - window[10]).max(0.01) + 5e-4 * window[25];
            (price(index) - window[25]).abs() > allowed
        };
        let expected: Vec<usize> = (0..300).filter(is_outlier).collect();
        assert!((3..20).contains(&expected.len()), "{expected:?}");
        assert_eq!(found(price), expected);
    }
}
