//! Data and checks that every executor is held to.
#![allow(dead_code)]

pub mod golden;
pub mod reference;

use std::collections::BTreeMap;

use factor_engine::{Dtype, FactorSet, Factors, Panel};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const NAN: f64 = f64::NAN;

pub fn panel(assets: usize, columns: &[(&str, &[f64])]) -> Panel {
    let rows = columns[0].1.len() / assets;
    let symbols = (0..assets).map(|asset| format!("S{asset}")).collect();
    let empty = Panel::new((0..rows as i64).collect(), symbols).unwrap();
    columns.iter().fold(empty, |panel, (name, values)| panel.with_column(name, *values).unwrap())
}

/// Columns `x`, `y` and `z` with gaps, infinities, ties, flat runs, outliers, late starts and closed rows, all
/// exact in f32, and a grouping `sector` that leaves some assets out.
pub fn hostile(seed: u64, rows: usize, assets: usize) -> Panel {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut column = || {
        let mut values = vec![NAN; rows * assets];
        for asset in 0..assets {
            let (gaps, spread) = ([0.0, 0.03, 0.2][asset % 3], [40, 3, 400, 40][asset % 4]);
            let start = if asset % 5 == 4 { rng.random_range(0..rows) } else { 0 };
            let (mut value, mut flat_for) = (0.0, 0);
            for row in start..rows {
                if flat_for == 0 {
                    value = f64::from(rng.random_range(-spread..=spread)) / 8.0;
                    value *= if rng.random_bool(0.02) { 4096.0 } else { 1.0 };
                    flat_for = if rng.random_bool(0.04) { 9 } else { 1 };
                }
                flat_for -= 1;
                let gap = [NAN, f64::INFINITY][row % 2];
                values[row * assets + asset] =
                    if rng.random_bool(gaps + 0.005) { gap } else { value };
            }
        }
        values
    };
    let sectors = (0..assets).map(|asset| (asset % 7 != 6).then(|| (asset % 3).to_string()));
    let mut columns = [column(), column(), column()];
    for cell in
        (0..rows * assets).filter(|cell| (cell % assets).is_multiple_of(2) && cell * cell % 23 == 3)
    {
        columns.iter_mut().for_each(|column| column[cell] = NAN);
    }
    panel(assets, &[("x", &columns[0]), ("y", &columns[1]), ("z", &columns[2])])
        .with_group("sector", sectors.collect())
        .unwrap()
}

/// Random-walk bars with every input of the built-in sets.
pub fn market(seed: u64, rows: usize, assets: usize) -> Panel {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut columns: [Vec<f64>; 7] = Default::default();
    let mut prices: Vec<f64> = (0..assets).map(|_| rng.random_range(40.0..50.0)).collect();
    for cell in 0..rows * assets {
        let mut moved = |from: f64, low: f64, high: f64| from * (1.0 + rng.random_range(low..high));
        let open = moved(prices[cell % assets], -0.02, 0.02);
        let close = moved(open, -0.04, 0.04);
        let (high, low) = (moved(open.max(close), 0.0, 0.02), moved(open.min(close), -0.02, 0.0));
        let (volume, vwap) = (moved(1e5, -0.9, 2.0), moved((open + close) / 2.0, -0.002, 0.002));
        prices[cell % assets] = close;
        for (column, value) in
            columns.iter_mut().zip([open, high, low, close, volume, vwap, close * 1e6])
        {
            column.push(f64::from(value as f32));
        }
    }
    let names = ["open", "high", "low", "close", "volume", "vwap", "cap"];
    let columns: Vec<_> = names.into_iter().zip(columns.iter().map(Vec::as_slice)).collect();
    [("sector", 2), ("industry", 3), ("subindustry", 4)].into_iter().fold(
        panel(assets, &columns),
        |panel, (name, count)| {
            panel
                .with_group(
                    name,
                    (0..assets).map(|asset| Some((asset % count).to_string())).collect(),
                )
                .unwrap()
        },
    )
}

/// The time of a day, from 0 for a Monday.
pub fn day(number: usize) -> i64 {
    (18_267 + number as i64) * 86_400_000_000_000
}

/// A [`market`] on consecutive days, where most assets rest at weekends, and some list late, are halted
/// or end early.
pub fn ragged(seed: u64, rows: usize, assets: usize) -> Panel {
    let (bars, mut rng) = (market(seed, rows, assets), StdRng::seed_from_u64(seed));
    let mut is_open = vec![false; rows * assets];
    for asset in 0..assets {
        let listed = rng.random_range(0..rows / 2).saturating_sub(rows / 4)
            ..rng.random_range(rows * 3 / 4..2 * rows);
        let (halt, week) = (rng.random_range(0..2 * rows), if asset % 4 == 1 { 7 } else { 5 });
        for row in (0..rows).filter(|row| listed.contains(row) && row % 7 < week) {
            is_open[row * assets + asset] =
                !(halt..halt + 12).contains(&row) && rng.random_bool(0.96);
        }
    }
    let mut panel = Panel::new((0..rows).map(day).collect(), bars.symbols().to_vec()).unwrap();
    for name in bars.column_names() {
        let values = bars.column(name).unwrap().iter().zip(&is_open);
        let values: Vec<_> = values.map(|(&value, &open)| if open { value } else { NAN }).collect();
        panel = panel.with_column(name, values).unwrap();
    }
    let group = |panel: Panel, name| panel.with_group(name, bars.group(name).unwrap().to_vec());
    bars.group_names().try_fold(panel, group).unwrap()
}

/// Formulas along time, of every way of counting that keeps to an asset's own calendar.
pub fn along_time() -> FactorSet {
    let formulas = [
        "sma(close, 10) - delay(open, 3)",
        "ts_corr(close, volume, 6) + ts_rank(high, 5) + ts_slope(low, 4) + ts_median(close, 3)",
        "rsi(5) + atr(4) + obv() / 1e6 + mfi(3)",
        "ema(fill(close, 0), 4) + cumsum(1) + ts_sum(1, 3, own_rows=true) + ts_count(close, 9)",
        "pct_change(close, 1w) + ts_std(close, 2w) + ts_max(high, 1w, min_periods=2) + ema(close, 1w)",
        "ts_beta(close, delta(open), 3w) + ts_sum(volume, 1w) / 1w / 1e5",
    ];
    let set = FactorSet::new().with_interval(std::time::Duration::from_secs(86_400)).unwrap();
    formulas.iter().fold(set, |set, formula| set.with(&format!("[{formula}]"), formula).unwrap())
}

/// Some of a panel's rows.
pub fn slice(panel: &Panel, rows: std::ops::Range<usize>) -> Panel {
    panel.slice_rows(rows).unwrap()
}

/// A set whose factors are named by their formulas.
pub fn set_of<S: AsRef<str>>(formulas: impl IntoIterator<Item = S>) -> FactorSet {
    formulas.into_iter().fold(FactorSet::new(), |set, formula| {
        set.with(&format!("[{}]", formula.as_ref()), formula.as_ref()).unwrap()
    })
}

pub fn values_of(factors: &Factors, formula: &str) -> Vec<f64> {
    factors.values(&format!("[{formula}]")).unwrap().into_owned()
}

pub fn bits(values: &[f64]) -> Vec<Option<u64>> {
    values.iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect()
}

/// Asserts that `part` has the bits that `whole` has from `first_row` on.
pub fn assert_same_bits(part: &Factors, whole: &Factors, first_row: usize) {
    for name in whole.names() {
        let (part, all) = (bits(&part.values(name).unwrap()), bits(&whole.values(name).unwrap()));
        let all = &all[first_row * whole.panel().assets()..][..part.len()];
        let differs = part.iter().zip(all).position(|(a, b)| a != b);
        assert_eq!(differs, None, "{name} differs at this cell");
    }
}

/// Asserts the same missing cells, and errors within `tolerance` of each value plus its `scale`.
pub fn assert_close(
    what: &str,
    got: &[f64],
    want: &[f64],
    tolerance: f64,
    scale: impl Fn(usize) -> f64,
) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (cell, (got, want)) in got.iter().zip(want).enumerate() {
        let close = (got - want).abs() <= tolerance * (want.abs() + scale(cell));
        assert!(close || got.is_nan() && want.is_nan(), "{what}: cell {cell} is {got}, not {want}");
    }
}

pub fn tolerance(dtype: Dtype) -> f64 {
    if dtype == Dtype::F32 { 1e-4 } else { 1e-9 }
}

/// Holds an executor to the plain reference on `panel`, for every operator.
pub fn check_reference(panel: &Panel, window: usize, run: impl Fn(&FactorSet, &Panel) -> Factors) {
    let cases = reference::cases(panel, window);
    let factors = run(&set_of(cases.iter().map(|case| &case.formula)), panel);
    for case in cases {
        let what = format!("{} on {} assets in {}", case.formula, panel.assets(), factors.dtype());
        let got = values_of(&factors, &case.formula);
        assert_close(&what, &got, &case.values, tolerance(factors.dtype()), |cell| {
            case.scales[cell]
        });
    }
}

/// Holds an executor to the small cases on which other libraries have gone wrong.
pub fn check_precision_cases(run: impl Fn(&FactorSet, &Panel) -> Factors) {
    #[derive(serde::Deserialize)]
    struct Case {
        shows: String,
        formula: String,
        columns: BTreeMap<String, Vec<Option<f64>>>,
        last: Option<f64>,
    }

    for line in include_str!("precision.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        for assets in [1, 17] {
            let repeated = |values: &Vec<Option<f64>>| -> Vec<f64> {
                values.iter().flat_map(|value| vec![value.unwrap_or(NAN); assets]).collect()
            };
            let columns: Vec<_> =
                case.columns.iter().map(|(name, values)| (name, repeated(values))).collect();
            let columns: Vec<_> =
                columns.iter().map(|(name, values)| (name.as_str(), &values[..])).collect();
            let factors = run(&set_of([&case.formula]), &panel(assets, &columns));
            let last = values_of(&factors, &case.formula).pop().unwrap();
            assert_close(
                &case.shows,
                &[last],
                &[case.last.unwrap_or(NAN)],
                tolerance(factors.dtype()),
                |_| 0.0,
            );
        }
    }
}

/// Holds an executor to the same ratios for values whose squares only just fit in f32.
pub fn check_scale_does_not_matter(run: impl Fn(&FactorSet, &Panel) -> Factors) {
    let calls =
        ["ts_zscore(X", "ts_skew(X", "ts_kurt(X", "ts_corr(X, X + delay(X)", "ts_trend_r2(X"];
    let bars = market(8, 40, 9);
    for call in calls {
        let formulas = ["close", "(close * 2 ^ 55)", "(close * 2 ^ -45)"]
            .map(|scaled| format!("{}, 8)", call.replace('X', scaled)));
        let factors = run(&set_of(&formulas), &bars);
        for formula in &formulas[1..] {
            let (got, want) = (values_of(&factors, formula), values_of(&factors, &formulas[0]));
            assert_close(formula, &got, &want, 1e-4, |_| 1.0);
        }
    }
}
