//! Every function of the language: its signature, and the primitive or the formula behind it.

use std::{collections::HashMap, sync::LazyLock};

use super::{
    expr::{Expr, Kind},
    parse,
    parser::NEGATE,
};
use crate::{
    given::Field,
    ops::{Elementwise as E, Statistic as S},
};

#[derive(Clone, Copy)]
pub(super) enum Body {
    Elementwise(E),
    Power,
    Delay,
    /// The statistic's settings are replaced by the arguments.
    Rolling(S),
    RollingOverTime(S),
    RollingRank,
    RollingQuantile,
    MeanDistance,
    Ema,
    /// Wilder's smoothing or a simple mean, as `method` says.
    Average,
    MovementAverage,
    CumulativeSum,
    ForwardFill,
    Across(S),
    AcrossRank,
    AcrossQuantile,
    Neutralize,
    Time(Field),
    OfSymbol,
    Custom(usize),
    /// Written in the language. `..` passes the signature's shared options on.
    Formula(&'static str),
}

use Body::*;

/// What `..` stands for in the signature of a window, and of a function across assets.
const WINDOW_OPTIONS: &str = "min_periods=n, own_rows=bars";
const ACROSS_OPTIONS: &str = "mask=true, group=none";

/// Functions that only other functions call start with `_`.
#[rustfmt::skip]
const FUNCTIONS: &[(&str, Body)] = &[
    ("value(x)", Formula("x")),
    ("abs(x)", Elementwise(E::Abs)),
    ("sign(x)", Elementwise(E::Sign)),
    ("sqrt(x)", Elementwise(E::Sqrt)),
    ("log(x)", Elementwise(E::Log)),
    ("exp(x)", Elementwise(E::Exp)),
    ("tanh(x)", Elementwise(E::Tanh)),
    ("floor(x)", Elementwise(E::Floor)),
    ("ceil(x)", Formula("-floor(-x)")),
    ("pow(x, y)", Power),
    ("signed_power(x, y)", Formula("sign(x) * abs(x) ^ y")),
    ("min(x, y)", Elementwise(E::Min)),
    ("max(x, y)", Elementwise(E::Max)),
    ("clip(x, lower, upper)", Formula("min(max(x, lower), upper)")),
    ("where(condition, x, y)", Elementwise(E::Where)),
    ("filter(x, condition)", Elementwise(E::Filter)),
    ("is_missing(x)", Elementwise(E::IsMissing)),
    ("fill(x, y)", Elementwise(E::Fill)),
    ("ffill(x)", ForwardFill),
    ("of(x, symbol)", OfSymbol),

    ("year()", Time(Field::Year)),
    ("month()", Time(Field::Month)),
    ("day()", Time(Field::Day)),
    ("weekday()", Time(Field::Weekday)),
    ("day_of_year()", Time(Field::DayOfYear)),
    ("days_in_month()", Time(Field::DaysInMonth)),
    ("hour()", Time(Field::Hour)),
    ("minute()", Time(Field::Minute)),
    ("time_of_day()", Time(Field::TimeOfDay)),
    ("quarter()", Formula("floor((month() + 2.5) / 3)")),

    ("delay(x, n=1, own_rows=bars)", Delay),
    ("delta(x, n=1, own_rows=bars)", Formula("x - delay(x, n, own_rows)")),
    ("pct_change(x, n=1, own_rows=bars)", Formula("x / delay(x, n, own_rows) - 1")),
    ("cross_above(x, y)", Formula("x > y && delay(x <= y)")),
    ("cross_below(x, y)", Formula("x < y && delay(x >= y)")),
    ("cumsum(x)", CumulativeSum),
    ("ts_sum(x, n, ..)", Rolling(S::Sum)),
    ("ts_mean(x, n, ..)", Rolling(S::Mean)),
    ("ts_count(x, n)", Formula("ts_sum(!is_missing(x), n, min_periods=1)")),
    ("ts_product(x, n, ..)", Rolling(S::Product)),
    ("ts_var(x, n, ddof=1, ..)", Rolling(S::Var { ddof: 1 })),
    ("ts_std(x, n, ddof=1, ..)", Rolling(S::Std { ddof: 1 })),
    ("ts_zscore(x, n, ddof=1, ..)", Rolling(S::ZScore { ddof: 1 })),
    ("ts_skew(x, n, ..)", Rolling(S::Skew)),
    ("ts_kurt(x, n, ..)", Rolling(S::Kurt)),
    ("ts_mad(x, n, ..)", Formula("_mean_distance(x, ts_mean(x, n, ..), n, ..)")),
    ("_mean_distance(x, y, n, ..)", MeanDistance),
    ("ts_min(x, n, ..)", Rolling(S::Min)),
    ("ts_max(x, n, ..)", Rolling(S::Max)),
    ("ts_argmin(x, n, method=newest, ..)", RollingOverTime(S::ArgMin { oldest: false })),
    ("ts_argmax(x, n, method=newest, ..)", RollingOverTime(S::ArgMax { oldest: false })),
    ("ts_rank(x, n, method=average, pct=true, ..)", RollingRank),
    ("ts_quantile(x, n, q, ..)", RollingQuantile),
    ("ts_median(x, n, ..)", Formula("ts_quantile(x, n, 0.5, ..)")),
    ("wma(x, n, ..)", Rolling(S::WeightedMean)),
    ("decay_linear(x, n, ..)", Rolling(S::WeightedMean)),
    ("ts_cov(x, y, n, ddof=1, ..)", Rolling(S::Cov { ddof: 1 })),
    ("ts_corr(x, y, n, .., flat_zero=false)", Rolling(S::Corr { flat_is_zero: false, is_rounded: [false; 2] })),
    ("ts_beta(y, x, n, ..)", Rolling(S::Slope)),
    ("ts_alpha(y, x, n, ..)", Rolling(S::Intercept)),
    ("ts_residual(y, x, n, ..)", Rolling(S::Residual)),
    ("ts_r2(y, x, n, ..)", Rolling(S::RSquared)),
    ("ts_slope(x, n, ..)", RollingOverTime(S::Slope)),
    ("ts_trend_residual(x, n, ..)", RollingOverTime(S::Residual)),
    ("ts_trend_r2(x, n, ..)", RollingOverTime(S::RSquared)),

    ("sma(x, n, ..)", Rolling(S::Mean)),
    ("ema(x, n, method=first)", Ema),
    ("rma(x, n, method=wilder)", Average),
    ("_movement_average(x, n, method)", MovementAverage),
    ("_previous(x)", Formula("delay(ffill(x))")),
    // Zero where nothing moved, as TA-Lib has it.
    ("_percent(x, y)", Formula("y == 0 ? 0 : 100 * (x / y)")),
    ("_share(x, y)", Formula("_percent(x, x + y)")),
    ("_strength(x, y)", Formula("x + y == 0 ? 50 : 100 * (x / (x + y))")),
    ("rsi(x=close, n=14, method=wilder)", Formula(
        "_strength(rma(max(x - _previous(x), 0), n, method), rma(max(_previous(x) - x, 0), n, method))")),
    ("macd(x=close, fast=12, slow=26, method=first)", Formula("ema(x, fast, method) - ema(x, slow, method)")),
    ("macd_signal(x=close, fast=12, slow=26, signal=9, method=first)", Formula(
        "ema(macd(x, fast, slow, method), signal, method)")),
    ("macd_hist(x=close, fast=12, slow=26, signal=9, method=first)", Formula(
        "macd(x, fast, slow, method) - macd_signal(x, fast, slow, signal, method)")),
    ("bollinger_upper(x=close, n=20, k=2, ddof=0, ..)", Formula("ts_mean(x, n, ..) + k * ts_std(x, n, ddof, ..)")),
    ("bollinger_lower(x=close, n=20, k=2, ddof=0, ..)", Formula("ts_mean(x, n, ..) - k * ts_std(x, n, ddof, ..)")),
    ("typical_price(high=high, low=low, close=close)", Formula("(high + low + close) / 3")),
    ("vwap(price=typical_price(), volume=volume, n, ..)", Formula(
        "ts_sum(price * volume, n, ..) / ts_sum(filter(volume, !is_missing(price)), n, ..)")),
    ("_range_from(high, low, x)", Formula("max(high, x) - min(low, x)")),
    ("true_range(high=high, low=low, close=close)", Formula(
        "fill(_range_from(high, low, delay(close)), high - low)")),
    ("atr(high=high, low=low, close=close, n=14, method=wilder)", Formula(
        "rma(_range_from(high, low, _previous(close)), n, method)")),
    ("_dominant(x, y)", Formula("x > max(y, 0) ? x : 0")),
    ("_up(high, low, n, method)", Formula(
        "_movement_average(_dominant(high - _previous(high), _previous(low) - low), n, method)")),
    ("_down(high, low, n, method)", Formula("_up(-low, -high, n, method)")),
    ("_movement_range(high, low, close, n, method)", Formula(
        "_movement_average(_range_from(high, low, _previous(close)), n, method)")),
    ("plus_di(high=high, low=low, close=close, n=14, method=wilder)", Formula(
        "_percent(_up(high, low, n, method), _movement_range(high, low, close, n, method))")),
    ("minus_di(high=high, low=low, close=close, n=14, method=wilder)", Formula(
        "_percent(_down(high, low, n, method), _movement_range(high, low, close, n, method))")),
    ("_imbalance(x, y)", Formula("_percent(abs(x - y), x + y)")),
    ("adx(high=high, low=low, close=close, n=14, method=wilder)", Formula(
        "rma(_imbalance(plus_di(high, low, close, n, method), minus_di(high, low, close, n, method)), n, method)")),
    ("stoch_k(high=high, low=low, close=close, n=14, smooth=1)", Formula(
        "ts_mean(100 * ((close - ts_min(low, n)) / (ts_max(high, n) - ts_min(low, n))), smooth)")),
    ("stoch_d(high=high, low=low, close=close, n=14, smooth=1, signal=3)", Formula(
        "ts_mean(stoch_k(high, low, close, n, smooth), signal)")),
    ("_channel(x, n)", Formula("(x - ts_mean(x, n)) / (0.015 * ts_mad(x, n))")),
    ("cci(high=high, low=low, close=close, n=20)", Formula("_channel(typical_price(high, low, close), n)")),
    ("_flow(x, volume, n)", Formula(
        "_share(ts_sum((delta(x) > 0) * x * volume, n), ts_sum((delta(x) < 0) * x * volume, n))")),
    ("mfi(high=high, low=low, close=close, volume=volume, n=14)", Formula(
        "_flow(typical_price(high, low, close), volume, n)")),
    ("obv(close=close, volume=volume)", Formula(
        "cumsum(filter(fill(sign(close - _previous(close)), 1) * volume, !is_missing(close)))")),

    ("cs_rank(x, method=average, pct=true, ..)", AcrossRank),
    ("cs_zscore(x, ddof=1, ..)", Across(S::ZScore { ddof: 1 })),
    ("cs_demean(x, ..)", Across(S::Demean)),
    ("cs_sum(x, ..)", Across(S::Sum)),
    ("cs_mean(x, ..)", Across(S::Mean)),
    ("cs_std(x, ddof=1, ..)", Across(S::Std { ddof: 1 })),
    ("cs_min(x, ..)", Across(S::Min)),
    ("cs_max(x, ..)", Across(S::Max)),
    ("cs_count(x, ..)", Formula("cs_sum(!is_missing(filter(x, mask)), group=group)")),
    ("cs_quantile(x, q, ..)", AcrossQuantile),
    ("cs_median(x, ..)", Formula("cs_quantile(x, 0.5, ..)")),
    ("cs_scale(x, total=1, ..)", Formula("filter(x, mask) / cs_sum(abs(x), ..) * total")),
    ("cs_winsorize(x, lower=0.01, upper=1 - lower, ..)", Formula(
        "clip(filter(x, mask), cs_quantile(x, lower, ..), cs_quantile(x, upper, ..))")),
    // Ranks are multiples of a half, so the quarter keeps rounding away from every edge.
    ("cs_bucket(x, buckets, ..)", Formula(
        "max(1, ceil(((cs_rank(x, pct=false, ..) - 1) * buckets - 0.25) / max(1, cs_count(x, ..) - 1)))")),
    ("cs_top(x, count, ..)", Formula("cs_rank(-x, ordinal, false, ..) <= count")),
    ("cs_bottom(x, count, ..)", Formula("cs_rank(x, ordinal, false, ..) <= count")),
    ("cs_neutralize(y, exposures, ..)", Neutralize),
];

const OPERATORS: &[(&str, &str, Body)] = &[
    (NEGATE, "f(x)", Elementwise(E::Neg)),
    ("!", "f(x)", Elementwise(E::Not)),
    ("+", "f(x, y)", Elementwise(E::Add)),
    ("-", "f(x, y)", Elementwise(E::Sub)),
    ("*", "f(x, y)", Elementwise(E::Mul)),
    ("/", "f(x, y)", Elementwise(E::Div)),
    ("^", "f(x, y)", Power),
    ("<", "f(x, y)", Elementwise(E::Less)),
    ("<=", "f(x, y)", Elementwise(E::LessOrEqual)),
    (">", "f(x, y)", Formula("y < x")),
    (">=", "f(x, y)", Formula("y <= x")),
    ("==", "f(x, y)", Elementwise(E::Equal)),
    ("!=", "f(x, y)", Formula("!(x == y)")),
    ("&&", "f(x, y)", Elementwise(E::And)),
    ("||", "f(x, y)", Elementwise(E::Or)),
];

pub(super) struct Parameter {
    pub name: String,
    pub default: Option<Expr>,
}

impl Parameter {
    /// Whether it stands for a column of the bars unless it is given.
    pub(super) fn is_bar_column(&self) -> bool {
        self.default.is_some()
            && matches!(&*self.name, "x" | "price" | "high" | "low" | "close" | "volume")
    }
}

pub(super) struct Function {
    /// As shown in messages.
    pub signature: String,
    pub parameters: Vec<Parameter>,
    pub body: Body,
    /// The parsed [`Body::Formula`].
    pub formula: Option<Expr>,
}

impl Function {
    pub(super) fn new(signature: &str, body: Body) -> Self {
        let (options, passed) = if signature.starts_with("cs_") {
            (ACROSS_OPTIONS, "mask=mask, group=group")
        } else {
            (WINDOW_OPTIONS, "min_periods=min_periods, own_rows=own_rows")
        };
        let built_in = |text: &str| parse(text).expect("built-in definitions are well formed");
        let signature = signature.replace("..", options);
        let mut parameters = Vec::new();
        if let Kind::Call(_, arguments) = built_in(&signature).kind() {
            parameters.extend(arguments.iter().map(|argument| match &argument.name {
                Some(name) => {
                    Parameter { name: name.clone(), default: Some(argument.value.clone()) }
                }
                None => Parameter { name: argument.value.to_string(), default: None },
            }));
        }
        let formula = match body {
            Formula(text) => Some(built_in(&text.replace("..", passed))),
            _ => None,
        };
        Self { signature, parameters, body, formula }
    }
}

static TABLE: LazyLock<HashMap<&str, Function>> = LazyLock::new(|| {
    let named = FUNCTIONS.iter().map(|&(signature, body)| (name_in(signature), signature, body));
    named
        .chain(OPERATORS.iter().copied())
        .map(|(name, signature, body)| (name, Function::new(signature, body)))
        .collect()
});

fn name_in(signature: &str) -> &str {
    signature.split('(').next().unwrap_or(signature)
}

pub(super) fn find(name: &str) -> Option<&'static Function> {
    TABLE.get(name)
}

pub(crate) fn is_built_in(name: &str) -> bool {
    find(name).is_some()
}

/// The functions that formulas may call.
pub(super) fn public_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|(signature, _)| name_in(signature)).filter(|name| !name.starts_with('_'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_function() {
        let manual = include_str!("../../tests/support/manual.md");
        for name in super::public_names() {
            let is_listed = ["`", "("].iter().any(|end| manual.contains(&format!("`{name}{end}")));
            assert!(is_listed, "{name}");
        }
    }
}
