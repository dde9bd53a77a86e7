use quantkiln_data::Panel;

use crate::{Error, Result};

/// The return that followed each row, for each asset. It sees the future, so it is a label to
/// score or train against, and no formula can express it.
#[derive(Clone, Debug)]
pub struct ForwardReturns(Vec<f64>);

impl ForwardReturns {
    /// The simple return of the column `price` over `bars` of the asset's own bars, starting `lag`
    /// bars after each. It is missing unless both prices are there and positive.
    pub fn new(panel: &Panel, price: &str, lag: usize, bars: usize) -> Result<Self> {
        if bars == 0 {
            return Err(Error::Invalid("a return needs a horizon of at least one bar".into()));
        }
        let prices = panel
            .require(&price.to_lowercase())
            .map_err(|error| Error::MissingInput(format!("returns need prices: {error}")))?;
        let mut values = vec![f64::NAN; prices.len()];
        for cells in own_cells(panel) {
            let from = |bars: usize| cells.iter().skip(bars).map(|&cell| prices[cell]);
            for (&cell, (start, end)) in
                cells.iter().zip(from(lag).zip(from(lag.saturating_add(bars))))
            {
                let growth = end / start;
                if start > 0.0 && growth > 0.0 && growth.is_finite() {
                    values[cell] = growth - 1.0;
                }
            }
        }
        Ok(Self(values))
    }

    /// The returns row by row, like a panel's column, with NaN for missing.
    pub fn values(&self) -> &[f64] {
        &self.0
    }
}

/// For each asset, the cells of its bars.
fn own_cells(panel: &Panel) -> impl Iterator<Item = Vec<usize>> {
    let cells =
        move |asset| panel.calendar().rows_of(asset).map(move |row| row * panel.assets() + asset);
    (0..panel.assets()).map(move |asset| cells(asset).collect())
}

/// For each cell, that of its asset so many of its own bars earlier.
pub(super) fn earlier_cells(panel: &Panel, bars: usize) -> Vec<Option<usize>> {
    let mut earlier = vec![None; panel.rows() * panel.assets()];
    for cells in own_cells(panel) {
        cells
            .iter()
            .zip(cells.iter().skip(bars))
            .for_each(|(&then, &now)| earlier[now] = Some(then));
    }
    earlier
}
