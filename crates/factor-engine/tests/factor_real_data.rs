//! The built-in sets on real bars.

use factor_engine::{Analyzer, Device, Dtype, Engine, FactorSet, Panel, Stream};

fn load(file: &str) -> Panel {
    let folder = std::env::var("QUANTKILN_MARKET_DATA").expect("QUANTKILN_MARKET_DATA is not set");
    quantkiln_data::load(format!("{folder}/{file}")).unwrap().into_panel()
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn seller_exhaustion_has_the_signals_that_pandas_finds() {
    let set = FactorSet::named("seller_exhaustion").unwrap();
    for (file, count, first) in [
        ("bars/tqqq_5min_2020_2026.csv.gz", 381, [1326, 1381, 6711]),
        ("bars/spy_1min_2023_2025.csv.gz", 389, [940, 1435, 1459]),
    ] {
        let bars = load(file);
        let batch = Engine::new(Device::Cpu).unwrap().run(&set, &bars).unwrap();
        let streamed = Stream::new(&set, &bars, Dtype::F64).unwrap().run(&bars).unwrap();
        for factors in [batch, streamed] {
            let signal = factors.values("exhaustion").unwrap();
            let rows: Vec<usize> = (0..signal.len()).filter(|&row| signal[row] == 1.0).collect();
            assert_eq!((rows.len(), &rows[..3]), (count, &first[..]), "{file}");
        }
    }
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn single_precision_holds_on_real_prices() {
    let bars = load("bars/spy_1min_2023_2025.csv.gz");
    let rounded: Vec<f64> =
        bars.require("close").unwrap().iter().map(|&c| f64::from(c as f32)).collect();
    let (bars, set) = (
        bars.with_column("x", rounded).unwrap(),
        FactorSet::new().with("v", "ts_var(x, 20)").unwrap(),
    );
    let [single, double] = [Dtype::F32, Dtype::F64].map(|dtype| {
        let factors = Engine::new(Device::Cpu).unwrap().with_dtype(dtype).run(&set, &bars).unwrap();
        factors.values("v").unwrap()[19..].to_vec()
    });
    assert!(
        single.iter().zip(double).all(|(single, double)| (single - double).abs() <= 1e-5 * double)
    );
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn the_large_sets_run_on_ragged_daily_bars_and_none_predicts_too_well() {
    let bars = load("daily/stocknet88").adjusted().unwrap();
    for name in ["alpha101", "alpha158"] {
        let set = FactorSet::named(name).unwrap().with_stand_ins(&bars).unwrap();
        let factors = Engine::new(Device::Cpu).unwrap().run(&set, &bars).unwrap();
        assert_eq!(
            factors.suppressed_by_gaps() > 0,
            name == "alpha158",
            "only it counts null rows"
        );
        for scores in Analyzer::new().with_horizons([1]).run(&factors).unwrap().factors() {
            let next_day = &scores.horizons[0];
            assert!(scores.coverage > 0.0, "{}", scores.name);
            assert!(
                next_day.rows < 500 || next_day.ic.abs() < 0.06,
                "{}: {next_day:?}",
                scores.name
            );
        }
    }
}

#[test]
#[ignore = "needs QUANTKILN_MARKET_DATA"]
fn the_alphas_are_there_and_do_not_depend_on_the_first_day() {
    let bars = load("daily/stocknet88");
    let set = FactorSet::named("alpha101").unwrap().with_stand_ins(&bars).unwrap();
    let run = |first| {
        Engine::new(Device::Cpu).unwrap().run(&set, &bars.slice_rows(first..bars.rows()).unwrap())
    };
    let (whole, late, assets) = (run(0).unwrap(), run(7).unwrap(), bars.assets());
    let has_bar = bars.calendar().cells();
    let age = |cell: usize| (cell % assets..cell).step_by(assets).filter(|&at| has_bar[at]).count();
    let warm: Vec<usize> =
        (0..has_bar.len()).filter(|&at| has_bar[at] && age(at) > set.warm_up() + 7).collect();
    for name in set.names() {
        let (whole, late) = (whole.values(name).unwrap(), late.values(name).unwrap());
        let missing = warm.iter().filter(|&&at| whole[at].is_nan()).count();
        let moves = |&&at: &&usize| {
            let (a, b) = (whole[at], late[at - 7 * assets]);
            a.is_nan() != b.is_nan() || (a - b).abs() > 1e-9 * a.abs() + 1e-12
        };
        let moved = warm.iter().filter(moves).count();
        assert!(
            20 * missing < warm.len() && 500 * moved < warm.len(),
            "{name}: {missing}, {moved}"
        );
    }
}
