//! Functions across assets go by each row's members and sectors, in a batch and in a stream.

use factor_engine::{Dtype, FactorSet, Panel, Stream, Universe};
use quantkiln_core::Progress;
use quantkiln_data::GroupChange;

use crate::{run_in, support::*};

#[track_caller]
fn assert_values(set: &FactorSet, bars: &Panel, expected: &[f64]) {
    let whole = run_in(Dtype::F64, set, bars);
    assert_eq!(bits(&whole.values("v").unwrap()), bits(expected));
    let set = set.within(bars).unwrap();
    let mut stream = Stream::new(&set, bars, Dtype::F64).unwrap();
    for row in 0..bars.rows() {
        assert_same_bits(
            &stream.run(&bars.slice_rows(row..row + 1).unwrap()).unwrap(),
            &whole,
            row,
        );
        stream = Stream::restore(&set, stream.state()).unwrap();
    }
}

fn formula(text: &str) -> FactorSet {
    FactorSet::new().with("v", text).unwrap()
}

#[test]
fn a_window_sees_bars_from_before_an_asset_joined() {
    let bars = panel(
        2,
        &[
            ("close", &[1.0, 10.0, 3.0, 30.0, 5.0, 50.0]),
            ("member", &[1.0, 0.0, 1.0, 0.0, 1.0, 1.0]),
        ],
    );
    let bars = Universe::formula("member").unwrap().apply(&bars, &Progress::default()).unwrap();
    assert_values(&formula("cs_mean(sma(close, 2))"), &bars, &[NAN, NAN, 2.0, NAN, 22.0, 22.0]);
}

#[test]
fn only_a_strategy_counts_the_last_value_of_a_closed_market() {
    let (bars, mean) =
        (panel(2, &[("close", &[1.0, 10.0, 2.0, NAN, 3.0, 20.0])]), formula("cs_mean(close)"));
    assert_values(&mean, &bars, &[5.5, 5.5, 2.0, 2.0, 11.5, 11.5]);
    assert_values(&mean.for_strategy(true).unwrap(), &bars, &[5.5, 5.5, 6.0, 6.0, 11.5, 11.5]);
}

#[test]
fn an_asset_changes_sector_on_its_date() {
    let bars = panel(3, &[("close", &[1.0, 3.0, 9.0, 1.0, 3.0, 9.0])]);
    let change =
        GroupChange { time: bars.times()[1], symbol: bars.symbols()[1].clone(), label: "b".into() };
    let bars =
        bars.with_group("sector", ["a", "a", "b"].map(|label| Some(label.into())).into()).unwrap();
    let bars = bars.with_group_changes("sector", vec![change]).unwrap();
    assert_values(&formula("cs_mean(close, group=sector)"), &bars, &[2.0, 2.0, 9.0, 1.0, 6.0, 6.0]);
}
