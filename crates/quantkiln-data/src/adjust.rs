//! Prices adjusted for splits and dividends.

use crate::{
    Panel, Result,
    error::{excerpt, invalid},
    format_time, is_like_a_split,
};

/// After more bars without one, the adjusted close has ended, and a jump is taken as it stands.
const LONGEST_BLANK: usize = 5;

impl Panel {
    /// Prices adjusted for splits and dividends, forwards from each asset's first bar, so that a later
    /// split changes nothing before it. `raw_close` keeps the price that was traded.
    ///
    /// Each asset's `adj_close / close` is taken as a multiple of its first. `open`, `high`, `low`,
    /// `close` and `vwap` are multiplied by that, and `volume` is divided by it, which keeps the value
    /// traded. A row that lacks `adj_close` takes the asset's previous ratio, or if it jumps like a split, is no bar. The result is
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
        let panel = panel.with_shared_column("adj_close", close)?;
        if !ratios.iter().any(|ratio| ratio.is_nan()) {
            return Ok(panel);
        }
        let or_none = |(&value, ratio): (&f64, &f64)| if ratio.is_nan() { f64::NAN } else { value };
        Ok(panel.remade(panel.times().to_vec(), |_, values| {
            values.iter().zip(&ratios).map(or_none).collect()
        }))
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

/// The ratio of adjusted to traded prices after `latest`, where a vendor gives `ratio`.
///
/// A change of under 0.002% is the vendor's rounding, and no dividend, until more adds to it.
pub fn next_adjustment(latest: f64, ratio: f64) -> f64 {
    let is_event = ratio.is_finite() && ratio > 0.0 && (ratio / latest - 1.0).abs() > 2e-5;
    if is_event { ratio } else { latest }
}

/// One asset's ratios so far.
#[derive(Clone, Copy)]
struct Ratios {
    first: Option<f64>,
    /// As a multiple of the first.
    latest: f64,
    /// The last close that had a ratio, and the bars since.
    close: f64,
    bars_without: usize,
}

/// Each cell's ratio as a multiple of its asset's first, and those first ratios.
fn ratios(adjusted: &[f64], close: &[f64], assets: usize) -> (Vec<f64>, Vec<f64>) {
    let mut known =
        vec![Ratios { first: None, latest: 1.0, close: f64::NAN, bars_without: 0 }; assets];
    let of_cell = |(cell, (adjusted, &close)): (usize, (&f64, &f64))| {
        let (own, ratio) = (&mut known[cell % assets], adjusted / close);
        if ratio.is_finite() && ratio > 0.0 {
            own.latest = next_adjustment(own.latest, ratio / *own.first.get_or_insert(ratio));
            (own.close, own.bars_without) = (close, 0);
        } else if close > 0.0 {
            own.bars_without += 1;
            if own.bars_without <= LONGEST_BLANK && is_like_a_split(own.close, close) {
                return f64::NAN;
            }
        }
        own.latest
    };
    let ratios = adjusted.iter().zip(close).enumerate().map(of_cell).collect();
    (ratios, known.into_iter().map(|own| own.first.unwrap_or(1.0)).collect())
}
