//! Prices adjusted for splits and dividends.

use crate::{
    Panel, Result,
    error::{excerpt, invalid},
    format_time,
};

impl Panel {
    /// Prices adjusted for splits and dividends, forwards from each asset's first bar, so that a later
    /// split changes nothing before it. `raw_close` keeps the price that was traded.
    ///
    /// Each asset's `adj_close / close` is taken as a multiple of its first. `open`, `high`, `low`,
    /// `close` and `vwap` are multiplied by that, and `volume` is divided by it, which keeps the value
    /// traded. A row that lacks `adj_close` takes the asset's previous ratio. The result is
    /// [cleaned](Self::cleaned), and adjusting it again changes nothing.
    ///
    /// An adjusted close that is not above zero, where the traded one is, is an error: such a series
    /// was adjusted by subtracting, and its ratios are no returns.
    pub fn adjusted(&self) -> Result<Self> {
        let bars = self.cleaned();
        let Some(close) = bars.shared_column("close") else {
            return match bars.shared_column("adj_close") {
                Some(close) => bars.clone().with_shared_column("close", close.clone())?.adjusted(),
                None => Ok(bars),
            };
        };
        let mut panel = match bars.column("raw_close") {
            Some(_) => bars.clone(),
            None => bars.clone().with_shared_column("raw_close", close.clone())?,
        };
        let Some(adjusted) = bars.column("adj_close") else { return Ok(panel) };
        bars.require_positive(adjusted, close)?;
        let (ratios, firsts) = ratios(adjusted, close, bars.assets());
        for name in bars.column_names() {
            let (values, cells) = (bars.require(name)?.iter(), ratios.iter());
            let scaled: Vec<f64> = match name {
                "open" | "high" | "low" | "close" | "vwap" => {
                    values.zip(cells).map(|(price, ratio)| price * ratio).collect()
                }
                "volume" => values.zip(cells).map(|(volume, ratio)| volume / ratio).collect(),
                "adj_open" | "adj_high" | "adj_low" => {
                    values.zip(firsts.iter().cycle()).map(|(price, first)| price / first).collect()
                }
                _ => continue,
            };
            panel = panel.with_column(name, scaled)?;
        }
        let close = panel.shared_column("close").unwrap_or(close).clone();
        panel.with_shared_column("adj_close", close)
    }

    fn require_positive(&self, adjusted: &[f64], close: &[f64]) -> Result<()> {
        let mut faulty =
            (0..close.len()).filter(|&cell| adjusted[cell] <= 0.0 && close[cell] > 0.0);
        let Some(first) = faulty.next() else { return Ok(()) };
        let (more, last) = faulty.fold((0, first), |(count, _), cell| (count + 1, cell));
        let place = |cell: usize| {
            let symbol = excerpt(&self.symbols()[cell % self.assets()]);
            format!("{symbol} {}", format_time(self.times()[cell / self.assets()]))
        };
        let rows = match more {
            0 => format!("1 row, {}", place(first)),
            _ => format!("{} rows, from {} to {}", more + 1, place(first), place(last)),
        };
        invalid!(
            "the adjusted close is not above zero in {rows}, so its ratios are no returns; \
            leave the column out with a setting such as `column=Adj Close:`"
        )
    }
}

/// Each cell's ratio as a multiple of its asset's first, and those first ratios.
fn ratios(adjusted: &[f64], close: &[f64], assets: usize) -> (Vec<f64>, Vec<f64>) {
    let mut ratios: Vec<f64> = adjusted.iter().zip(close).map(|(a, c)| a / c).collect();
    let mut known: Vec<(Option<f64>, f64)> = vec![(None, 1.0); assets];
    for row in ratios.chunks_mut(assets.max(1)) {
        for (ratio, (first, latest)) in row.iter_mut().zip(&mut known) {
            if ratio.is_finite() && *ratio > 0.0 {
                let multiple = *ratio / *first.get_or_insert(*ratio);
                // The rounding of a division is no dividend.
                if (multiple / *latest - 1.0).abs() > 1e-12 {
                    *latest = multiple;
                }
            }
            *ratio = *latest;
        }
    }
    (ratios, known.into_iter().map(|(first, _)| first.unwrap_or(1.0)).collect())
}
