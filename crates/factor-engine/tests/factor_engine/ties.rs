//! Values that are equal in exact arithmetic stay equal.

use factor_engine::{Dtype, FactorSet};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{run_in, support::*};

#[test]
fn equal_typical_prices_are_no_flow_and_a_flat_series_is_neither_weak_nor_strong() {
    let bars = panel(
        1,
        &[
            ("high", &[10.0, 10.21, 10.12]),
            ("low", &[9.8, 9.88, 9.92]),
            ("close", &[9.9, 10.03, 10.08]),
            ("volume", &[100.0; 3]),
            ("x", &[5.0; 3]),
        ],
    );
    for dtype in [Dtype::F32, Dtype::F64] {
        let factors = run_in(dtype, &set_of(["mfi(2)", "rsi(x, 2)"]), &bars);
        assert_eq!(["mfi(2)", "rsi(x, 2)"].map(|name| values_of(&factors, name)[2]), [100.0, 50.0]);
    }
}

/// Whole cents add exactly, so they say which dollar amounts are tied.
#[test]
fn dollars_are_ordered_as_their_cents_are() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut column =
        || (0..2400).map(|_| f64::from(rng.random_range(2000..2006))).collect::<Vec<_>>();
    let cents = [column(), column()];
    let dollars =
        cents.clone().map(|column| column.iter().map(|cents| cents / 100.0).collect::<Vec<_>>());
    let formulas = [
        "cs_rank(ts_sum(x, 3))",
        "ts_rank(x + y, 5)",
        "ts_argmax(ts_sum(x, 4), 6)",
        "sign(delta(x + y))",
        "cs_rank(delta(x))",
        "delta(x) > delta(y)",
        "ts_sum(x, 3) == ts_sum(y, 3)",
        "ts_corr(ts_sum(x, 3), y, 2, flat_zero=true)",
    ];
    let [exact, rounded] = [cents, dollars]
        .map(|[x, y]| run_in(Dtype::F64, &set_of(formulas), &panel(8, &[("x", &x), ("y", &y)])));
    assert_same_bits(&rounded, &exact, 0);
}

#[test]
fn the_alphas_do_not_depend_on_the_first_row() {
    let (bars, set) = (market(5, 420, 12), FactorSet::named("alpha101").unwrap());
    let [whole, late] = [0, 7].map(|first| run_in(Dtype::F64, &set, &slice(&bars, first..420)));
    for name in set.names() {
        let (whole, late) = (whole.values(name).unwrap(), late.values(name).unwrap());
        let last = late.len() - 12 * 100;
        assert_close(name, &late[last..], &whole[last + 7 * 12..], 1e-9, |_| 1e-3);
    }
}
