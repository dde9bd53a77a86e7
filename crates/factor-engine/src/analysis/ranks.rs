//! Rank correlations, on each row or along each asset, and the statistics of their series.

/// Two points always correlate perfectly.
pub(super) const FEWEST: usize = 3;

/// Values in sorted order within each line, which is a row or an asset's history. Sorting once
/// lets any pair of them be ranked over just the places that both have, in linear time.
pub(super) struct Ranked {
    /// For each line, its values present with their places, lowest first.
    lines: Vec<Vec<(f64, usize)>>,
    line_len: usize,
    lines_are_rows: bool,
}

impl Ranked {
    pub(super) fn new(values: &[f64], assets: usize, lines_are_rows: bool) -> Self {
        let rows = values.len() / assets;
        let (count, line_len) = if lines_are_rows { (rows, assets) } else { (assets, rows) };
        let (between, within) = if lines_are_rows { (assets, 1) } else { (1, assets) };
        let lines = (0..count).map(|line| {
            let cells = (0..line_len).map(|place| (values[line * between + place * within], place));
            let mut sorted: Vec<_> = cells.filter(|(value, _)| !value.is_nan()).collect();
            sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            sorted
        });
        Self { lines: lines.collect(), line_len, lines_are_rows }
    }

    /// Each row's Spearman correlation with `other`. Along assets, a row has the mean product of
    /// the two standardized ranks, so that the mean over rows is the correlation.
    pub(super) fn correlation(&self, other: &Self) -> RowSeries {
        let rows = if self.lines_are_rows { self.lines.len() } else { self.line_len };
        let mut totals = vec![(0.0, 0.0); rows];
        let (mut both, mut sides) = (Vec::new(), vec![0_u8; self.line_len]);
        let mut ranks = [vec![0.0; self.line_len], vec![0.0; self.line_len]];
        for (line, (x, y)) in self.lines.iter().zip(&other.lines).enumerate() {
            sides.fill(0);
            x.iter().chain(y).for_each(|&(_, place)| sides[place] += 1);
            let mut variances = 1.0;
            for (sorted, ranks) in [x, y].into_iter().zip(&mut ranks) {
                both.clear();
                both.extend(sorted.iter().filter(|&&(_, place)| sides[place] == 2));
                variances *= centred_ranks(&both, ranks);
            }
            if both.len() < FEWEST || variances == 0.0 {
                continue;
            }
            let scale = 1.0 / variances.sqrt();
            for &(_, place) in &both {
                let (sum, count) = &mut totals[if self.lines_are_rows { line } else { place }];
                (*sum, *count) = (*sum + ranks[0][place] * ranks[1][place] * scale, *count + 1.0);
            }
        }
        RowSeries::of_means(totals)
    }
}

/// Writes each value's average rank less the middle one at its place, and gives their variance.
fn centred_ranks(sorted: &[(f64, usize)], ranks: &mut [f64]) -> f64 {
    let (mut below, mut squares) = (0, 0.0);
    for ties in sorted.chunk_by(|a, b| a.0 == b.0) {
        let rank = ((2 * below + ties.len()) as f64 - sorted.len() as f64) / 2.0;
        ties.iter().for_each(|&(_, place)| ranks[place] = rank);
        (below, squares) = (below + ties.len(), squares + rank * rank * ties.len() as f64);
    }
    squares / sorted.len() as f64
}

/// A number or NaN for each row.
#[derive(Clone, Debug)]
pub(super) struct RowSeries(Vec<f64>);

impl RowSeries {
    /// From each row's sum and count.
    pub(super) fn of_means(totals: Vec<(f64, f64)>) -> Self {
        Self(totals.into_iter().map(|(sum, count)| sum / count).collect())
    }

    pub(super) fn values(&self) -> &[f64] {
        &self.0
    }

    pub(super) fn present(&self) -> impl Iterator<Item = f64> + Clone {
        self.0.iter().copied().filter(|value| !value.is_nan())
    }

    pub(super) fn mean(&self) -> f64 {
        self.present().sum::<f64>() / self.present().count() as f64
    }

    pub(super) fn std(&self) -> f64 {
        let (mean, freedom) = (self.mean(), self.present().count().saturating_sub(1));
        (self.present().map(|value| (value - mean).powi(2)).sum::<f64>() / freedom as f64).sqrt()
    }

    /// The mean over its standard error, by Newey and West, for terms that each span `bars` rows.
    pub(super) fn t_statistic(&self, bars: usize) -> f64 {
        // Bartlett's weights discount the overlap itself, so the bandwidth is twice as long.
        let (width, count, mean) = (2 * bars - 1, self.present().count(), self.mean());
        if count < 2 * width.max(FEWEST) {
            return f64::NAN;
        }
        // Those weights are what squaring moving sums of this width gives.
        let deviation =
            |row: usize| self.0.get(row).filter(|v| !v.is_nan()).map_or(0.0, |v| v - mean);
        let (mut sum, mut squares) = (0.0, 0.0);
        for row in 0..self.0.len() + width - 1 {
            sum += deviation(row) - row.checked_sub(width).map_or(0.0, deviation);
            squares += sum * sum;
        }
        mean * count as f64 / (squares / width as f64).sqrt()
    }

    /// The running sum, which passes over missing rows.
    pub(super) fn cumulative(&self) -> Vec<f64> {
        let sums = self.0.iter().scan(0.0, |sum, value| {
            *sum += if value.is_nan() { 0.0 } else { *value };
            Some(*sum)
        });
        sums.collect()
    }
}
