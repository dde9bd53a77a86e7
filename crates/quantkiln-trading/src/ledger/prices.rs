pub(crate) fn is_price(value: f64) -> bool {
    value.is_finite() && value > 0.0
}

/// One asset's prices in one bar.
#[derive(Clone, Copy, Debug)]
pub struct Ohlc {
    pub(crate) open: f64,
    pub(crate) high: f64,
    pub(crate) low: f64,
    pub(crate) close: f64,
}

impl Ohlc {
    /// A price that is NaN, infinite or not above zero is missing. The range is widened to hold the
    /// open and the close.
    pub fn new(open: f64, high: f64, low: f64, close: f64) -> Self {
        let [open, high, low, close] =
            [open, high, low, close].map(|price| if is_price(price) { price } else { f64::NAN });
        let all = [open, high, low, close];
        let [high, low] = [f64::max, f64::min].map(|pick| all.into_iter().fold(f64::NAN, pick));
        Self { open, high, low, close }
    }
}
